//! The partner's side of pg_psi: runs queries over a connection to the owner's server.
//!
//! The crate `pgpsi`, the command, the Python package and the foreign data wrapper are built on it.
//! It may change in any release.

mod cache;
mod driver;
mod handle;
mod libpq;
mod printed;
mod report;
mod statements;
mod transport;

pub use driver::Driver;
pub use handle::IndexHandle;
pub use libpq::{Canceller, Libpq, Relay, Servers, Setting, Wait, wait_in_poll};
pub use printed::{PrintedRows, Row};
pub use report::{
    OwnColumn, OwnNames, ReportColumn, ReportDraft, ReportGroup, ReportRequest, ReportTable,
    ReportValues, WindowRequest,
};
pub use statements::{is_driver_statement, is_pooler_setting};
pub use transport::{PartHosts, Statement, Traffic, Transport};
