//! Hashes, randomness, groups and tags, and homomorphic encryption.

pub(crate) mod group;
pub(crate) mod hash;
pub(crate) mod random;
pub(crate) mod ring;
pub(crate) mod seal;
pub(crate) mod tag;

/// The arithmetic back ends that this build uses, for `--version`.
pub fn kernels() -> String {
    let carry_less = cfg!(all(target_feature = "pclmulqdq", target_feature = "sse4.1"))
        || cfg!(all(target_arch = "aarch64", target_feature = "aes"));
    format!("gls254: {}", if carry_less { "carry-less multiplication" } else { "portable" })
}
