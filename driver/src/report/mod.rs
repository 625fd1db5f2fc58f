//! Reports as an analyst asks for them and reads them, in the command, in Rust and in Python alike.
//!
//! A [`ReportRequest`] has names and conditions as they were typed. A [`ReportDraft`] finds those
//! names, takes the caller's own values key by key, and gives the core's question. The
//! answer becomes a [`ReportTable`].

mod conditions;
mod draft;
mod names;
mod request;
mod table;

pub use draft::{OwnColumn, ReportDraft};
pub use names::OwnNames;
pub use request::{ReportRequest, WindowRequest};
use table::ReportLayout;
pub use table::{ReportColumn, ReportGroup, ReportTable, ReportValues};
