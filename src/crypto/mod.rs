//! Hashes, randomness, groups and tags, and homomorphic encryption.

pub(crate) mod bgv;
mod decryption;
pub(crate) mod defence;
pub(crate) mod elgamal;
pub(crate) mod gf128;
#[cfg(target_arch = "x86_64")]
mod gls_lanes;
pub(crate) mod group;
pub(crate) mod hash;
pub(crate) mod mpc;
pub(crate) mod noise;
pub(crate) mod okvs;
pub(crate) mod ot;
pub(crate) mod random;
pub(crate) mod ring;
mod scalar;
pub(crate) mod seal;
pub(crate) mod sealed;
pub(crate) mod silent;
pub(crate) mod tag;

/// The arithmetic back ends that this build uses, for `--version`.
pub fn kernels() -> String {
    let carry_less = cfg!(all(target_feature = "pclmulqdq", target_feature = "sse4.1"))
        || cfg!(all(target_arch = "aarch64", target_feature = "aes"));
    let curve = if carry_less { "carry-less multiplication" } else { "portable" };
    #[cfg(target_arch = "x86_64")]
    let curve = gls_lanes::Lanes::detect()
        .map_or(curve.into(), |lanes| format!("{curve}, {} lanes", lanes.count()));
    let ring = match pulp::Arch::new() {
        #[cfg(target_arch = "x86_64")]
        pulp::Arch::V4(_) => "AVX-512",
        #[cfg(target_arch = "x86_64")]
        pulp::Arch::V3(_) => "AVX2",
        _ => "portable",
    };
    format!("gls254: {curve}; ring: {ring}")
}
