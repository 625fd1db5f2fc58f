//! Evaluating a different polynomial in each of 8,192 slots, at points encrypted under BGV.
//!
//! The client sends some powers of its points. An exponent is written in a mixed radix
//! of up to three digits, so each term is a plaintext times one fresh ciphertext for each
//! digit. Products are pointwise in the NTT domain and are never relinearised: the result
//! grows by a polynomial for each digit, and no evaluation keys travel.

mod kernel;
mod opener;
mod reply;
mod scheme;
#[cfg(test)]
mod tests;

pub(crate) use kernel::{Coefficients, Evaluator};
pub(crate) use opener::Opener;
pub(crate) use reply::PublicKey;
pub(crate) use scheme::{MODULUS, MOST_DEGREE, SLOTS, Scheme};
