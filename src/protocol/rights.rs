//! Grants: what a role may ask, and by which protocols.

use super::query::QueryKind;
use super::table::{Protocol, Tags};
use crate::codec::{Reader, Writer};
use crate::error::{Error, ErrorKind, Result};
use crate::names::listed;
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
    pub keys_per_day: Option<u64>,
}

impl Rights {
    /// Everything: the rights of the table's owner.
    pub fn all(columns: Vec<String>) -> Self {
        let (queries, protocols) = (QueryKind::ALL.into(), Some(Protocol::ALL.into()));
        Self { queries, columns, protocols, min_count: 0, keys_per_day: None }
    }

    /// Refuses a grant that contradicts itself, or would promise more than the protocols keep.
    pub fn validate(&self) -> Result<()> {
        let invalid = |message: String| Error::new(ErrorKind::InvalidArgument, message);
        if self.min_count > 0 {
            let revealing =
                |kind: &&QueryKind| kind.shows_matches() || **kind == QueryKind::WeightedSum;
            if let Some(kind) = self.queries.iter().find(revealing) {
                return Err(invalid(format!("cannot grant {kind} together with min_count"))
                    .with_detail("It would show what min_count withholds."));
            }
            if let Some(other) =
                self.protocols.iter().flatten().find(|named| **named != Protocol::Shares)
            {
                return Err(invalid(format!("protocol {other} cannot enforce min_count"))
                    .with_hint("Only shares can."));
            }
        }
        if self.queries.is_empty() {
            return Err(invalid("a grant needs at least one query".into())
                .with_hint("Use psi.revoke to take a grant away."));
        }
        if let Some(kind) = self.queries.iter().find(|kind| self.protocols_for(**kind).is_empty()) {
            let able = Protocol::ALL.into_iter().filter(|protocol| protocol.answers(*kind));
            return Err(invalid(format!("none of the granted protocols answers {kind}"))
                .with_hint(format!("These do: {}.", listed(able))));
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
        Ok(())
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
            _ if self.min_count > 0 && *protocol != Protocol::Shares => false,
            Some(named) => named.contains(protocol),
            None => {
                protocol.is_automatic()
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

    pub(super) fn encode(&self, writer: &mut Writer) {
        writer.bytes(&self.queries.iter().map(|kind| *kind as u8).collect::<Vec<_>>());
        writer.list(&self.columns, |writer, name| _ = writer.str(name));
        writer.option(self.protocols.as_ref(), |writer, named| {
            writer.bytes(&named.iter().map(|protocol| *protocol as u8).collect::<Vec<_>>());
        });
        writer.u32(self.min_count).option(self.keys_per_day, |writer, keys| _ = writer.u64(keys));
    }

    /// Leaves out the queries and protocols that only a later release knows.
    pub(super) fn decode(reader: &mut Reader) -> Result<Self> {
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
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use QueryKind::{Count, Intersect, Sum};

    fn rights(queries: &[QueryKind], protocols: Option<&[Protocol]>) -> Rights {
        let protocols = protocols.map(Into::into);
        Rights { queries: queries.into(), protocols, ..Rights::all(Vec::new()) }
    }

    #[test]
    fn a_count_is_shuffled_only_beside_intersect_or_when_named() {
        let shuffled = |rights: Rights| rights.protocols_for(Count).contains(&Protocol::Filter);
        assert!(!shuffled(rights(&[Count, Sum], None)));
        assert!(shuffled(rights(&[Count, Intersect], None)));
        assert!(shuffled(rights(&[Count], Some(&[Protocol::Filter]))));
    }

    #[test]
    fn aggregates_are_never_granted_by_both_kinds() {
        let both = Some(&[Protocol::Filter, Protocol::Pepsi][..]);
        assert!(rights(&[Count], both).validate().is_err());
        assert!(rights(&[Count, Sum], both).validate().is_err());
        assert!(rights(&[Count, Intersect], both).validate().is_ok());
        assert!(rights(&[Count], Some(&[Protocol::Filter])).validate().is_ok());
    }

    #[test]
    fn a_protocol_without_tags_goes_with_either_kind() {
        for other in [Protocol::Filter, Protocol::Shares] {
            assert!(rights(&[Count], Some(&[other, Protocol::Dh])).validate().is_ok());
        }
    }

    #[test]
    fn min_count_allows_only_aggregates_by_shares() {
        let with_min = |queries, protocols| Rights { min_count: 4, ..rights(queries, protocols) };
        assert_eq!(with_min(&[Count, Sum], None).protocols_for(Count), [Protocol::Shares]);
        assert!(with_min(&[Count, Sum], None).validate().is_ok());
        assert!(with_min(&[Count, Intersect], None).validate().is_err());
        assert!(with_min(&[Count, QueryKind::Join], None).validate().is_err());
        assert!(with_min(&[QueryKind::WeightedSum], None).validate().is_err());
        assert!(with_min(&[Count], Some(&[Protocol::Shares, Protocol::Pepsi])).validate().is_err());
    }

    #[test]
    fn a_budget_takes_ot_out_unless_it_is_named() {
        let by_ot = |keys_per_day, protocols| {
            Rights { keys_per_day, ..rights(&[Intersect], protocols) }
                .protocols_for(Intersect)
                .contains(&Protocol::Ot)
        };
        assert!(
            by_ot(None, None) && !by_ot(Some(1), None) && by_ot(Some(1), Some(&[Protocol::Ot]))
        );
    }

    #[test]
    fn a_change_to_or_from_shuffled_counting_takes_a_rebuild() {
        let shuffled = rights(&[Count], Some(&[Protocol::Bins]));
        let (masked, open) = (rights(&[Count], None), rights(&[Intersect], None));
        assert!(shuffled.is_undermined_by(&masked) && shuffled.is_undermined_by(&open));
        assert!(masked.is_undermined_by(&shuffled));
        assert!(!shuffled.is_undermined_by(&shuffled) && !masked.is_undermined_by(&masked));
        assert!(!open.is_undermined_by(&shuffled));
    }

    #[test]
    fn every_granted_query_needs_a_protocol() {
        assert!(rights(&[Count, Sum], Some(&[Protocol::Filter])).validate().is_err());
    }
}
