//! Keeping an index in step with its table: builds, the log and its merges, and DDL.

pub mod background;
pub mod build;
pub mod ddl;
pub mod inspect;
pub mod log;
pub mod merge;
pub mod method;
mod notes;
pub mod partitions;
pub mod rebuild;
pub mod triggers;
