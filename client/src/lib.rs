//! Private set intersection against a PostgreSQL `psi` index.
//!
//! The server learns how many keys were asked about, but neither the keys nor the answer.
//!
//! ```
//! let mut client = pgpsi::Client::connect("dbname=crm user=partner")?;
//! let mut members = client.index("members")?;
//!
//! let leads = ["ann@example.org", "cy@example.org"];
//! for (email, row) in members.join(&leads, &["tier"])? {
//!     println!("{email} is in tier {:?}", row[0]);
//! }
//! println!("together they spent {}", members.sum(&leads, &["spend"])?[0]);
//! # Ok::<(), pgpsi::Error>(())
//! ```
//!
//! A [`Client`] is one connection, an [`Index`] answers the queries, and a [`Key`] is what they
//! are about. Calls block. All that this documentation shows is stable from release to release.

#![deny(missing_docs)]

#[cfg(doctest)]
#[doc = include_str!("../../docs/rust.md")]
struct Manual;

mod client;
mod index;
mod keys;
mod report;

pub use client::Client;
pub use index::Index;
pub use keys::{Key, KeyPart};
pub use pgpsi_core::protocol::Protocol;
pub use pgpsi_core::query::{Column, Figure, QueryKind};
pub use pgpsi_core::run::Choice;
pub use pgpsi_core::{Decimal, Error, ErrorKind, Result};
pub use pgpsi_driver::{ReportGroup, Row, Traffic};
pub use report::{Report, Table};
