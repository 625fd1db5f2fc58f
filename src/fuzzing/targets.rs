//! What the programs in `fuzz/` call.

use std::cell::RefCell;
use std::path::Path;
use std::{env, fs, io, process};

use super::{DECODERS, Decoder, Scenario, scenarios};

/// Chosen as its program is compiled, which then links little else: libFuzzer goes through the
/// counters of all linked code after every input.
pub const fn decoder(name: &str) -> Decoder {
    let mut at = 0;
    while !DECODERS[at].name.eq_ignore_ascii_case(name) {
        at += 1;
    }
    DECODERS[at]
}

/// Runs the scenario that `PSI_FUZZ_TARGET` names.
pub fn scenario(input: &[u8]) {
    thread_local! {
        static TARGET: RefCell<Scenario> = {
            let name = env::var("PSI_FUZZ_TARGET").expect("PSI_FUZZ_TARGET is not set");
            scenarios().into_iter().find(|one| one.name == name).expect("no such scenario").into()
        };
    }
    TARGET.with_borrow_mut(|scenario| (scenario.run)(input));
}

/// Given `PSI_FUZZ_CORPUS`, writes every target's samples there, prints each one's kind and
/// name, and exits.
pub fn list_if_asked() {
    if let Some(corpus) = env::var_os("PSI_FUZZ_CORPUS") {
        list(corpus.as_ref()).expect("cannot write the samples");
        process::exit(0);
    }
}

fn list(corpus: &Path) -> io::Result<()> {
    let decoders = DECODERS.iter().map(|one| ("decoders", one.name.into(), (one.samples)()));
    let scenarios =
        scenarios().into_iter().map(|one| ("scenarios", one.name.clone(), one.samples()));
    for (kind, name, samples) in decoders.chain(scenarios) {
        fs::create_dir_all(corpus.join(&name))?;
        for (number, sample) in samples.iter().enumerate() {
            fs::write(corpus.join(&name).join(format!("sample-{number}")), sample)?;
        }
        println!("{kind} {name}");
    }
    Ok(())
}
