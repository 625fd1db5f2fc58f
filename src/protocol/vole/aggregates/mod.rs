//! `vole` for counts and sums: circuit PSI (Rindal and Schoppmann, 2021) in which, under
//! `epsilon`, the client only ever receives.
//!
//! 1. [`scatter`]: a fresh salt turns each key into an *item*, and deals the items into slices.
//! 2. [`placement`]: the client puts each item of a slice into one of its three bins.
//! 3. [`pads`]: that gives it one pad for each bin, of which the server can compute them all.
//! 4. [`hints`]: for each of its keys and that key's bins, the server sends the bin's secret masks,
//!    with the key's values added, under that pad. Where a key matches, the two sides now hold
//!    shares of its values; elsewhere the client holds random bits. It cannot tell which.
//! 5. [`totals`]: gates find the matches and add up their values, all on shares, and the server
//!    opens the totals.
//!
//! In a report, [`cells`] splits each key's rows by the owner's groups and by day, and a bin has a
//! *spot* for each, with a hint of its own. [`labels`] tells the client what the groups are, as part of
//! the query's [`outline`]. Across connections, [`parts`] puts off the opening.
//!
//! The server learns the task and nothing else, even if it cheats. Under
//! `epsilon`, all that any client receives is differentially private in one key of the server's:
//! `docs/privacy-argument.md` has the argument. Under an exact grant an honest client learns the
//! totals alone, and one that cheats learns the values of at most one key for each bin.

mod ask;
mod cells;
mod cost;
mod format;
mod hints;
mod labels;
mod lanes;
mod outline;
mod pads;
mod parts;
mod placement;
mod scatter;
mod serve;
mod sizing;
#[cfg(test)]
mod tests;
mod totals;

pub(super) use self::ask::{ask, ask_totals};
pub(super) use self::cost::{charge, estimate};
pub(crate) use self::parts::{ClientShare, ask_part, ask_total, most_parts, serve_total, start};
pub(super) use self::serve::serve;
