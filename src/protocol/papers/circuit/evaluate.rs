//! The circuit, which both parties run on their shares.

use ethnum::U256;

use super::networks::{Merge, Pair, distances, pairs, random_places, route};
use crate::crypto::mpc::{Conversation, Party, Ring, Role, Session, Wide};
use crate::crypto::random::Generator;
use crate::error::Result;
use crate::query::QueryKind;

/// The gates that share their round trips make about this much traffic, both ways together.
const SLAB_BYTES: usize = 16 << 20;
/// Two random transfers.
const TRIPLE_BYTES: usize = 32;

/// What is public about the computation.
#[derive(Clone, Copy)]
pub(super) struct SortCircuit {
    pub kind: QueryKind,
    pub server_keys: usize,
    pub client_keys: usize,
    pub element_bits: u32,
    /// The values that travel with an element: none, except in a sum.
    pub values: usize,
    pub ring: Wide,
}

/// By wire, one party's XOR shares of the elements and additive shares of their values.
pub(super) struct Wires {
    pub elements: Vec<u128>,
    pub values: Vec<U256>,
}

impl SortCircuit {
    fn comparison_bytes(&self) -> usize {
        let values = if self.values == 0 { 0 } else { self.selection_bytes() };
        self.element_bits as usize * (TRIPLE_BYTES + 1) + values
    }

    fn selection_bytes(&self) -> usize {
        TRIPLE_BYTES + 2 * self.ring.bytes(self.values.max(1))
    }

    fn switch_bytes(&self) -> usize {
        TRIPLE_BYTES + self.element_bits as usize / 4
    }

    fn match_bytes(&self) -> usize {
        Party::equality_bytes(self.element_bits as usize) + self.selection_bytes()
    }

    /// About how much traffic it makes.
    pub fn bytes(&self) -> f64 {
        let wires = self.server_keys + self.client_keys;
        let places = (wires / 2).next_power_of_two();
        let switches = if self.kind.shows_matches() { places * places.ilog2() as usize } else { 0 };
        Merge::comparisons(self.server_keys as u64, self.client_keys as u64)
            * self.comparison_bytes() as f64
            + (wires * self.match_bytes() + switches * self.switch_bytes()) as f64
    }

    /// Takes a party's own elements, in order. It gives the client the matching elements among
    /// zeros, or the count, or the totals; and the server nothing.
    pub fn run(self, role: Role, own: Wires) -> Session<Vec<U256>> {
        let conversation = Conversation::default();
        Session::new(&conversation.clone(), async move {
            let mut party = Party::connect(role, conversation).await?;
            let mut wires = self.share(role, own);
            let order = self.sort(&mut party, &mut wires).await?;
            let matches = self.compare(&mut party, &wires, &order).await?;
            if self.kind.shows_matches() {
                let mut kept = self.keep(&mut party, &wires, &order, &matches).await?;
                self.shuffle(&mut party, &mut kept).await?;
                let ring = Wide { bytes: self.element_bits.div_ceil(8) as usize };
                open(&party, ring, kept.into_iter().map(U256::from).collect(), |a, b| a ^ b).await
            } else {
                let totals = self.add_up(&mut party, &wires, &order, &matches).await?;
                open(&party, self.ring, totals, U256::wrapping_add).await
            }
        })
    }

    /// The server's wires come first. A party's share of the other's input is zero, which is
    /// sound because every gate masks what it opens.
    fn share(&self, role: Role, own: Wires) -> Wires {
        let wires = self.server_keys + self.client_keys;
        let Wires { mut elements, mut values } = own;
        if role == Role::Client {
            elements.splice(..0, std::iter::repeat_n(0, self.server_keys));
        }
        elements.resize(wires, 0);
        values.resize(wires * self.values, U256::ZERO);
        Wires { elements, values }
    }

    /// Merges the two lists, and returns the wires in the order of their elements.
    async fn sort(&self, party: &mut Party, wires: &mut Wires) -> Result<Vec<u32>> {
        if self.server_keys == 0 || self.client_keys == 0 {
            return Ok(Vec::new());
        }
        let Merge { layers, order } = Merge::new(self.server_keys, self.client_keys);
        let (bits, slab) = (self.element_bits, SLAB_BYTES / self.comparison_bytes());
        for pairs in layers.iter().flat_map(|layer| layer.chunks(slab)) {
            let element = |wire: u32| wires.elements[wire as usize];
            let compared: Vec<_> = pairs.iter().map(|pair| pair.map(element)).collect();
            let mut for_swaps = party.triples(pairs.len()).await?;
            let swaps = party.is_greater(&compared, bits).await?;
            party.swap(&mut wires.elements, bits, pairs, &swaps, &mut for_swaps).await?;
            if self.values > 0 {
                self.swap_values(party, &mut wires.values, pairs, &swaps).await?;
            }
        }
        Ok(order)
    }

    /// For each of a pair's values, its place on either wire.
    fn places(&self, pair: Pair) -> impl Iterator<Item = [usize; 2]> + use<> {
        let count = self.values;
        (0..count).map(move |value| pair.map(|wire| wire as usize * count + value))
    }

    async fn swap_values(
        &self,
        party: &mut Party,
        values: &mut [U256],
        pairs: &[Pair],
        swaps: &[bool],
    ) -> Result<()> {
        let (ring, places) = (self.ring, || pairs.iter().flat_map(|pair| self.places(*pair)));
        let gaps: Vec<_> = places().map(|[a, b]| ring.subtract(values[b], values[a])).collect();
        for ([a, b], gap) in places().zip(party.select(ring, swaps, &gaps).await?) {
            (values[a], values[b]) = (ring.add(values[a], gap), ring.subtract(values[b], gap));
        }
        Ok(())
    }

    /// Whether each element equals the next. Neither list has one twice, so that is a match.
    async fn compare(&self, party: &mut Party, wires: &Wires, order: &[u32]) -> Result<Vec<bool>> {
        let gap =
            |pair: &[u32]| wires.elements[pair[0] as usize] ^ wires.elements[pair[1] as usize];
        let (gaps, mut matches): (Vec<_>, _) = (order.windows(2).map(gap).collect(), Vec::new());
        for gaps in gaps.chunks(SLAB_BYTES / self.match_bytes()) {
            // Shares of zero are equal.
            matches.extend(party.equal(gaps.to_vec(), self.element_bits as usize).await?);
        }
        Ok(matches)
    }

    /// Every second element if it equals a neighbour, and otherwise zero.
    async fn keep(
        &self,
        party: &mut Party,
        wires: &Wires,
        order: &[u32],
        matches: &[bool],
    ) -> Result<Vec<u128>> {
        let gates = matches.chunks(2).zip(order.iter().skip(1).step_by(2)).map(|(sides, wire)| {
            (sides.iter().fold(false, |either, side| either ^ side), wires.elements[*wire as usize])
        });
        let (gates, mut kept): (Vec<_>, _) = (gates.collect(), Vec::new());
        for gates in gates.chunks(SLAB_BYTES / self.switch_bytes()) {
            let mut triples = party.triples(gates.len()).await?;
            kept.extend(party.and(gates, self.element_bits, &mut triples).await?);
        }
        Ok(kept)
    }

    /// Permutes as the server alone knows. A match's place would tell the client how many of
    /// the server's elements are less.
    async fn shuffle(&self, party: &mut Party, elements: &mut Vec<u128>) -> Result<()> {
        let wires = elements.len().next_power_of_two();
        elements.resize(wires, 0);
        let (layers, slab) = (switches(party.role, wires), SLAB_BYTES / self.switch_bytes());
        for (swaps, distance) in layers.iter().zip(distances(wires)) {
            let pairs: Vec<_> = pairs(wires, distance).collect();
            for (pairs, swaps) in pairs.chunks(slab).zip(swaps.chunks(slab)) {
                let mut triples = party.triples(pairs.len()).await?;
                party.swap(elements, self.element_bits, pairs, swaps, &mut triples).await?;
            }
        }
        Ok(())
    }

    /// The number of matches, or the totals of their values: the client's elements have none.
    async fn add_up(
        &self,
        party: &mut Party,
        wires: &Wires,
        order: &[u32],
        matches: &[bool],
    ) -> Result<Vec<U256>> {
        let (ring, slab) = (self.ring, SLAB_BYTES / self.selection_bytes());
        let mut totals = vec![U256::ZERO; self.values.max(1)];
        for (number, matches) in matches.chunks(slab).enumerate() {
            let neighbours = order[number * slab..].windows(2).take(matches.len());
            let terms: Vec<U256> = match self.values {
                0 => vec![party.is_client().into(); matches.len()],
                _ => neighbours
                    .flat_map(|pair| self.places([pair[0], pair[1]]))
                    .map(|[a, b]| ring.add(wires.values[a], wires.values[b]))
                    .collect(),
            };
            for terms in party.select(ring, matches, &terms).await?.chunks(totals.len()) {
                totals.iter_mut().zip(terms).for_each(|(sum, term)| *sum = ring.add(*sum, *term));
            }
        }
        Ok(totals)
    }
}

/// A party's shares of the switches of a shuffle, layer by layer.
pub(super) fn switches(role: Role, wires: usize) -> Vec<Vec<bool>> {
    match role {
        Role::Client => vec![vec![false; wires / 2]; distances(wires).count()],
        Role::Server => route(random_places(wires, &mut Generator::fresh())),
    }
}

/// The server sends its shares.
async fn open(
    party: &Party,
    ring: Wide,
    shares: Vec<U256>,
    join: fn(U256, U256) -> U256,
) -> Result<Vec<U256>> {
    if !party.is_client() {
        party.conversation.write(|message| ring.write(&shares, message));
        return Ok(Vec::new());
    }
    let count = shares.len();
    let theirs =
        party.conversation.read(ring.bytes(count), |message| ring.read(count, message)).await?;
    Ok(shares.into_iter().zip(theirs).map(|(own, theirs)| join(own, theirs)).collect())
}
