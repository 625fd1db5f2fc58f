//! An index's data, as blocks of bytes that the host keeps.
//!
//! Writers append *changes* to a log. *Entries* hold what is known of each
//! distinct key; the filters and the bin tables are derived from them. A merge turns
//! the log into a *run* of new entries, and now and then rewrites the others to take the runs
//! in. A `ViewState` gives a query the present state without writing any of it.

mod apart;
pub(crate) mod bin_encoding;
pub(crate) mod bins;
mod block;
pub(crate) mod bloom;
mod change;
mod derived;
mod effect;
pub(crate) mod encoded;
mod entries;
pub(crate) mod entry;
pub(crate) mod filter;
#[cfg(any(test, feature = "fuzzing"))]
pub(crate) mod fuzzing;
mod joined;
mod layer;
mod layout;
mod manifest;
mod merge;
pub(crate) mod payload;
mod rewrite;
mod runs;
pub(crate) mod sorter;
mod spool;
mod summary;
mod verify;
mod view;

pub use bin_encoding::BinEncoding;
pub use block::{MemoryBlocks, Sink, Source};
pub use change::{Amount, Cell, Sign, count_changes, open_log_row, seal_log_row};
pub use layout::{BuildId, Layout, Store, StoredIndex, Stores, SumType, ValueColumn};
pub(crate) use manifest::{Manifest, Shapes};
pub use merge::{Builder, Depth, merge, merge_threshold};
pub(crate) use summary::ColumnSummary;
pub use summary::Summary;
pub use verify::{Fault, Verifier};
pub(crate) use view::{IndexView, ViewState};
pub use view::{current_skipped, current_summary, oversized_keys, summary};

pub use crate::crypto::group::Curve;
