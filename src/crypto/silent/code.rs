//! The expand-convolute code (Raghuraman, Rindal and Tanguy, 2023), systematic and of rate 1/2,
//! with seven taps and a memory of 24.
//!
//! It maps a sparse secret vector to one of half the length that looks random. The vector's
//! second half is run twice round a random convolution, and then each word of the first half
//! takes in seven words of that, one from each seventh. The map is linear, and fixed: every
//! choice comes from one public stream.

use crate::crypto::gf128::{Register, double};
use crate::crypto::ot::Cipher;

const TAPS: usize = 7;
/// A word of the convolution takes in a random subset of so many before it, and always the
/// one before those, so that what has entered the convolution does not die out.
const MEMORY: usize = 24;
const PASSES: usize = 2;
/// Words whose choices are drawn together.
const STEP: usize = 1024;

/// Where the code's coefficients lie.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Over {
    /// For transfers, whose choices must stay bits.
    Bits,
    /// For VOLE. Under a binary code nearly every mask would be a sum of the 124 noise values
    /// in the second half, and so lie in a subspace in which the server could test keys.
    Field,
}

/// Adds the image of `second` to `first`, and spoils `second`.
pub(super) fn compress(over: Over, first: &mut [u128], second: &mut [u128]) {
    assert!(first.len() == second.len() && first.len().is_multiple_of(4), "two halves");
    for pass in 0..PASSES {
        match over {
            Over::Bits => convolve(pass, second, |oldest| oldest),
            Over::Field => convolve(pass, second, |oldest| Register::new(double(oldest.word()))),
        }
    }
    expand(first, second);
}

/// Gives `each` every step of `length` words: where it starts, and for each four words in it
/// four times 32 bits of the stream `number`.
#[inline(always)]
fn for_each_step(number: usize, length: usize, mut each: impl FnMut(usize, &[[u32; 4]])) {
    let (cipher, mut choices) = (Cipher::new(*b"psi/v2/ex-conv\0\0"), [0; STEP / 4]);
    for start in (0..length).step_by(STEP) {
        let choices = &mut choices[..STEP.min(length - start) / 4];
        cipher.stream(((number as u64) << 32) | (start as u64 / 4), choices);
        choices.iter_mut().for_each(|word| *word = word.to_le());
        each(start, bytemuck::cast_slice(choices));
    }
}

/// The sums of all subsets of four words.
type Subsets = [Register; 16];

#[inline(always)]
fn subsets([a, b, c, d]: [Register; 4], sums: &mut Subsets) {
    let low = [Register::new(0), a, b, a ^ b];
    for (sums, high) in sums.as_chunks_mut::<4>().0.iter_mut().zip([low[0], c, d, c ^ d]) {
        *sums = [high, high ^ low[1], high ^ low[2], high ^ low[3]];
    }
}

/// One pass, in place. The words form a ring, so the first ones take in the last.
///
/// It goes four words at a time, and looks up what they take from each earlier four.
fn convolve(pass: usize, words: &mut [u128], scale: impl Fn(Register) -> Register) {
    const GROUPS: usize = MEMORY / 4;
    /// Tables are written one after another, and the last few moved to the front in time.
    const RUN: usize = 64;
    let zero = Register::new(0);
    let all_or_none = [zero, Register::new(u128::MAX)];
    let mut tables = [[zero; 16]; GROUPS + 1 + RUN];
    for (table, group) in tables[..=GROUPS].iter_mut().rev().zip(words.as_chunks().0.iter().rev()) {
        subsets(group.map(Register::new), table);
    }
    for_each_step(pass, words.len(), |start, choices| {
        let groups = words[start..].as_chunks_mut::<4>().0;
        for (groups, choices) in groups.chunks_mut(RUN).zip(choices.chunks(RUN)) {
            for (at, (group, choices)) in groups.iter_mut().zip(choices).enumerate() {
                let [before, earlier @ .., own] =
                    tables[at..].first_chunk_mut::<{ GROUPS + 2 }>().expect("room for a run");
                let oldest = [before[8], earlier[0][1], earlier[0][2], earlier[0][4]];
                let mut new = [zero; 4];
                for place in 0..4 {
                    let choice = u32::from_le(choices[place]) as usize;
                    let mut sum = Register::new(group[place]) ^ scale(oldest[place]);
                    // The farthest group's first words are out of reach, and lend their bits to
                    // those of this group.
                    sum = sum ^ earlier[0][choice & 15 >> place << place];
                    for back in (1..GROUPS).rev() {
                        sum = sum ^ earlier[GROUPS - back][choice >> (4 * back) & 15];
                    }
                    for earlier in 0..place {
                        sum = sum ^ (new[earlier] & all_or_none[choice >> earlier & 1]);
                    }
                    new[place] = sum;
                    group[place] = sum.word();
                }
                subsets(new, own);
            }
            tables.copy_within(RUN.., 0);
        }
    });
}

/// One tap at a time, so that the seventh that is read at random stays in the cache.
#[inline(never)]
fn expand(first: &mut [u128], second: &[u128]) {
    let length = first.len();
    for tap in 0..TAPS {
        let seventh = &second[tap * length / TAPS..(tap + 1) * length / TAPS];
        bring_into_cache(seventh);
        let chosen = |choice: u32| {
            let at = (u64::from(u32::from_le(choice)) * seventh.len() as u64) >> 32;
            Register::new(seventh[at as usize])
        };
        for_each_step(PASSES + tap, length, |start, choices| {
            for (group, choices) in first[start..].as_chunks_mut::<4>().0.iter_mut().zip(choices) {
                let taken = choices.map(chosen);
                for (word, taken) in group.iter_mut().zip(taken) {
                    *word = (Register::new(*word) ^ taken).word();
                }
            }
        });
    }
}

/// Reads a word of each cache line. In order that is far quicker than one miss at a time.
fn bring_into_cache(words: &[u128]) {
    let lines = words.iter().step_by(4);
    std::hint::black_box(lines.fold(Register::new(0), |sum, word| sum ^ Register::new(*word)));
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::crypto::hash::hash;

    const LENGTH: usize = 3968;

    fn choices(number: usize) -> Vec<usize> {
        let mut all = Vec::new();
        for_each_step(number, LENGTH, |_, choices| {
            all.extend(choices.as_flattened().iter().map(|choice| u32::from_le(*choice) as usize));
        });
        all
    }

    fn plainly(over: Over, first: &mut [u128], second: &mut [u128]) {
        for pass in 0..PASSES {
            for (at, choice) in choices(pass).into_iter().enumerate() {
                let before = |back: usize| second[(at + LENGTH - back) % LENGTH];
                let taken = (1..=MEMORY).filter(|back| {
                    let from = at + MEMORY - back;
                    let groups_back = (at + MEMORY) / 4 - from / 4;
                    choice >> (4 * (groups_back % 6) + from % 4) & 1 == 1
                });
                let oldest = before(MEMORY + 1);
                let oldest = if over == Over::Field { double(oldest) } else { oldest };
                second[at] ^= taken.fold(oldest, |sum, back| sum ^ before(back));
            }
        }
        for tap in 0..TAPS {
            let (start, end) = (tap * LENGTH / TAPS, (tap + 1) * LENGTH / TAPS);
            for (word, choice) in first.iter_mut().zip(choices(PASSES + tap)) {
                *word ^= second[start + ((choice * (end - start)) >> 32)];
            }
        }
    }

    #[test]
    fn the_tables_compute_the_plain_recurrence_and_the_code_is_pinned() {
        let mut pinned = Vec::new();
        for over in [Over::Bits, Over::Field] {
            let mut words = vec![0; 2 * LENGTH];
            Cipher::new([1; 16]).stream(0, &mut words);
            let mut wanted = words.clone();
            let (first, second) = words.split_at_mut(LENGTH);
            compress(over, first, second);
            let (first, second) = wanted.split_at_mut(LENGTH);
            plainly(over, first, second);
            assert!(words == wanted);
            pinned.extend(words.iter().flat_map(|word| word.to_le_bytes()));
        }
        assert_eq!(
            u128::from_be_bytes(hash("test", &[&pinned])),
            31813460279596630526027278514149839956
        );
    }

    /// A light row would be a mask that the noise mostly misses. The noise's weight is chosen
    /// for rows that cover 15% of the vector.
    #[test]
    fn every_row_of_the_code_is_heavy() {
        let mut weights = vec![0; LENGTH];
        for start in (0..LENGTH).step_by(128) {
            let (mut first, mut second) = (vec![0; LENGTH], vec![0; LENGTH]);
            (0..128).for_each(|bit| second[start + bit] = 1 << bit);
            compress(Over::Bits, &mut first, &mut second);
            weights.iter_mut().zip(first).for_each(|(weight, word)| *weight += word.count_ones());
        }
        let lightest = f64::from(*weights.iter().min().unwrap()) / (2 * LENGTH) as f64;
        assert!(lightest > 0.22, "{lightest}");
    }
}
