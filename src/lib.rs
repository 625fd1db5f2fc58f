//! Private set intersection against a PostgreSQL `psi` index.

mod error;

// The extension is built on these; they are not part of the public interface.
#[doc(hidden)]
pub mod codec;
#[doc(hidden)]
pub mod host;
#[doc(hidden)]
pub mod key;

pub use error::{Error, ErrorKind, Result};
