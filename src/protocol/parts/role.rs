//! The interface of a protocol: what it says of itself, and the client's and the server's roles.

use std::any::Any;
use std::sync::Arc;

use ethnum::I256;

use super::cache::Cache;
use crate::codec::{Reader, Writer};
use crate::error::{Error, Result};
use crate::host::Host;
use crate::key::DistinctKeys;
use crate::query::{FoundRows, IndexInfo, Labels, QueryKind, Seats, Task, Terms, WholeNumbers};
use crate::store::{IndexView, Store};
use crate::wire::Link;

/// All that the rest of the crate knows of a protocol.
pub(crate) struct Spec {
    pub name: &'static str,
    /// The client's role, for each kind of query that it answers.
    pub asks: Asks,
    /// Starts the server's role.
    pub serve: Start,
    /// What the index must store, besides entries.
    pub reads: Option<Store>,
    /// Refuses what it cannot do on this index, for reasons that the other fields do not give.
    pub check: fn(&IndexInfo, &Task) -> Result<()>,
    /// The cost of a task, given whether the client holds its [`Self::download`].
    pub estimate: fn(&IndexInfo, &Task, bool) -> Cost,
    /// The keys that a task takes from a budget. No cheater tests more than three for each,
    /// unless [`Self::tags`] is `None`.
    pub charge: fn(&Task) -> u64,
    pub download: Option<Download>,
    /// Whether it counts by shuffling. Shuffled tags, a curious client can link across queries.
    pub shuffles: bool,
    pub tags: Tags,
    pub enforces_min_count: bool,
    /// For a protocol that `auto` never picks: its limit.
    pub only_named: Option<Limit>,
    /// Whether a grant that names no protocols may allow it.
    pub granted_by_default: bool,
}

/// Each answer is by the distinct keys in their order, or else has one total for each measure.
pub(crate) struct Asks {
    pub intersect: Option<Ask<Vec<bool>>>,
    pub sample: Option<Ask<Vec<bool>>>,
    pub join: Option<Ask<FoundRows>>,
    pub count: Option<Ask<Vec<I256>>>,
    pub sum: Option<Ask<Vec<I256>>>,
    pub weighted_sum: Option<Ask<Vec<I256>>>,
    /// For the number of keys among sums, in one query.
    pub count_and_sum: Option<Ask<Vec<I256>>>,
    /// For reports, and for all totals under a grant with `epsilon`, which allows no protocol
    /// without it.
    pub grouped: Option<Ask<Grouped>>,
}

/// The totals of a report. An exact one leaves out the groups in which nothing matches, unless
/// those must look like the ones that `min_count` withholds.
pub(crate) struct Grouped {
    pub groups: Vec<GroupTotals>,
    /// Under `epsilon`, the 95% margin of each measure's noise.
    pub margins: Option<Vec<I256>>,
    /// The one that the server applied.
    pub min_count: u32,
}

pub(crate) struct GroupTotals {
    pub own_group: u32,
    pub labels: Labels,
    /// One for each measure, unless they are withheld.
    pub totals: Option<Vec<I256>>,
}

/// Something large that a client keeps in its cache, and that the planner may save up for.
pub(crate) struct Download {
    /// `None` if the index has nothing to download.
    pub bytes: fn(&IndexInfo) -> Option<usize>,
    /// The cached copy, which the client's role finds in [`ClientSide::cached`].
    pub load: fn(&dyn Cache, &IndexInfo) -> Option<Box<dyn Any>>,
}

/// The client's role, up to its last message.
pub(crate) type Ask<T> = fn(ClientSide) -> Result<Finish<T>>;

/// What a protocol's answers are keyed by. With tags of either kind, even a cheating client
/// learns only about the keys that it is charged for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Tags {
    /// They last until a rebuild, so queries can be linked by them.
    OfIndex,
    /// Under a secret that is drawn for one query.
    OfQuery,
    None,
}

/// The most distinct keys that a protocol takes on each side.
#[derive(Clone, Copy)]
pub(crate) struct Limit {
    pub index_keys: u64,
    pub query_keys: u64,
}

/// The client's work after its last message: all whose failure, and nearly all whose time,
/// depends on the matches.
pub(crate) type Finish<T> = Box<dyn FnOnce() -> Result<T>>;

type Start = fn(&Task, &Terms, &mut IndexView) -> Result<Box<dyn Serve>>;

/// All that the client's role works with.
pub(crate) struct ClientSide<'a> {
    pub index: &'a IndexInfo,
    pub task: &'a Task,
    /// As they were described. The server refuses a request if its noise terms are others by then,
    /// but not if its `min_count` is.
    pub terms: Terms,
    /// As many as the request says.
    pub keys: &'a DistinctKeys,
    /// One for each key in a weighted sum, and otherwise none.
    pub weights: &'a WholeNumbers,
    /// Each key's groups and dates, if the client has any.
    pub seats: Option<Arc<Seats>>,
    pub link: Link<'a>,
    pub host: &'a dyn Host,
    pub cache: Option<&'a dyn Cache>,
    pub cached: Option<Box<dyn Any>>,
}

impl ClientSide<'_> {
    /// The names of the columns asked for, to be kept until the answer is opened.
    pub fn column_names(&self) -> Vec<String> {
        self.task.columns().map(|column| self.index.value_columns[column].name.clone()).collect()
    }
}

/// The server's role: one reply for each message.
pub(crate) trait Serve {
    fn respond(
        &mut self,
        message: &mut Reader,
        reply: &mut Writer,
        view: &mut IndexView,
    ) -> Result<()>;
}

/// Traffic both ways, and both sides' time on one core each.
#[derive(Clone, Copy, Default)]
pub(crate) struct Cost {
    pub bytes: f64,
    pub seconds: f64,
}

/// Holds back an error that came of decrypting, until the client has sent all it ever would.
///
/// A server that could see a client stop early would learn about its secret key or its keys.
#[derive(Default)]
pub(crate) struct DeferredError(Option<Error>);

impl DeferredError {
    /// Keeps the first error for later.
    pub fn defer<T>(&mut self, result: Result<T>) -> Option<T> {
        result.map_err(|error| _ = self.0.get_or_insert(error)).ok()
    }

    /// The error if there was one, and otherwise `finish`.
    pub fn before<T>(self, finish: impl FnOnce() -> Result<T> + 'static) -> Finish<T> {
        Box::new(|| self.0.map_or_else(finish, Err))
    }
}

impl Asks {
    pub const NONE: Self = Self {
        intersect: None,
        sample: None,
        join: None,
        count: None,
        sum: None,
        weighted_sum: None,
        count_and_sum: None,
        grouped: None,
    };

    pub fn has(&self, kind: QueryKind) -> bool {
        match kind {
            QueryKind::Intersect => self.intersect.is_some(),
            QueryKind::Sample => self.sample.is_some(),
            QueryKind::Join => self.join.is_some(),
            QueryKind::Count => self.count.is_some(),
            QueryKind::Sum => self.sum.is_some(),
            QueryKind::WeightedSum => self.weighted_sum.is_some(),
        }
    }

    /// The role for a task's exact totals.
    pub fn total(&self, task: &Task) -> Option<Ask<Vec<I256>>> {
        match task.kind() {
            QueryKind::Count => self.count,
            QueryKind::Sum if task.wanted.counts_beside_sums() => self.count_and_sum,
            QueryKind::Sum => self.sum,
            QueryKind::WeightedSum => self.weighted_sum,
            QueryKind::Intersect | QueryKind::Join | QueryKind::Sample => None,
        }
    }
}

/// A count, from the matches among keys that were shuffled.
pub(crate) fn counted(matches: Finish<Vec<bool>>) -> Finish<Vec<I256>> {
    Box::new(|| Ok(vec![I256::from(matches()?.iter().filter(|found| **found).count() as u64)]))
}

/// The [`Spec::check`] of a protocol that has no limits of its own.
pub(crate) fn refuses_nothing(_: &IndexInfo, _: &Task) -> Result<()> {
    Ok(())
}

/// The [`Spec::charge`] of a protocol that answers for exactly the keys that were declared.
pub(crate) fn each_key(task: &Task) -> u64 {
    task.keys
}

impl Cost {
    /// Traffic is priced at 100 Mbit/s.
    pub fn total_seconds(self) -> f64 {
        self.seconds + self.bytes / 12.5e6
    }
}

impl std::ops::Add for Cost {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self { bytes: self.bytes + other.bytes, seconds: self.seconds + other.seconds }
    }
}
