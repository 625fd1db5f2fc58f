//! The circuit that both parties run on their shares of the evaluated bins.

use ethnum::{I256, U256};

use crate::crypto::bgv::{MODULUS, SLOTS};
use crate::crypto::mpc::{Conversation, Party, Ring, Role, Session, Slot, Wide};
use crate::crypto::ot::RowHash;
use crate::error::Result;
use crate::protocol::bins::Params;
use crate::query::Task;
use crate::store::Layout;
use crate::store::bins::BinsShape;
use crate::store::bins::shape::LIMB_BITS;

/// What the client puts in the first slot of a bin without a key. No mask equals it.
pub(super) const NO_KEY: u32 = MODULUS;
/// The bins that go through the circuit together make about this much traffic.
const SLAB_BYTES: usize = 40 << 20;
const COUNT_BITS: u32 = 32;

/// What is public about the computation.
pub(super) struct SumCircuit {
    slices: usize,
    /// The bits that are compared: a hash of the slices, and whether the bin is empty.
    compared_bits: usize,
    /// For each total, its limbs. A count has none.
    limbs: Vec<usize>,
    /// 0 without weights.
    weight_bits: u32,
    pub ring: Wide,
}

/// One party's part of one batch. The client's slots less the server's are the values.
pub(super) struct Inputs {
    /// By bundle, polynomial and bin.
    pub slots: Vec<Vec<Vec<u32>>>,
    /// The client's, by bin.
    pub weights: Vec<I256>,
}

/// One party's shares of the count and the totals so far.
pub(super) struct Tally {
    pub circuit: SumCircuit,
    role: Role,
    conversation: Conversation,
    party: Option<Party>,
    count: U256,
    totals: Vec<U256>,
}

impl SumCircuit {
    pub fn new(shape: &BinsShape, layout: &Layout, task: &Task, limbs: Vec<usize>) -> Self {
        let chances = shape.bundles.next_power_of_two().ilog2() as usize + 3;
        let bits = task.sums().map(|field| field.sum_bits(layout) + task.weight_bits).max();
        Self {
            slices: shape.slices,
            compared_bits: (usize::from(layout.false_match_bits) + chances).next_multiple_of(4),
            limbs,
            weight_bits: task.weight_bits,
            ring: Wide { bytes: bits.unwrap_or(COUNT_BITS).div_ceil(8) as usize },
        }
    }

    /// The numbers that are selected for each bin: 1, and then every limb.
    fn numbers(&self) -> usize {
        1 + self.limbs.iter().sum::<usize>()
    }

    pub fn bytes_per_bin(&self, bundles: usize) -> usize {
        bundles
            * (Party::equality_bytes(self.compared_bits) + 2 * (16 + Slot.bytes(self.numbers())))
            + self.numbers() * (16 + self.ring.bytes)
            + self.weight_bits as usize * (16 + self.ring.bytes(self.limbs.len()))
    }

    /// How many batches share their round trips.
    pub fn group_batches(&self, params: &Params) -> usize {
        (SLAB_BYTES / (SLOTS * self.bytes_per_bin(params.shape.bundles))).clamp(1, params.window())
    }
}

impl Tally {
    pub fn new(role: Role, circuit: SumCircuit) -> Self {
        let totals = vec![U256::ZERO; circuit.limbs.len()];
        Self {
            circuit,
            role,
            conversation: Conversation::default(),
            party: None,
            count: U256::ZERO,
            totals,
        }
    }

    async fn party(&mut self) -> Result<Party> {
        match self.party.take() {
            Some(party) => Ok(party),
            None => Party::connect(self.role, self.conversation.clone()).await,
        }
    }

    /// Adds the matches of some batches. Nothing is opened.
    pub fn add(mut self, group: Vec<Inputs>) -> Session<Self> {
        Session::new(&self.conversation.clone(), async move {
            let mut party = self.party().await?;
            let bins: Vec<_> =
                group.iter().flat_map(|batch| (0..SLOTS).map(move |bin| (batch, bin))).collect();
            let slab = SLAB_BYTES / self.circuit.bytes_per_bin(group[0].slots.len());
            for bins in bins.chunks(slab.max(1)) {
                self.add_bins(&mut party, bins).await?;
            }
            self.party = Some(party);
            Ok(self)
        })
    }

    async fn add_bins(&mut self, party: &mut Party, bins: &[(&Inputs, usize)]) -> Result<()> {
        let SumCircuit { slices, ring, .. } = self.circuit;
        let (numbers, bundles) = (self.circuit.numbers(), bins[0].0.slots.len());
        let cells =
            || bins.iter().flat_map(|(batch, bin)| batch.slots.iter().map(|bundle| (bundle, *bin)));

        // A key matches where both parties hold the same slices.
        let packed = cells().map(|(bundle, bin)| {
            [bundle[..slices].iter().fold(0, |high, slots| high << 24 | u128::from(slots[bin]))]
        });
        let hashes = RowHash(0).pads((0..).zip(packed), &[[0]], 1);
        // One bit is kept apart from the hash, so that an empty bin never matches by chance.
        let hashes = hashes
            .into_iter()
            .zip(cells())
            .map(|(hash, (bundle, bin))| hash << 1 | u128::from(bundle[0][bin] == NO_KEY));
        let matches = party.equal(hashes.collect(), self.circuit.compared_bits).await?;

        // At most one bundle of a bin matches, so the sum over them is its limbs or zero.
        let client = party.is_client();
        let shares = cells().flat_map(|(bundle, bin)| {
            let share = move |slots: &Vec<u32>| {
                if client { slots[bin] } else { Slot.subtract(0, slots[bin]) }
            };
            std::iter::once(client.into()).chain(bundle[slices..].iter().map(share))
        });
        let selected = party.select(Slot, &matches, &shares.collect::<Vec<_>>()).await?;
        let by_bin = selected.chunks(bundles * numbers).flat_map(|bin| {
            (0..numbers).map(|first| {
                bin[first..].iter().step_by(numbers).fold(0, |sum, share| Slot.add(sum, *share))
            })
        });
        let lifted = party.lift(ring, &by_bin.collect::<Vec<_>>()).await?;

        // A stored value has half its range added, which comes off again at each match.
        let mut values = Vec::with_capacity(bins.len() * self.totals.len());
        for bin in lifted.chunks(numbers) {
            let (matched, mut limbs) = (bin[0], &bin[1..]);
            self.count = ring.add(self.count, matched);
            for count in &self.circuit.limbs {
                let own = limbs.split_off(..*count).expect("a share of each limb").iter();
                let biased = own.rfold(U256::ZERO, |high, limb| ring.add(high << LIMB_BITS, *limb));
                values.push(ring.subtract(
                    biased,
                    matched.checked_shl(LIMB_BITS * *count as u32 - 1).unwrap_or_default(),
                ));
            }
        }
        if self.circuit.weight_bits > 0 {
            values = self.weigh(party, bins, values).await?;
        }
        let totals = self.totals.len();
        for (at, value) in values.into_iter().enumerate() {
            self.totals[at % totals] = ring.add(self.totals[at % totals], value);
        }
        Ok(())
    }

    /// Shares of each bin's values times its weight, by a transfer for each bit (Gilboa).
    async fn weigh(
        &self,
        party: &mut Party,
        bins: &[(&Inputs, usize)],
        mut values: Vec<U256>,
    ) -> Result<Vec<U256>> {
        let (ring, bits, length) = (self.circuit.ring, self.circuit.weight_bits, self.totals.len());
        let products = if party.is_client() {
            let weights = bins.iter().map(|(batch, bin)| batch.weights[*bin].as_u256());
            for (values, weight) in values.chunks_mut(length).zip(weights.clone()) {
                values.iter_mut().for_each(|value| *value = value.wrapping_mul(weight));
            }
            let choices =
                weights.flat_map(|weight| (0..bits).map(move |bit| (weight >> bit) & 1 == 1));
            party.client_bits_times(ring, &choices.collect::<Vec<_>>(), &[], length).await?
        } else {
            // In two's complement the top bit counts negatively.
            let multiple = |value: &U256, bit: u32| {
                if bit + 1 == bits { (*value << bit).wrapping_neg() } else { *value << bit }
            };
            let multiples = values.chunks(length).flat_map(|values| {
                (0..bits).flat_map(move |bit| values.iter().map(move |value| multiple(value, bit)))
            });
            let multiples: Vec<_> = multiples.collect();
            values.fill(U256::ZERO);
            party.client_bits_times(ring, &[], &multiples, length).await?
        };
        for (values, products) in
            values.chunks_mut(length).zip(products.chunks(length * bits as usize))
        {
            products.iter().enumerate().for_each(|(at, product)| {
                values[at % length] = ring.add(values[at % length], *product)
            });
        }
        Ok(values)
    }

    /// Gives the client the totals, or the count if there are none, unless fewer than
    /// `min_count` keys matched.
    pub fn open(mut self, min_count: u32) -> Session<Option<Vec<U256>>> {
        Session::new(&self.conversation.clone(), async move {
            let mut party = self.party().await?;
            let client = party.is_client();
            let too_few = match min_count {
                0 => false,
                _ => {
                    party
                        .is_negative(self.count.as_u32().wrapping_sub(if client {
                            0
                        } else {
                            min_count
                        }))
                        .await?
                }
            };
            let result = if self.totals.is_empty() { vec![self.count] } else { self.totals };
            party.reveal_if(self.circuit.ring, too_few ^ !client, &result).await
        })
    }
}
