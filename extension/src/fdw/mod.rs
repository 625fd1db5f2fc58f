//! The partner's side in SQL: the `psi` foreign data wrapper.
//!
//! A foreign table can only be looked up by its whole key, so PostgreSQL joins it as it would
//! an index, by a nested loop. A batch node over the loop's local side lets the scan see all keys
//! at its first look-up and ask about them together:
//!
//! ```text
//! Nested Loop
//!   -> Psi Batch            stores the local rows
//!        -> ...
//!   -> Foreign Scan         one private query, then look-ups in its answer
//! ```
//!
//! The kind of join and every other condition are therefore PostgreSQL's own work. For a
//! statement that wants only counts, sums and averages, `report` replaces the whole of this with
//! one aggregate node. `together` sees to statements that make more than one private query.

mod cache;
pub mod callbacks;
pub mod functions;
mod import;
mod key_source;
mod lookup;
mod obstacle;
pub mod options;
mod order;
mod password;
mod plan;
mod plan_sets;
mod remote;
mod report;
mod scan;
mod table;
mod together;
mod types;
