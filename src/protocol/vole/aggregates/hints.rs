//! A sheet of hints: for each of the server's records in a range, and each of its key's three bins,
//! the record's words under the masks of its spot there, under the pad.
//!
//! The client can take off one pad for each spot, and then sees the spot's masks, which are
//! uniform. All other hints are under pads that it cannot compute. So to any client every hint is
//! uniform, and so is the key-value store that holds them.

use std::ops::Range;

use super::format::HintFormat;
use super::pads::{AllPads, PadSecrets};
use super::placement::CHOICES;
use super::scatter::Records;
use super::sizing::Paging;
use crate::codec::{Reader, Writer};
use crate::crypto::defence::Defence;
use crate::crypto::okvs::{Decoder, Okvs, read_cells, write_cells};
use crate::crypto::ot::Cipher;
use crate::crypto::random::random;
use crate::error::Result;

/// The server's masks for the words of every spot of a slice. They are a stream, so that a report
/// of many spots takes no memory for them.
pub(super) struct Masks {
    cipher: Cipher,
    words: usize,
}

impl Masks {
    pub fn fresh(format: &HintFormat) -> Self {
        Self { cipher: Cipher::new(random()), words: format.words() }
    }

    /// Those of one spot after those of another.
    pub fn of(&self, spots: impl ExactSizeIterator<Item = usize>) -> Vec<u128> {
        let mut masks = Vec::with_capacity(spots.len() * self.words);
        for spot in spots {
            let first = if Defence::FreshMasks.is_up() { spot * self.words } else { 0 };
            masks.extend((first..first + self.words).map(|counter| counter as u128));
        }
        self.cipher.encrypt(&mut masks);
        masks
    }

    pub fn of_bins(&self, bins: Range<usize>, spots: usize) -> Vec<u128> {
        self.of(bins.start * spots..bins.end * spots)
    }
}

/// The store of a sheet, and the cipher of its pads.
fn from_seed(seed: [u8; 16], paging: Paging) -> (Okvs, Cipher) {
    (Okvs::new(paging.hints(), seed), Cipher::new((!u128::from_le_bytes(seed)).to_le_bytes()))
}

pub(super) fn write_sheet(
    (records, window): (&Records, usize),
    pads: &AllPads,
    masks: &Masks,
    format: &HintFormat,
    paging: Paging,
    reply: &mut Writer,
) -> Result<()> {
    let (words, (spots, secrets)) = (format.words(), pads.secrets(records, window));
    assert_eq!(spots.len(), paging.hints(), "the page has been filled");
    let attempt = || {
        let seed = random();
        let (store, cipher) = from_seed(seed, paging);
        store.encoder(&store.footprints(&secrets.labels)).map(|encoder| (seed, cipher, encoder))
    };
    // With a second try, a query of many pages fails no more often than one of few.
    let (seed, cipher, encoder) = attempt().or_else(|_| attempt())?;
    reply.raw(&seed);
    let masks = masks.of(spots.into_iter());
    for (word, bits) in format.word_bits.iter().enumerate() {
        let mut hints = secrets.pads(&cipher, word);
        for (number, (hint, masks)) in hints.iter_mut().zip(masks.chunks(words)).enumerate() {
            *hint ^= format.masked(word, &records.words[number / CHOICES * words..], masks);
        }
        write_cells(&encoder.encode(&hints), *bits, reply);
    }
    Ok(())
}

/// Opens some hints, and puts each among the `shares` of its spot.
pub(super) fn read_sheet(
    (spots, secrets): (&[usize], &PadSecrets),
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
        for ((spot, footprint), pad) in
            spots.iter().zip(&footprints).zip(secrets.pads(&cipher, word))
        {
            shares[spot * format.words() + word] = decoder.get(footprint) ^ pad;
        }
    }
    Ok(())
}
