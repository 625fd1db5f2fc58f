//! The field GF(2^128), modulo `x^128 + x^7 + x^2 + x + 1`. Bit `i` of a word is the
//! coefficient of `x^i`, so adding is XOR. Everything here takes constant time.

#[cfg(not(target_arch = "x86_64"))]
mod elsewhere;
#[cfg(target_arch = "x86_64")]
mod x86;

#[cfg(target_arch = "x86_64")]
pub(crate) use self::x86::Register;
#[cfg(not(target_arch = "x86_64"))]
pub(crate) use elsewhere::Register;

/// What `x^128` equals.
const OVERFLOW: u128 = 0x87;

/// The product with `x`.
#[inline(always)]
pub(crate) fn double(word: u128) -> u128 {
    word << 1 ^ ((word as i128 >> 127) as u128 & OVERFLOW)
}

/// Adds `factor · words[i]` to each `sums[i]`, with the widest instructions that it finds.
pub(crate) fn add_multiples(sums: &mut [u128], factor: u128, words: &[u128]) {
    assert_eq!(sums.len(), words.len(), "a word for each sum");
    #[cfg(target_arch = "x86_64")]
    if let Some(multiplier) = x86::Multiplier::available().next() {
        return multiplier.add_multiples(sums, factor, words);
    }
    sums.iter_mut().zip(words).for_each(|(sum, word)| *sum ^= mul(factor, *word));
}

/// One product, on any processor. For many, [`add_multiples`] is far faster.
pub(crate) fn mul(a: u128, b: u128) -> u128 {
    let halves = |word: u128| (word as u64, (word >> 64) as u64);
    let ((a0, a1), (b0, b1)) = (halves(a), halves(b));
    let (low, high) = (carry_less(a0, b0), carry_less(a1, b1));
    let middle = carry_less(a0 ^ a1, b0 ^ b1) ^ low ^ high;
    let (low, high) = (low ^ middle << 64, high ^ middle >> 64);
    let high = high ^ high >> 127 ^ high >> 126 ^ high >> 121;
    low ^ high ^ high << 1 ^ high << 2 ^ high << 7
}

/// A product of polynomials from products of integers. Those take every fifth bit, so that a
/// sum of at most 13 ones never carries as far as the next bit that counts.
fn carry_less(a: u64, b: u64) -> u128 {
    const FIFTHS: u128 = 0x21084210_84210842_10842108_42108421;
    let part = |word: u64, shift: usize| u128::from(word) & FIFTHS << shift;
    (0..5).fold(0, |product, shift| {
        let terms = (0..5).map(|own| part(a, own) * part(b, (5 + shift - own) % 5));
        product | terms.fold(0, |sum, term| sum ^ term) & FIFTHS << shift
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::crypto::random::Generator;

    fn words() -> Vec<u128> {
        let mut generator = Generator::from_seed([3; 32]);
        let random = (0..37).map(|_| u128::from_le_bytes(generator.array()));
        random
            .chain([0, 1, 2, 1 << 63, 1 << 64, 1 << 127, u128::MAX])
            .chain([u64::MAX.into()])
            .collect()
    }

    #[test]
    fn a_product_is_that_of_long_multiplication() {
        assert_eq!(double(1 << 127), 0b1000_0111);
        for a in words() {
            for b in words() {
                let long = (0..128).rfold(0, |sum, bit| double(sum) ^ (a * (b >> bit & 1)));
                assert_eq!(mul(a, b), long);
            }
        }
    }

    #[test]
    fn every_multiplier_agrees_with_the_portable_one() {
        let words = words();
        for factor in words.iter().copied() {
            let wanted: Vec<_> = words.iter().map(|word| word ^ mul(factor, *word)).collect();
            let mut sums = words.clone();
            add_multiples(&mut sums, factor, &words);
            assert_eq!(sums, wanted);
            #[cfg(target_arch = "x86_64")]
            for multiplier in x86::Multiplier::available() {
                let mut sums = words.clone();
                multiplier.add_multiples(&mut sums, factor, &words);
                assert_eq!(sums, wanted);
            }
        }
    }

    #[test]
    fn a_register_computes_as_a_word_does() {
        for pair in words().windows(2) {
            let [a, b] = [pair[0], pair[1]].map(Register::new);
            assert_eq!((a ^ b).word(), pair[0] ^ pair[1]);
            assert_eq!((a & b).word(), pair[0] & pair[1]);
            assert_eq!(a.swap_halves().word(), pair[0].rotate_left(64));
        }
    }
}
