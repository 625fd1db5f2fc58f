//! Base transfers: Masny and Rindal's endemic OT (2019) on GLS-254, which resists a
//! malicious party on either side. The two messages do not depend on each other.
//!
//! The chooser sends two points `r0, r1`, and knows the logarithm of `r_c + H(r_(1-c))`
//! for its choice `c` alone. The offerer sends `a·G`, and each key is a hash of `a` times
//! such a sum. Every hash takes the transfer's number, so that one `a` may serve them all
//! (McQuoid, Rosulek and Roy, 2021).

use crrl::gls254::{Point, Scalar};
use zeroize::Zeroizing;

use crate::codec::{Reader, Writer};
use crate::crypto::hash::hash;
use crate::crypto::random::Generator;
use crate::error::Result;

pub(super) type Key = [u8; 16];

pub(super) struct Offerer {
    secret: Zeroizing<[u8; 64]>,
    public: [u8; 32],
}

pub(super) struct Chooser {
    secrets: Zeroizing<Vec<[u8; 64]>>,
    pairs: Vec<[[u8; 32]; 2]>,
}

fn read_point(reader: &mut Reader) -> Result<(Point, [u8; 32])> {
    let bytes = reader.array()?;
    let point = Point::decode(&bytes).filter(|point| point.isneutral() == 0);
    Ok((point.ok_or_else(|| reader.invalid("not a valid point"))?, bytes))
}

fn offset(number: usize, side: u8, other: &[u8; 32]) -> Point {
    let input: [u8; 32] =
        hash("psi/v1/ot-offset", &[&(number as u32).to_le_bytes(), &[side], other]);
    Point::hash_to_curve("blake2b", &input)
}

fn key(number: usize, public: &[u8; 32], pair: &[[u8; 32]; 2], shared: Point) -> Key {
    hash(
        "psi/v1/ot-key",
        &[&(number as u32).to_le_bytes(), public, pair.as_flattened(), &shared.encode()],
    )
}

impl Offerer {
    pub fn start(message: &mut Writer) -> Self {
        let secret = Zeroizing::new(Generator::fresh().array());
        let public = Point::mulgen(&Scalar::decode_reduce(&*secret)).encode();
        message.raw(&public);
        Self { secret, public }
    }

    /// Both keys of each transfer.
    pub fn finish(self, message: &mut Reader, count: usize) -> Result<Zeroizing<Vec<[Key; 2]>>> {
        let secret = Scalar::decode_reduce(&*self.secret);
        let keys = (0..count).map(|number| {
            let points = [read_point(message)?, read_point(message)?];
            let pair = points.map(|(_, bytes)| bytes);
            Ok([0, 1].map(|side| {
                let sum = points[side].0 + offset(number, side as u8, &pair[1 - side]);
                key(number, &self.public, &pair, sum * secret)
            }))
        });
        keys.collect::<Result<_>>().map(Zeroizing::new)
    }
}

impl Chooser {
    pub fn start(choices: impl Iterator<Item = bool>, message: &mut Writer) -> Self {
        let mut generator = Generator::fresh();
        let mut chooser = Self { secrets: Zeroizing::default(), pairs: Vec::new() };
        for (number, choice) in choices.enumerate() {
            let secret = generator.array();
            let other = Point::mulgen(&Scalar::decode_reduce(&generator.array::<64>())).encode();
            let own = (Point::mulgen(&Scalar::decode_reduce(&secret))
                - offset(number, choice.into(), &other))
            .encode();
            // Swapped without a branch on the choice.
            let swap: [u8; 32] =
                std::array::from_fn(|i| (own[i] ^ other[i]) & u8::from(choice).wrapping_neg());
            let pair = [own, other].map(|point| std::array::from_fn(|i| point[i] ^ swap[i]));
            message.raw(pair.as_flattened());
            chooser.secrets.push(secret);
            chooser.pairs.push(pair);
        }
        chooser
    }

    /// The chosen key of each transfer.
    pub fn finish(self, message: &mut Reader) -> Result<Zeroizing<Vec<Key>>> {
        let (point, public) = read_point(message)?;
        let transfers = self.secrets.iter().zip(&self.pairs).enumerate();
        let keys = transfers.map(|(number, (secret, pair))| {
            key(number, &public, pair, point * Scalar::decode_reduce(secret))
        });
        Ok(Zeroizing::new(keys.collect()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_chooser_gets_the_chosen_key_and_not_the_other() {
        let (choices, mut offer, mut choice) =
            ([false, true, true, false], Writer::new(), Writer::new());
        let (offerer, chooser) =
            (Offerer::start(&mut offer), Chooser::start(choices.into_iter(), &mut choice));
        let both = offerer.finish(&mut Reader::message(&choice.0), 4).unwrap();
        let chosen = chooser.finish(&mut Reader::message(&offer.0)).unwrap();
        for ((both, chosen), choice) in both.iter().zip(chosen.iter()).zip(choices) {
            assert_eq!(both.map(|key| key == *chosen), [!choice, choice]);
        }
    }

    #[test]
    fn the_identity_is_refused() {
        let chooser = Chooser::start([true].into_iter(), &mut Writer::new());
        assert!(chooser.finish(&mut Reader::message(&[0; 32])).is_err());
    }
}
