//! What a hint holds: a tag, and then a key's value for each sum, in words of up to 128 bits.
//!
//! A key's own tag is zero, so the client finds the spot's mask there if its key matches.

use ethnum::{I256, U256};

use crate::crypto::defence::Defence;
use crate::crypto::mpc::Wide;
use crate::crypto::noise::Mechanism;
use crate::crypto::random::Generator;
use crate::protocol::parts::tally::{COUNT_BITS, Tally};
use crate::query::{Measure, NoiseTerms, Task};
use crate::store::Layout;

/// An index may allow more false matches, but the margins of its counts would not.
const LEAST_TAG_BITS: u32 = 40;
/// With the bit for an empty bin, this fills 64.
const MOST_TAG_BITS: u32 = 63;

#[derive(Clone)]
pub(super) struct HintFormat {
    /// The lowest bits of the first word.
    pub tag_bits: u32,
    /// How many bits of each word are used.
    pub word_bits: Vec<u32>,
    pub values: ValueFormat,
}

#[derive(Clone)]
pub(super) enum ValueFormat {
    /// One for each measure. The bits are packed, and masked by XOR.
    Noisy(Vec<NoisyMeasure>),
    /// Each sum is a number of the ring, in one or two words of its own, less the mask.
    Exact { ring: Wide, sums: usize },
}

#[derive(Clone)]
pub(super) struct NoisyMeasure {
    pub mechanism: Mechanism,
    /// The word of its value, and its lowest bit there. The number of keys needs no value.
    pub place: Option<(usize, u32)>,
}

impl HintFormat {
    /// `noise` is there exactly if the task spends some epsilon.
    pub fn new(task: &Task, noise: Option<&NoiseTerms>, layout: &Layout, layers: usize) -> Self {
        // A false match adds one key's worth to other totals, but makes nonsense of an exact sum.
        // So there the odds are those of the whole query, and elsewhere those of one key.
        let is_exact_sum = noise.is_none() && task.kind().is_sum();
        let tries = task.spots(layers) as u64 * if is_exact_sum { task.keys } else { 1 };
        let spare_bits = tries.next_power_of_two().ilog2();
        let tag_bits = u32::from(layout.false_match_bits).max(LEAST_TAG_BITS);
        let tag_bits = (tag_bits + spare_bits).min(MOST_TAG_BITS);
        let mut word_bits = vec![tag_bits];
        let values = match noise {
            Some(noise) => ValueFormat::Noisy(place_measures(task, noise, layers, &mut word_bits)),
            None => {
                let ring = Tally::ring(task, layout);
                let bits = 8 * ring.bytes as u32;
                let of_sum = [bits.min(128), bits.saturating_sub(128)];
                word_bits.extend(task.sums().flat_map(|_| of_sum).filter(|bits| *bits > 0));
                ValueFormat::Exact { ring, sums: task.sums().count() }
            }
        };
        Self { tag_bits, word_bits, values }
    }

    pub fn words(&self) -> usize {
        self.word_bits.len()
    }

    /// None, under an exact grant.
    pub fn noisy_measures(&self) -> &[NoisyMeasure] {
        match &self.values {
            ValueFormat::Noisy(measures) => measures,
            ValueFormat::Exact { .. } => &[],
        }
    }

    /// The bits of the rings in which one layer's totals are shared: that of each noisy measure, or
    /// that of the number of keys and then of each exact sum.
    pub fn column_bits(&self) -> Vec<u32> {
        match &self.values {
            ValueFormat::Noisy(all) => all.iter().map(|of| of.mechanism.total_bits()).collect(),
            ValueFormat::Exact { ring, sums } => {
                [vec![COUNT_BITS], vec![8 * ring.bytes as u32; *sums]].concat()
            }
        }
    }

    /// Writes a record's words, from its total for each sum. No value makes this fail.
    pub fn encode(&self, totals: &[I256], generator: &mut Generator, words: &mut [u128]) {
        words.fill(0);
        match &self.values {
            ValueFormat::Noisy(measures) => {
                let sums = measures.iter().filter_map(|of| Some((&of.mechanism, of.place?)));
                for ((mechanism, (word, shift)), total) in sums.zip(totals) {
                    words[word] |= u128::from(mechanism.encode(*total, generator)) << shift;
                }
            }
            ValueFormat::Exact { ring, .. } => {
                for (total, words) in totals.iter().zip(words[1..].chunks_mut(words_of(*ring))) {
                    let (high, low) = total.as_u256().into_words();
                    words.iter_mut().zip([low, high]).for_each(|(word, half)| *word = half);
                }
            }
        }
    }

    /// One word of the client's share of a key's `values`, if the server's share is `masks`.
    #[inline]
    pub fn masked(&self, word: usize, values: &[u128], masks: &[u128]) -> u128 {
        match self.values {
            ValueFormat::Exact { ring, .. } if word > 0 => {
                let is_high = (word - 1) % words_of(ring) == 1;
                let borrow = is_high & (values[word - 1] < masks[word - 1]);
                values[word].wrapping_sub(masks[word]).wrapping_sub(borrow.into())
            }
            _ => values[word] ^ masks[word],
        }
    }
}

/// The numbers in one spot's words of an exact sum.
pub(super) fn exact_values(ring: Wide, words: &[u128]) -> impl Iterator<Item = U256> {
    let number = |words: &[u128]| U256::from_words(words.get(1).copied().unwrap_or(0), words[0]);
    words[1..].chunks(words_of(ring)).map(number)
}

#[inline]
fn words_of(ring: Wide) -> usize {
    if ring.bytes > 16 { 2 } else { 1 }
}

/// Splits the task's epsilon evenly, and finds room for each value.
fn place_measures(
    task: &Task,
    noise: &NoiseTerms,
    layers: usize,
    word_bits: &mut Vec<u32>,
) -> Vec<NoisyMeasure> {
    let epsilon = task.epsilon.expect("a task with noise was authorized with epsilon");
    // Rounding must not make it more than was charged.
    let epsilon = epsilon.to_f64().next_down();
    let measures = task.wanted.measures();
    let each = |measure: &Measure<usize>| {
        let (bounds, terms) = (noise.bounds(*measure), task.terms_per_key(*measure, noise, layers));
        let parts =
            measures.len() as u64 * if Defence::NoiseForEachTerm.is_up() { terms } else { 1 };
        // In one group, a key adds one term for each of its days.
        let days = terms / task.terms_per_key(Measure::Keys, noise, layers);
        let mechanism = Mechanism::new(bounds.low, bounds.high, epsilon, parts, task.keys * days);
        let place = (*measure != Measure::Keys).then(|| {
            if word_bits[word_bits.len() - 1] + mechanism.value_bits() > 128 {
                word_bits.push(0);
            }
            let word = word_bits.len() - 1;
            word_bits[word] += mechanism.value_bits();
            (word, word_bits[word] - mechanism.value_bits())
        });
        NoisyMeasure { mechanism, place }
    };
    measures.iter().map(each).collect()
}
