//! What several protocols share. `role` is the interface that each of them implements.

pub(crate) mod cache;
pub(crate) mod draw;
pub(crate) mod kept;
pub(crate) mod long;
pub(crate) mod masks;
pub(crate) mod placement;
pub(crate) mod role;
pub(crate) mod spool;
pub(crate) mod stream;
pub(crate) mod tags;
pub(crate) mod tally;
pub(crate) mod turns;
