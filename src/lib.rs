//! Private set intersection against a PostgreSQL `psi` index.

mod crypto;
mod error;

// The extension is built on these; they are not part of the public interface.
#[doc(hidden)]
pub mod codec;
#[doc(hidden)]
pub mod host;
#[doc(hidden)]
pub mod key;
#[doc(hidden)]
pub mod protocol;
#[doc(hidden)]
pub mod store;

#[doc(hidden)]
pub use crypto::kernels;
pub use error::{Error, ErrorKind, Result};
