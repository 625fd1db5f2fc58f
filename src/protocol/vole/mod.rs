//! `vole`: the protocol for two large sets, from silent VOLE.
//!
//! A query is a series of runs, one for each of the [`slices`] of the digests, so both sides
//! stream. It reads the entries alone, and all its secrets are drawn for one query.

mod matching;
mod slices;

use super::parts::role::{Asks, Spec, Tags, refuses_nothing};

pub(crate) const SPEC: Spec = Spec {
    name: "vole",
    asks: Asks { intersect: Some(matching::intersect), join: Some(matching::join), ..Asks::NONE },
    serve: matching::serve,
    reads: None,
    check: refuses_nothing,
    estimate: matching::estimate,
    charge: matching::charge,
    download: None,
    shuffles: false,
    tags: Tags::OfQuery,
    enforces_min_count: false,
    only_named: None,
    granted_by_default: true,
};
