//! What can be asked of an index, and what comes back. Nothing here knows a protocol or a grant.
//!
//! A caller puts a question: [`Intersect`], [`Join`] or [`Aggregate`]. The part of it that the
//! server may know is what is [`Wanted`]. With its columns found in the [`IndexInfo`], and with the
//! number of keys, that is the [`Task`] which a protocol carries out.

mod info;
mod kind;
mod noise;
mod question;
mod rows;
mod task;
mod weights;

pub use info::{Column, IndexInfo, Sizes};
pub use kind::QueryKind;
pub(crate) use noise::{Bounds, NoiseTerms};
pub use noise::{Epsilon, Figure, noise_notice};
pub use question::{Aggregate, Intersect, Join, Measure, Wanted};
pub(crate) use rows::FoundRows;
pub use rows::{Joined, JoinedRow, RowGroups, RowValues};
pub(crate) use task::Terms;
pub use task::{MAX_KEYS, Task};
pub use weights::WeightList;
pub(crate) use weights::{WEIGHT_STEP_BITS, Weights, WholeNumbers, too_wide};
