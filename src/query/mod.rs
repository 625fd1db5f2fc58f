//! What can be asked of an index, and what comes back. Nothing here knows a protocol or a grant.
//!
//! A caller puts a question: [`Intersect`], [`Sample`], [`Join`], [`Aggregate`] or [`Report`]. The part of it that the
//! server may know is what is [`Wanted`]. With its columns found in the [`IndexInfo`], and with the
//! number of keys, that is the [`Task`] which a protocol carries out.

mod breakdown;
mod calendar;
mod dimension;
mod info;
mod kind;
pub(crate) mod layers;
mod noise;
mod part;
mod question;
mod report;
mod rows;
mod seats;
mod sieve;
mod task;
mod weights;

pub use breakdown::{Breakdown, Comparison, Grouping, RowCondition};
pub use calendar::{TimeUnit, parse_day, print_day};
pub use dimension::DimensionKind;
pub use info::{Column, IndexInfo, Sizes};
pub use kind::QueryKind;
pub(crate) use noise::{Bounds, NoiseTerms};
pub use noise::{Epsilon, Figure, noise_notice};
pub use part::Part;
pub(crate) use part::{PartTerms, ServerShare};
pub use question::{Aggregate, Intersect, Join, Measure, Sample, Wanted};
pub use report::{MAX_OWN_GROUPS, Repeats, Report, ReportAnswer, ReportRow, Statistic, Window};
pub(crate) use rows::FoundRows;
pub use rows::{Joined, JoinedRow, RowGroups, RowValues};
pub use seats::Seats;
pub(crate) use seats::{MOST_SEATS, Seat};
pub(crate) use sieve::{Labels, Row, Sieve};
pub(crate) use task::Terms;
pub use task::{MAX_KEYS, MAX_SPREAD_KEYS, Task};
pub use weights::WeightList;
pub(crate) use weights::{WEIGHT_STEP_BITS, Weights, WholeNumbers, too_wide};
