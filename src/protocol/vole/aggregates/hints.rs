//! A page of hints: for each of the server's keys in a range, and each of that key's three bins,
//! the key's words under the bin's masks, under the pad.
//!
//! The client can take off one pad for each bin, and then sees the bin's masks, which are uniform.
//! All other hints are under pads that it cannot compute. So to any client every hint is uniform,
//! and so is the key-value store that holds them.

use super::format::HintFormat;
use super::pads::{AllPads, PadSecrets};
use super::placement::{CHOICES, PlacedKey};
use super::scatter::SaltedKeys;
use super::sizing::Paging;
use crate::codec::{Reader, Writer};
use crate::crypto::okvs::{Decoder, Okvs, read_cells, write_cells};
use crate::crypto::ot::Cipher;
use crate::crypto::random::random;
use crate::error::Result;

/// The store of a page, and the cipher of its pads.
fn from_seed(seed: [u8; 16], paging: Paging) -> (Okvs, Cipher) {
    (Okvs::new(paging.hints(), seed), Cipher::new((!u128::from_le_bytes(seed)).to_le_bytes()))
}

/// `masks` has the words of one bin after those of another.
pub(super) fn write_page(
    keys: &SaltedKeys,
    pads: &AllPads,
    masks: &[u128],
    format: &HintFormat,
    paging: Paging,
    reply: &mut Writer,
) -> Result<()> {
    let (words, (bins, secrets)) = (format.words(), pads.secrets(&keys.items));
    assert_eq!(bins.len(), paging.hints(), "the page has been filled");
    let attempt = || {
        let seed = random();
        let (store, cipher) = from_seed(seed, paging);
        store.encoder(&store.footprints(&secrets.labels)).map(|encoder| (seed, cipher, encoder))
    };
    // With a second try, a query of many pages fails no more often than one of few.
    let (seed, cipher, encoder) = attempt().or_else(|_| attempt())?;
    reply.raw(&seed);
    for (word, bits) in format.word_bits.iter().enumerate() {
        let mut hints = secrets.pads(&cipher, word);
        for (number, (hint, bin)) in hints.iter_mut().zip(&bins).enumerate() {
            let values = &keys.words[number / CHOICES * words..];
            *hint ^= format.masked(word, values, &masks[bin * words..]);
        }
        write_cells(&encoder.encode(&hints), *bits, reply);
    }
    Ok(())
}

/// Opens the hints of `keys`, and puts each among the `shares` of its bin.
pub(super) fn read_page(
    keys: &[PlacedKey],
    secrets: &PadSecrets,
    shares: &mut [u128],
    format: &HintFormat,
    paging: Paging,
    reply: &mut Reader,
) -> Result<()> {
    let (store, cipher) = from_seed(reply.array()?, paging);
    let footprints = store.footprints(&secrets.labels);
    for (word, bits) in format.word_bits.iter().enumerate() {
        let cells = read_cells(store.cells(), *bits, reply)?;
        let decoder = Decoder::new(&cells);
        for ((key, footprint), pad) in keys.iter().zip(&footprints).zip(secrets.pads(&cipher, word))
        {
            shares[key.bin as usize * format.words() + word] = decoder.get(footprint) ^ pad;
        }
    }
    Ok(())
}
