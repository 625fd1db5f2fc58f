//! The core of pg_psi: keys, cryptography, stored indexes and protocols. It does no I/O.
//!
//! The extension and the clients are built on it, and it may change in any release. Programs use
//! the crate `pgpsi` instead.
//!
//! Each module imports only from those that come before it here: `error`, `names`, `codec` and
//! `host`; `key`; `crypto`; `store`; `query`; `wire`; `protocol`; `grant`; `run`.

pub mod codec;
mod crypto;
mod error;
#[cfg(any(test, feature = "fuzzing"))]
pub mod fuzzing;
pub mod grant;
pub mod host;
pub mod key;
mod names;
pub mod protocol;
pub mod query;
pub mod run;
pub mod store;
pub mod wire;

pub use crypto::kernels;
pub use error::{Condition, Error, ErrorKind, Result};
pub use key::Decimal;
