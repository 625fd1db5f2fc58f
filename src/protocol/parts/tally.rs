//! Exact totals on secret shares: weighing them, adding them up, and opening them.
//!
//! A protocol finds the matches in its own way, and hands over its shares of each bin's values,
//! which are zero where nothing matched. Both parties run the same code.

use ethnum::{I256, U256};

use crate::crypto::mpc::{Conversation, Party, Ring, Role, Wide};
use crate::error::{Error, ErrorKind, Result};
use crate::query::{Measure, Task};
use crate::store::Layout;

/// The number of matches is shared in so many bits, whatever the ring of the sums is.
pub(crate) const COUNT_BITS: u32 = 32;

/// One party's shares of the number of matches and of the sums so far.
pub(crate) struct Tally {
    ring: Wide,
    pub conversation: Conversation,
    /// See [`Party::checks_client`].
    pub checks_client: bool,
    role: Role,
    /// Connected when it is first needed.
    party: Option<Party>,
    measures: Vec<Measure<usize>>,
    /// 0 without weights.
    weight_bits: u32,
    count: u32,
    /// One for each of [`Task::sums`].
    sums: Vec<U256>,
}

impl Tally {
    /// The ring that holds every total of a task.
    pub fn ring(task: &Task, layout: &Layout) -> Wide {
        let bits = task.sums().map(|sum| sum.sum_bits(layout) + task.weight_bits).max();
        Wide { bytes: bits.unwrap_or(COUNT_BITS).div_ceil(8) as usize }
    }

    /// `ring` is the task's [`Self::ring`].
    pub fn new(role: Role, task: &Task, ring: Wide, conversation: &Conversation) -> Self {
        Self {
            ring,
            conversation: conversation.clone(),
            checks_client: false,
            role,
            party: None,
            measures: task.wanted.measures().to_vec(),
            weight_bits: task.weight_bits,
            count: 0,
            sums: vec![U256::ZERO; task.sums().count()],
        }
    }

    /// The traffic of weighing one bin's values.
    pub fn weighing_bytes(task: &Task, ring: Wide) -> usize {
        task.weight_bits as usize * (16 + ring.bytes(task.sums().count()))
    }

    pub async fn party(&mut self) -> Result<&mut Party> {
        let mut party = match self.party.take() {
            Some(party) => party,
            None => Party::connect(self.role, self.conversation.clone()).await?,
        };
        party.checks_client = self.checks_client;
        Ok(self.party.insert(party))
    }

    /// Adds a share of a number of matches.
    pub fn add_matches(&mut self, share: u32) {
        self.count = self.count.wrapping_add(share);
    }

    /// Adds shares of some bins' values, one for each sum in each bin. In a weighted sum the
    /// client has a weight for each bin.
    pub async fn add_values(&mut self, mut values: Vec<U256>, weights: &[I256]) -> Result<()> {
        if self.weight_bits > 0 {
            values = self.weigh(values, weights, self.sums.len()).await?;
        }
        add_each(self.ring, &mut self.sums, &values);
        Ok(())
    }

    /// Gives the client one total for each measure, unless fewer than `min_count` keys matched.
    /// The server does not learn which.
    pub async fn open(mut self, min_count: u32) -> Result<Option<Vec<I256>>> {
        let (count, shares) = (self.count, self.by_measure(self.count, &self.sums));
        let opened = self.open_groups(&[count], &shares, min_count).await?.pop().flatten();
        Ok(opened.map(|numbers| self.totals(&numbers)))
    }

    /// Each group has a share of its number of matches, and as many other `shares` as the rest.
    /// This gives the client those numbers of the groups with at least so many matches.
    pub async fn open_groups(
        &mut self,
        counts: &[u32],
        shares: &[U256],
        least: u32,
    ) -> Result<Vec<Option<Vec<U256>>>> {
        // The server alone subtracts the constant, and it alone negates the answer.
        let (ring, is_server) = (self.ring, self.role == Role::Server);
        let surplus = |count: &u32| count.wrapping_sub(if is_server { least } else { 0 });
        let party = self.party().await?;
        let mut gates = match least {
            0 => vec![false; counts.len()],
            _ => party.is_negative(&Vec::from_iter(counts.iter().map(surplus))).await?,
        };
        gates.iter_mut().for_each(|has_too_few| *has_too_few ^= is_server);
        party.reveal_if(ring, &gates, shares).await
    }

    /// A share for each measure, from those of the number of matches and of the sums.
    pub fn by_measure(&self, count: u32, sums: &[U256]) -> Vec<U256> {
        let mut sums = sums.iter();
        let share = |measure: &Measure<usize>| match measure {
            Measure::Keys => count.into(),
            _ => *sums.next().expect("a share of each sum"),
        };
        self.measures.iter().map(share).collect()
    }

    /// What the first of some opened numbers stand for, if they were [`Self::by_measure`].
    pub fn totals(&self, numbers: &[U256]) -> Vec<I256> {
        let read = |(measure, number): (&Measure<usize>, &U256)| match measure {
            Measure::Keys => number.as_u32().into(),
            _ => self.ring.signed(*number),
        };
        self.measures.iter().zip(numbers).map(read).collect()
    }

    /// Shares of each bin's `sums` values times its weight. The client multiplies its own shares.
    /// The server's are multiplied by one transfer for each bit of the weight (Gilboa, 1999).
    pub async fn weigh(
        &mut self,
        values: Vec<U256>,
        weights: &[I256],
        sums: usize,
    ) -> Result<Vec<U256>> {
        let (ring, bits) = (self.ring, self.weight_bits);
        let party = self.party().await?;
        let (mut weighed, by_bit) = if party.is_client() {
            let own = values.chunks(sums).zip(weights).flat_map(|(values, weight)| {
                values.iter().map(|value| value.wrapping_mul(weight.as_u256()))
            });
            let choices = bits_of(weights, bits);
            (own.collect(), party.client_bits_times(ring, &choices, &[], sums).await?)
        } else {
            let multiples = multiples_by_bit(&values, sums, bits);
            let own = vec![U256::ZERO; values.len()];
            (own, party.client_bits_times(ring, &[], &multiples, sums).await?)
        };
        for (bin, by_bit) in weighed.chunks_mut(sums).zip(by_bit.chunks(sums * bits as usize)) {
            add_each(ring, bin, by_bit);
        }
        Ok(weighed)
    }
}

/// The client's error when [`Tally::open`] gave it nothing.
pub(crate) fn withheld(min_count: u32) -> Error {
    Error::new(ErrorKind::Withheld, "answer withheld: too few keys match")
        .with_detail(format!("The grant's min_count is {min_count}."))
}

/// Adds vectors of the length of `totals`, one after another, to it.
fn add_each(ring: Wide, totals: &mut [U256], vectors: &[U256]) {
    for vector in vectors.chunks(totals.len().max(1)) {
        totals.iter_mut().zip(vector).for_each(|(total, term)| *total = ring.add(*total, *term));
    }
}

/// The lowest `bits` bits of each weight, lowest first.
fn bits_of(weights: &[I256], bits: u32) -> Vec<bool> {
    let of_weight = |weight: I256| (0..bits).map(move |bit| (weight >> bit) & 1 == 1);
    weights.iter().copied().flat_map(of_weight).collect()
}

/// For each bin and each bit of a weight, what that bit makes of the bin's `sums` values.
fn multiples_by_bit(values: &[U256], sums: usize, bits: u32) -> Vec<U256> {
    let mut multiples = Vec::with_capacity(values.len() * bits as usize);
    for bin in values.chunks(sums) {
        for bit in 0..bits - 1 {
            multiples.extend(bin.iter().map(|value| *value << bit));
        }
        // In two's complement the top bit counts negatively.
        multiples.extend(bin.iter().map(|value| (*value << (bits - 1)).wrapping_neg()));
    }
    multiples
}
