//! `vole`: the protocol for two large sets, from silent VOLE.
//!
//! A query is a series of runs, one for each of the [`slices`] of the digests, so both sides
//! stream. It reads the entries alone, and all its secrets are drawn for one query.

mod aggregates;
mod matching;
mod slices;

pub(crate) use self::aggregates::{
    ClientShare, ask_part, ask_total, most_parts, serve_total, start,
};
pub(crate) use self::matching::{Kept, keep, open_matches, open_rows};
use super::parts::role::{Asks, Spec, Tags, refuses_nothing};

pub(crate) const SPEC: Spec = Spec {
    name: "vole",
    asks: Asks {
        intersect: Some(matching::intersect),
        join: Some(matching::join),
        count: Some(aggregates::ask_totals),
        sum: Some(aggregates::ask_totals),
        weighted_sum: Some(aggregates::ask_totals),
        count_and_sum: Some(aggregates::ask_totals),
        grouped: Some(aggregates::ask),
        sample: None,
    },
    serve: |task, terms, view| match task.kind().shows_matches() {
        true => matching::serve(task, terms, view),
        false => aggregates::serve(task, terms, view),
    },
    reads: None,
    check: refuses_nothing,
    estimate: |index, task, is_cached| match task.kind().shows_matches() {
        true => matching::estimate(index, task, is_cached),
        false => aggregates::estimate(index, task),
    },
    charge: |task| match task.kind().shows_matches() {
        true => matching::charge(task),
        false => aggregates::charge(task),
    },
    download: None,
    shuffles: false,
    tags: Tags::OfQuery,
    enforces_min_count: true,
    only_named: None,
    granted_by_default: true,
};
