//! The circuit that both parties run on their shares of the evaluated bins.
//!
//! A bin of the server's is split into bundles, and the client's key can be in any one of them.
//! So the circuit works on *cells*, one for each bundle of each bin, in four steps:
//!
//! 1. [`SumCircuit::find_matches`]: in which cells do the parties hold the same slices?
//! 2. [`SumCircuit::select_limbs`]: keep the limbs of those cells, and add up each bin's cells.
//! 3. [`Party::lift`]: move the shares from the slots' small ring to one that holds any total.
//! 4. [`SumCircuit::join_limbs`]: put each value together from its limbs.
//!
//! The [`Tally`] then weighs the values and adds them up. A sample takes only the first step.

use ethnum::{I256, U256};

use crate::crypto::bgv::{MODULUS, SLOTS};
use crate::crypto::mpc::{Conversation, Party, Ring, Session, Slot, Wide};
use crate::crypto::ot::RowHash;
use crate::error::Result;
use crate::protocol::bins::Params;
use crate::protocol::parts::tally::Tally;
use crate::query::Task;
use crate::store::Layout;
use crate::store::bins::BinsShape;
use crate::store::bins::shape::LIMB_BITS;

/// What the client puts in the first slot of a bin without a key. No mask equals it.
pub(super) const NO_KEY: u32 = MODULUS;
/// The bins that go through the circuit together make about this much traffic.
const SLAB_BYTES: usize = 40 << 20;

/// What is public about the computation.
#[derive(Clone)]
pub(super) struct SumCircuit {
    /// How many of a cell's slots are slices of the key. Its limbs follow them.
    slices: usize,
    /// The bits that are compared: a hash of the slices, and whether the bin is empty.
    compared_bits: usize,
    /// For each sum, its limbs.
    limbs: Vec<usize>,
    /// The traffic of weighing one bin.
    weighing_bytes: usize,
    pub ring: Wide,
}

/// One party's part of one batch. The client's slots less the server's are the values.
pub(super) struct Inputs {
    /// By bundle, polynomial and bin.
    pub slots: Vec<Vec<Vec<u32>>>,
    /// The client's, by bin.
    pub weights: Vec<I256>,
    /// Likewise: the position of the bin's key among the distinct keys.
    pub keys: Vec<Option<u32>>,
}

/// What a party makes of the bins, one slab of them after another.
pub(super) trait Goal: Sized + 'static {
    type Answer: 'static;

    fn conversation(&self) -> Conversation;

    /// Nothing is opened.
    async fn add(&mut self, circuit: &SumCircuit, bins: &[BatchBin<'_>]) -> Result<()>;

    /// Shows the client the answer. What the server gets means nothing.
    async fn open(self) -> Result<Self::Answer>;

    fn opening(self) -> Session<Self::Answer> {
        Session::new(&self.conversation(), self.open())
    }
}

/// A count or sums, which are withheld if fewer than `min_count` keys match.
pub(super) struct Totals {
    pub tally: Tally,
    pub min_count: u32,
}

impl Goal for Totals {
    type Answer = Option<Vec<I256>>;

    fn conversation(&self) -> Conversation {
        self.tally.conversation.clone()
    }

    async fn add(&mut self, circuit: &SumCircuit, bins: &[BatchBin<'_>]) -> Result<()> {
        circuit.add_slab(&mut self.tally, bins).await
    }

    async fn open(self) -> Result<Self::Answer> {
        self.tally.open(self.min_count).await
    }
}

/// One bin of one batch.
#[derive(Clone, Copy)]
pub(super) struct BatchBin<'a> {
    batch: &'a Inputs,
    number: usize,
}

/// One bundle of one bin: a slot of each of the bundle's polynomials.
#[derive(Clone, Copy)]
struct BundleCell<'a> {
    polynomials: &'a [Vec<u32>],
    bin: usize,
}

impl<'a> BatchBin<'a> {
    fn cells(self) -> impl Iterator<Item = BundleCell<'a>> {
        self.batch.slots.iter().map(move |polynomials| BundleCell { polynomials, bin: self.number })
    }

    /// The server has none.
    fn weight(self) -> Option<I256> {
        self.batch.weights.get(self.number).copied()
    }

    /// The server has none.
    pub fn key(self) -> Option<Option<u32>> {
        self.batch.keys.get(self.number).copied()
    }
}

impl BundleCell<'_> {
    fn slots(self) -> impl Iterator<Item = u32> {
        self.polynomials.iter().map(move |slots| slots[self.bin])
    }

    fn has_no_key(self) -> bool {
        self.polynomials[0][self.bin] == NO_KEY
    }
}

impl SumCircuit {
    pub fn new(shape: &BinsShape, layout: &Layout, task: &Task, limbs: Vec<usize>) -> Self {
        // A key has a chance of a false match in each bundle.
        let spare_bits = shape.bundles.next_power_of_two().ilog2() as usize + 3;
        let ring = Tally::ring(task, layout);
        Self {
            slices: shape.slices,
            compared_bits: (usize::from(layout.false_match_bits) + spare_bits).next_multiple_of(4),
            limbs,
            weighing_bytes: Tally::weighing_bytes(task, ring),
            ring,
        }
    }

    /// The numbers that are selected for each bin: a 1 that counts the match, and every limb.
    fn numbers(&self) -> usize {
        1 + self.limbs.iter().sum::<usize>()
    }

    pub fn bytes_per_bin(&self, bundles: usize) -> usize {
        let matching = Party::equality_bytes(self.compared_bits);
        let selecting = 2 * (16 + Slot.bytes(self.numbers()));
        let lifting = self.numbers() * (16 + self.ring.bytes);
        bundles * (matching + selecting) + lifting + self.weighing_bytes
    }

    /// How many batches share their round trips.
    pub fn group_batches(&self, params: &Params) -> usize {
        let batch_bytes = SLOTS * self.bytes_per_bin(params.shape.bundles);
        (SLAB_BYTES / batch_bytes).clamp(1, params.window())
    }

    /// Adds the matches of some batches to `goal`. Nothing is opened.
    pub fn add<G: Goal>(&self, mut goal: G, group: Vec<Inputs>) -> Session<G> {
        let circuit = self.clone();
        Session::new(&goal.conversation(), async move {
            let bins_of = |batch| (0..SLOTS).map(move |number| BatchBin { batch, number });
            let bins: Vec<BatchBin> = group.iter().flat_map(bins_of).collect();
            let slab_bins = SLAB_BYTES / circuit.bytes_per_bin(group[0].slots.len());
            for slab in bins.chunks(slab_bins.max(1)) {
                goal.add(&circuit, slab).await?;
            }
            Ok(goal)
        })
    }

    /// For each bin, an XOR share of whether its key matches, which it does in at most one cell.
    pub async fn match_bins(&self, party: &mut Party, bins: &[BatchBin<'_>]) -> Result<Vec<bool>> {
        let cells: Vec<BundleCell> = bins.iter().flat_map(|bin| bin.cells()).collect();
        let matches = self.find_matches(party, &cells).await?;
        let of_bin = |cells: &[bool]| cells.iter().fold(false, |any, cell| any ^ cell);
        Ok(matches.chunks(cells.len() / bins.len()).map(of_bin).collect())
    }

    async fn add_slab(&self, tally: &mut Tally, bins: &[BatchBin<'_>]) -> Result<()> {
        let cells: Vec<BundleCell> = bins.iter().flat_map(|bin| bin.cells()).collect();
        let party = tally.party().await?;
        let matches = self.find_matches(party, &cells).await?;
        let selected = self.select_limbs(party, &cells, &matches, bins.len()).await?;
        let lifted = party.lift(self.ring, &selected).await?;

        let mut values = Vec::with_capacity(bins.len() * self.limbs.len());
        for numbers in lifted.chunks(self.numbers()) {
            let (matched, limbs) = (numbers[0], &numbers[1..]);
            tally.add_matches(matched.as_u32());
            values.extend(self.join_limbs(matched, limbs));
        }
        let weights: Vec<I256> = bins.iter().filter_map(|bin| bin.weight()).collect();
        tally.add_values(values, &weights).await
    }

    /// For each cell, an XOR share of whether both parties hold the same slices there.
    async fn find_matches(&self, party: &mut Party, cells: &[BundleCell<'_>]) -> Result<Vec<bool>> {
        let side_by_side = |cell: &BundleCell| {
            [cell.slots().take(self.slices).fold(0, |high, slice| high << 24 | u128::from(slice))]
        };
        let hashes = RowHash(0).pads((0..).zip(cells.iter().map(side_by_side)), &[[0]], 1);
        // One bit is kept apart from the hash, so that an empty bin never matches by chance.
        let compared =
            hashes.iter().zip(cells).map(|(hash, cell)| hash << 1 | u128::from(cell.has_no_key()));
        party.equal(compared.collect(), self.compared_bits).await
    }

    /// For each bin, shares of 1 and its key's limbs if the key matched, and else of zeros.
    async fn select_limbs(
        &self,
        party: &mut Party,
        cells: &[BundleCell<'_>],
        matches: &[bool],
        bins: usize,
    ) -> Result<Vec<u32>> {
        let (numbers, bundles) = (self.numbers(), cells.len() / bins);
        let mut shares = Vec::with_capacity(cells.len() * numbers);
        for cell in cells {
            let limbs = cell.slots().skip(self.slices);
            if party.is_client() {
                shares.push(1);
                shares.extend(limbs);
            } else {
                shares.push(0);
                shares.extend(limbs.map(|mask| Slot.subtract(0, mask)));
            }
        }
        let by_cell = party.select(Slot, matches, &shares).await?;

        // At most one cell of a bin matches, so the sum of its cells is that cell, or zeros.
        let mut by_bin = vec![0; bins * numbers];
        for (sums, cells) in by_bin.chunks_mut(numbers).zip(by_cell.chunks(bundles * numbers)) {
            for cell in cells.chunks(numbers) {
                sums.iter_mut().zip(cell).for_each(|(sum, share)| *sum = Slot.add(*sum, *share));
            }
        }
        Ok(by_bin)
    }

    /// Shares of one bin's values, from shares of whether it matched and of all their limbs.
    fn join_limbs(&self, matched: U256, mut limbs: &[U256]) -> impl Iterator<Item = U256> {
        self.limbs.iter().map(move |count| {
            let own = limbs.split_off(..*count).expect("a share of each limb");
            let stored =
                own.iter().rfold(U256::ZERO, |high, limb| self.ring.add(high << LIMB_BITS, *limb));
            // A value is stored with half its range added, which comes off again at a match.
            let bias = matched.checked_shl(LIMB_BITS * *count as u32 - 1).unwrap_or_default();
            self.ring.subtract(stored, bias)
        })
    }
}
