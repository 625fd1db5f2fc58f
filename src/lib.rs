//! Private set intersection against a PostgreSQL `psi` index.
//!
//! The server learns how many keys were asked about, but neither the keys nor the answer.
//!
//! ```no_run
//! let mut client = pgpsi::Client::connect("host=db.example.com dbname=crm user=partner")?;
//! let mut members = client.index("members")?;
//!
//! let leads = ["ann@example.org", "cy@example.org"];
//! for (email, row) in members.join(&leads, &["tier"])? {
//!     println!("{email} is in tier {:?}", row[0]);
//! }
//! println!("together they spent {}", members.sum(&leads, &["spend"])?[0]);
//! # Ok::<(), pgpsi::Error>(())
//! ```

mod crypto;
mod error;

// The extension is built on these; they are not part of the public interface.
#[doc(hidden)]
pub mod codec;
#[doc(hidden)]
pub mod driver;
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
pub use driver::{Client, Index, Key, KeyPart, Row, Traffic};
pub use error::{Error, ErrorKind, Result};
pub use key::Decimal;
pub use protocol::{Choice, Column, Protocol, QueryKind};
