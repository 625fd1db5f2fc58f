//! Taking a slice's bins through the gates in two lanes, so that both parties compute at once.

use std::ops::Range;

use super::totals::{AnyTotals, BinShares, Totals};
use crate::crypto::mpc::{Conversation, Gates};
use crate::error::Result;

/// What a party has for its second lane. The first has the query's own gates and totals.
pub(super) struct SecondLane<G> {
    pub gates: G,
    pub totals: AnyTotals,
}

impl<G: Gates> SecondLane<G> {
    /// Each lane takes half of the `rounds`, unless there is just one.
    pub async fn add(
        &mut self,
        (gates, totals): (&mut G, &mut AnyTotals),
        conversation: &Conversation,
        rounds: &[Range<usize>],
        shares_of: impl Fn(Range<usize>) -> BinShares,
    ) -> Result<()> {
        let lane = async |gates: &mut G, totals: &mut AnyTotals, rounds: &[Range<usize>]| {
            for bins in rounds {
                totals.add(gates, shares_of(bins.clone())).await?;
            }
            Ok(())
        };
        let (first, second) = rounds.split_at(rounds.len().div_ceil(2));
        if second.is_empty() {
            return lane(gates, totals, first).await;
        }
        let lanes = [lane(gates, totals, first), lane(&mut self.gates, &mut self.totals, second)];
        conversation.in_two_lanes(G::ROLE, lanes).await
    }

    /// Adds its totals to those of the first lane.
    pub fn merge_into(mut self, totals: &mut AnyTotals) {
        totals.shares().add_all(self.totals.shares());
    }
}
