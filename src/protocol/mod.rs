//! The protocols, one in each folder, and the registry that lists them.
//!
//! Those in `papers/` are kept for comparison with the papers that they come from, and `parts/` has
//! what several share. Nothing here does I/O or knows of grants: a protocol is given a task, and
//! says of itself what the planner and the grants need to know.

mod bins;
pub(crate) mod filter;
pub(crate) mod papers;
pub(crate) mod parts;
mod registry;
mod shares;
#[cfg(test)]
#[expect(dead_code, reason = "the example of CONTRIBUTING.md, which is in no registry")]
mod toy;
pub(crate) mod vole;

pub use parts::cache::{Cache, MemoryCache, Saved};
pub(crate) use parts::role::{Ask, Asks, ClientSide, Finish, GroupTotals, Grouped, Serve, Tags};
pub use registry::Protocol;
