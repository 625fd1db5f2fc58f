//! Grant policy: what a role may ask, by which protocols, and how its grants add up.
//!
//! Whatever judges, combines or compares grants takes [`Rights`] apart field by field, without
//! `..`. So a new field does not compile until each rule has said what becomes of it.

#[cfg(test)]
mod tests;

use super::Privacy;
use crate::codec::{Reader, Writer};
use crate::error::{Error, ErrorKind, Result};
use crate::names::listed;
use crate::protocol::Protocol;
use crate::protocol::Tags;
use crate::query::{QueryKind, Wanted};
use crate::store::Layout;

/// One role's grant on one index.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Rights {
    pub queries: Vec<QueryKind>,
    /// The INCLUDE columns that may be joined or summed.
    pub columns: Vec<String>,
    /// `None` allows the protocols that suit `queries`.
    pub protocols: Option<Vec<Protocol>>,
    pub min_count: u32,
    /// `None` is no limit.
    pub keys_per_day: Option<u64>,
    /// Whether the owner accepts that an aggregate over one key shows that key.
    pub exact: bool,
    /// With `epsilon`, which makes every answer noisy.
    pub privacy: Option<Privacy>,
    /// The INCLUDE columns that aggregates may be grouped and filtered by.
    pub dimensions: Vec<String>,
    /// The most keys in one sample; `None` is no limit.
    pub sample_size: Option<u64>,
}

impl Rights {
    /// Everything: the rights of the table's owner.
    pub fn all(columns: Vec<String>) -> Self {
        let (queries, protocols) = (QueryKind::ALL.into(), Some(Protocol::ALL.into()));
        Self {
            queries,
            dimensions: columns.clone(),
            columns,
            sample_size: None,
            protocols,
            min_count: 0,
            keys_per_day: None,
            exact: true,
            privacy: None,
        }
    }

    /// Refuses a grant that contradicts itself, or would promise more than the protocols keep.
    pub fn validate(&self) -> Result<()> {
        let Self {
            queries,
            columns: _,
            protocols,
            min_count,
            keys_per_day: _,
            exact,
            privacy,
            dimensions,
            sample_size,
        } = self;
        let invalid = |message: String| Error::new(ErrorKind::InvalidArgument, message);
        if let Some(privacy) = privacy {
            self.validate_beside_epsilon()?;
            privacy.validate()?;
        }
        if *min_count > 0 {
            let revealing = |kind: &&QueryKind| !matches!(kind, QueryKind::Count | QueryKind::Sum);
            if let Some(kind) = queries.iter().find(revealing) {
                return Err(invalid(format!("cannot grant {kind} together with min_count"))
                    .with_detail("It would show what min_count withholds."));
            }
            if let Some(other) =
                protocols.iter().flatten().find(|named| !named.spec().enforces_min_count)
            {
                let able = Protocol::ALL.into_iter().filter(|able| able.spec().enforces_min_count);
                return Err(invalid(format!("protocol {other} cannot enforce min_count"))
                    .with_hint(format!("Only {} can.", listed(able))));
            }
        }
        if queries.is_empty() {
            return Err(invalid("a grant needs at least one query".into())
                .with_hint("Use psi.revoke to take a grant away."));
        }
        if let Some(kind) = queries.iter().find(|kind| self.protocols_for(**kind).is_empty()) {
            let able = Protocol::ALL.into_iter().filter(|protocol| protocol.answers(*kind));
            return Err(invalid(format!("none of the granted protocols answers {kind}"))
                .with_hint(format!("These do: {}.", listed(able))));
        }
        if *sample_size == Some(0) {
            return Err(invalid("sample_size must be at least 1".into()));
        }
        if sample_size.is_some() && !queries.contains(&QueryKind::Sample) {
            return Err(invalid("sample_size needs the query sample".into())
                .with_hint("Add sample to the queries, or leave sample_size out."));
        }
        let cannot_report = |kind: &&QueryKind| {
            kind.is_aggregate() && !self.protocols_for(**kind).into_iter().any(answers_reports)
        };
        if let Some(kind) = queries.iter().find(cannot_report).filter(|_| !dimensions.is_empty()) {
            let able = Protocol::ALL.into_iter().filter(|able| answers_reports(*able));
            return Err(invalid(format!(
                "none of the granted protocols answers {kind} by dimensions"
            ))
            .with_hint(format!("Only {} does.", listed(able))));
        }
        if self
            .on_tags()
            .any(|protocol| self.counts_by_shuffling() == Some(!protocol.spec().shuffles))
        {
            return Err(invalid(
                "cannot grant both shuffled and masked protocols for aggregates".into(),
            )
            .with_detail("A partner who may run both can tell which of its keys match.")
            .with_hint("Name protocols of one kind, or grant intersect too."));
        }
        self.needing_exact().filter(|_| !exact).map_or(Ok(()), |kind| Err(unprotected(kind, self)))
    }

    fn validate_beside_epsilon(&self) -> Result<()> {
        let beside = |what: &str| {
            Error::new(
                ErrorKind::InvalidArgument,
                format!("cannot grant {what} together with epsilon"),
            )
        };
        let is_other = |kind: &&QueryKind| !matches!(kind, QueryKind::Count | QueryKind::Sum);
        if let Some(kind) = self.queries.iter().find(is_other) {
            return Err(beside(&kind.to_string())
                .with_detail("It would show what the noise hides.")
                .with_hint("A grant with epsilon has only count and sum."));
        }
        if self.min_count > 0 {
            return Err(beside("min_count")
                .with_detail("Whether an answer is withheld would show what the noise hides.")
                .with_hint("Choose one: epsilon => NULL, or min_count => 0."));
        }
        if self.exact {
            return Err(
                beside("exact").with_hint("Choose one: epsilon => NULL, or exact => false.")
            );
        }
        match self.protocols.iter().flatten().find(|named| !answers_reports(**named)) {
            None => Ok(()),
            Some(other) => {
                let able = Protocol::ALL.into_iter().filter(|able| answers_reports(*able));
                Err(beside(&format!("protocol {other}"))
                    .with_hint(format!("Only {} can add noise.", listed(able))))
            }
        }
    }

    /// Whether queries are charged, which a standby cannot do by itself.
    pub fn has_budget(&self) -> bool {
        self.keys_per_day.is_some() || self.privacy.is_some()
    }

    /// An aggregate that shows a single key's data, which nothing else in the grant does.
    pub fn needing_exact(&self) -> Option<QueryKind> {
        let is_protected = self.min_count >= 2 || self.privacy.is_some();
        self.queries.iter().copied().find(|kind| !is_protected && !self.shows_by_key(*kind))
    }

    /// Whether the grant's `intersect` or `join` shows, key by key, all that such a query could.
    fn shows_by_key(&self, kind: QueryKind) -> bool {
        let joins = self.queries.contains(&QueryKind::Join);
        let shows_dimensions =
            self.dimensions.iter().all(|name| joins && self.columns.contains(name));
        match kind {
            QueryKind::Intersect | QueryKind::Join | QueryKind::Sample => true,
            QueryKind::Count => self.shows_matches() && shows_dimensions,
            QueryKind::Sum | QueryKind::WeightedSum => joins && shows_dimensions,
        }
    }

    /// What a role that holds both grants may ask, unless that would be more than the two allow.
    ///
    /// Each query is still charged to one of them: see [`Self::paying`].
    pub fn combined(&self, other: &Self) -> Option<Self> {
        let Self {
            queries,
            columns,
            protocols: _,
            min_count: _,
            keys_per_day,
            exact,
            privacy: _,
            dimensions: _,
            sample_size: _,
        } = self;
        let is_plain = |rights: &Self| {
            rights.protocols.is_none()
                && rights.min_count == 0
                && rights.privacy.is_none()
                && rights.dimensions.is_empty()
                && !rights.queries.contains(&QueryKind::Sample)
        };
        // Another's budget would take protocols away from a grant that has none.
        let brings_budget = keys_per_day.is_none() && other.keys_per_day.is_some();
        if !is_plain(self) || !is_plain(other) || brings_budget {
            return None;
        }
        let columns = match (self.uses_columns(), other.uses_columns()) {
            (false, _) => &other.columns,
            (true, true) if *columns != other.columns => return None,
            (true, _) => columns,
        };
        let mut queries = [&queries[..], &other.queries].concat();
        queries.sort();
        queries.dedup();
        Some(Self {
            queries,
            columns: columns.clone(),
            protocols: None,
            min_count: 0,
            keys_per_day: *keys_per_day,
            exact: *exact || other.exact,
            privacy: None,
            dimensions: Vec::new(),
            sample_size: None,
        })
    }

    /// Which of the grants that were [`Self::combined`] pays for a query that they allow together.
    ///
    /// It is the first that allows the query by itself. If none does, the query is a count by a
    /// protocol that can show the matches, and the first grant that may see those pays.
    pub fn paying<T>(
        grants: &[T],
        rights_of: impl Fn(&T) -> &Self,
        kind: QueryKind,
        protocol: Protocol,
    ) -> Option<&T> {
        let alone = grants.iter().find(|grant| rights_of(grant).allows(kind, protocol));
        alone.or_else(|| grants.iter().find(|grant| rights_of(grant).shows_matches()))
    }

    /// Whether these limits are no tighter than the `earlier` ones, under which a query was paid for.
    pub fn is_as_generous(&self, earlier: &Self) -> bool {
        // What is passed over here is for `allows_wanted` to judge, by what the query asks.
        let Self {
            queries: _,
            columns: _,
            protocols: _,
            min_count,
            keys_per_day,
            exact: _,
            privacy,
            dimensions: _,
            sample_size: _,
        } = self;
        let keeps =
            |now: &Privacy| earlier.privacy.as_ref().is_some_and(|then| now.is_as_generous(then));
        privacy.as_ref().is_none_or(keeps)
            && *min_count <= earlier.min_count
            && keys_per_day.unwrap_or(u64::MAX) >= earlier.keys_per_day.unwrap_or(u64::MAX)
    }

    /// Whether it allows this, with its columns, by that protocol.
    pub fn allows_wanted(&self, wanted: &Wanted, protocol: Protocol) -> bool {
        wanted.kinds().all(|kind| self.allows(kind, protocol))
            && wanted.columns().all(|name| self.columns.contains(name))
            && wanted.counted().all(|name| self.may_count(name))
            && wanted.dimensions().all(|name| self.dimensions.contains(name))
            && self.allows_size(wanted)
    }

    /// Whether it allows `count(column)`, which a condition on a dimension could give as well.
    pub(super) fn may_count(&self, column: &String) -> bool {
        self.columns.contains(column) || self.dimensions.contains(column)
    }

    pub(super) fn allows_size<C>(&self, wanted: &Wanted<C>) -> bool {
        !matches!((wanted, self.sample_size), (Wanted::Sample(size), Some(most)) if *size > most)
    }

    fn allows(&self, kind: QueryKind, protocol: Protocol) -> bool {
        self.protocols_for(kind).contains(&protocol)
    }

    fn uses_columns(&self) -> bool {
        self.queries.iter().any(|kind| *kind == QueryKind::Join || kind.is_sum())
    }

    /// Whether what a role learned under an `earlier` grant can show it the matches behind
    /// this one's aggregates, until a `REINDEX`. Every grant but one that only shuffles tells
    /// which key has which tag, and that one shows which tags match.
    pub fn is_undermined_by(&self, earlier: &Self) -> bool {
        self.counts_by_shuffling()
            .is_some_and(|shuffles| shuffles != (earlier.counts_by_shuffling() == Some(true)))
    }

    /// The named protocols in which a cheater learns about more keys than its budget pays for.
    pub fn beyond_budget(&self) -> Vec<Protocol> {
        let named = self.protocols.iter().flatten().filter(|_| self.keys_per_day.is_some());
        named.copied().filter(|named| named.spec().tags == Tags::None).collect()
    }

    /// For a grant of aggregates only: whether it counts by shuffling tags.
    fn counts_by_shuffling(&self) -> Option<bool> {
        (!self.shows_matches()).then(|| self.on_tags().any(|protocol| protocol.spec().shuffles))
    }

    /// The protocols by which this grant allows a kind of query.
    pub fn protocols_for(&self, kind: QueryKind) -> Vec<Protocol> {
        let granted = |protocol: &Protocol| match &self.protocols {
            _ if self.min_count > 0 && !protocol.spec().enforces_min_count => false,
            _ if self.privacy.is_some() && !answers_reports(*protocol) => false,
            Some(named) => named.contains(protocol),
            None => {
                protocol.spec().granted_by_default
                    && (!protocol.spec().shuffles || self.shows_matches())
                    && (protocol.spec().tags != Tags::None || self.keys_per_day.is_none())
            }
        };
        let able = Protocol::ALL.into_iter().filter(|protocol| protocol.answers(kind));
        able.filter(|protocol| self.queries.contains(&kind) && granted(protocol)).collect()
    }

    /// The usable protocols whose queries can be linked, since they share the index's tags.
    fn on_tags(&self) -> impl Iterator<Item = Protocol> {
        let usable = self.queries.iter().flat_map(|kind| self.protocols_for(*kind));
        usable.filter(|protocol| protocol.spec().tags == Tags::OfIndex)
    }

    fn shows_matches(&self) -> bool {
        self.queries.iter().any(|kind| kind.shows_matches())
    }

    /// `exact` is not sent: it matters only when a grant is made. The last three have tagged fields.
    pub(crate) fn encode(&self, writer: &mut Writer) {
        let Self {
            queries,
            columns,
            protocols,
            min_count,
            keys_per_day,
            exact: _,
            privacy: _,
            dimensions: _,
            sample_size: _,
        } = self;
        writer.bytes(&queries.iter().map(|kind| *kind as u8).collect::<Vec<_>>());
        writer.list(columns, |writer, name| _ = writer.str(name));
        writer.option(protocols.as_ref(), |writer, named| {
            writer.bytes(&named.iter().map(|protocol| *protocol as u8).collect::<Vec<_>>());
        });
        writer.u32(*min_count).option(*keys_per_day, |writer, keys| _ = writer.u64(keys));
    }

    /// Leaves out the queries and protocols that only a later release knows.
    pub(crate) fn decode(reader: &mut Reader) -> Result<Self> {
        let codes = reader.bytes()?;
        Ok(Self {
            queries: QueryKind::ALL
                .into_iter()
                .filter(|kind| codes.contains(&(*kind as u8)))
                .collect(),
            columns: reader.list(Layout::MAX_COLUMNS, |reader| reader.str().map(String::from))?,
            protocols: reader.option(|reader| {
                Ok(reader.bytes()?.iter().filter_map(|code| Protocol::from_code(*code)).collect())
            })?,
            min_count: reader.u32()?,
            keys_per_day: reader.option(Reader::u64)?,
            exact: true,
            privacy: None,
            dimensions: Vec::new(),
            sample_size: None,
        })
    }
}

/// Such a protocol can also add noise.
pub(super) fn answers_reports(protocol: Protocol) -> bool {
    protocol.spec().asks.grouped.is_some()
}

fn unprotected(kind: QueryKind, rights: &Rights) -> Error {
    let shown = match kind {
        _ if !rights.dimensions.is_empty() => "that key's values in the dimensions",
        QueryKind::Count => "whether you have that key",
        _ => "that key's value",
    };
    Error::new(ErrorKind::InvalidArgument, format!("a grant of {kind} must name its protection"))
        .with_detail(format!("A partner who asks about a single key would learn {shown}."))
        .with_hint(
            "Add epsilon => 1, to hide each key in noise; or min_count => 50, or any number from \
             2, to withhold answers about fewer keys; or exact => true, to accept this. To change \
             one argument of a grant and keep the others, use psi.alter_grant.",
        )
}
