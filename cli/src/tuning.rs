//! Says so when this is the portable build on a processor that could run the tuned one, as after
//! a plain `cargo install --git`.

use pgpsi_core::{Error, ErrorKind};

use crate::message;

const SLOW: &str = "this is the slow build, which is not tuned for this processor";
const REMEDY: &str = "Use make install, or cargo install with RUSTFLAGS='-C target-cpu=native'.";

/// With fewer, the two builds differ by a fraction of a second.
const NOTICEABLE_KEYS: usize = 10_000;

/// What `--version` prints after the command's name.
pub fn version() -> String {
    let version = format!("{} ({})", env!("CARGO_PKG_VERSION"), pgpsi_core::kernels());
    if is_slow() { format!("{version}\nNOTE: {SLOW}\nHINT: {REMEDY}") } else { version }
}

pub fn warn_if_slow(keys: usize) {
    if keys >= NOTICEABLE_KEYS && is_slow() {
        message::warning(&Error::new(ErrorKind::Unsupported, SLOW).with_hint(REMEDY));
    }
}

fn is_slow() -> bool {
    cfg_select! {
        all(target_arch = "x86_64", not(target_feature = "pclmulqdq")) => {
            is_x86_feature_detected!("pclmulqdq") && is_x86_feature_detected!("avx2")
        }
        _ => { false }
    }
}
