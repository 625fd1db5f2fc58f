//! The pads that cover the hints. The server can compute that of any item in any of its bins. The
//! client can compute at most one for each bin, and at most one for each item.
//!
//! A pad is the hash of two secrets. Each is a word that the client holds, plus `Δ` times
//! something that is zero only if the client has committed itself:
//!
//! - the *bin's* secret is `c[bin] + Δ·(the item that the client put in the bin − item)`;
//! - the *item's* secret is `Decode(c′, item) + Δ·(Decode(choices, item) − which bin this is)`.
//!
//! The two are hashed apart. In their sum, a client could cancel one difference with the other.

use super::placement::{BinHash, CHOICES, PlacedKey, Placement};
use super::sizing::Binning;
use crate::codec::Reader;
use crate::crypto::defence::Defence;
use crate::crypto::gf128::{add_multiples, double};
use crate::crypto::mpc::{ClientGates, ServerGates};
use crate::crypto::okvs::Decoder;
use crate::crypto::ot::Cipher;
use crate::crypto::silent::{choose, follow};
use crate::error::Result;

/// The server's side, for one slice.
pub(super) struct AllPads {
    delta: zeroize::Zeroizing<u128>,
    hash: BinHash,
    by_bin: Vec<u128>,
    by_cell: Vec<u128>,
}

/// The client's side, for one slice.
pub(super) struct OwnPads {
    hash: BinHash,
    by_bin: Vec<u128>,
    by_cell: Vec<u128>,
}

/// What makes the pads of some hints.
pub(super) struct PadSecrets {
    /// What each hint is filed under: its item, plus which of the item's bins it is for.
    pub labels: Vec<u128>,
    pub of_bins: Vec<u128>,
    pub of_items: Vec<u128>,
}

/// Two transfers for each cell, as one word whose choice is the cell's two bits.
fn paired(transfers: &[u128]) -> Vec<u128> {
    transfers.as_chunks().0.iter().map(|[low, high]| low ^ double(*high)).collect()
}

impl AllPads {
    /// Takes the client's [`Placement`], of which it learns only the seed.
    pub async fn agree(gates: &mut ServerGates, binning: Binning) -> Result<Self> {
        let ServerGates { conversation, silent, .. } = gates;
        let (mut by_bin, mut transfers) = conversation.write_section(|reply| {
            let by_bin = silent.vole(binning.bins, reply);
            (by_bin, silent.transfers(2 * binning.choice_cells(), reply).to_vec())
        });
        conversation.hand_over().await;
        let delta = zeroize::Zeroizing::new(silent.delta());
        let reading = conversation.read_section(|message| {
            add_multiples(&mut by_bin, *delta, &read_words(binning.bins, message)?);
            follow(&mut transfers, *delta, message)?;
            message.array()
        });
        let hash = BinHash::new(reading.await?, binning);
        Ok(Self { delta, hash, by_bin, by_cell: paired(&transfers) })
    }

    /// For each item in turn its three hints: their bins, and their secrets.
    pub fn secrets(&self, items: &[u128]) -> (Vec<usize>, PadSecrets) {
        let bins = self.hash.bins_of(items).into_flattened();
        let mut times_delta = vec![0; items.len()];
        add_multiples(&mut times_delta, *self.delta, items);
        let of_bins = bins
            .iter()
            .enumerate()
            .map(|(hint, bin)| self.by_bin[*bin] ^ times_delta[hint / CHOICES]);
        let of_bins = of_bins.collect();

        let (decoder, by_choice) =
            (Decoder::new(&self.by_cell), [0, *self.delta, double(*self.delta)]);
        let footprints = self.hash.choices.footprints(items);
        let decoded: Vec<u128> =
            footprints.iter().map(|footprint| decoder.get(footprint)).collect();
        let of_items =
            decoded.iter().flat_map(|word| by_choice.map(|offset| word ^ offset)).collect();
        let labels = items.iter().flat_map(|item| [*item, item ^ 1, item ^ 2]).collect();
        (bins, PadSecrets { labels, of_bins, of_items })
    }
}

impl OwnPads {
    pub async fn agree(
        gates: &mut ClientGates,
        binning: Binning,
        placement: &Placement,
    ) -> Result<Self> {
        let ClientGates { conversation, silent, .. } = gates;
        let drawing = conversation.read_section(|reply| {
            let vole = silent.vole(binning.bins, reply)?;
            Ok((vole, silent.transfers(2 * binning.choice_cells(), reply)?.to_vec()))
        });
        let (vole, transfers) = drawing.await?;
        conversation.write_section(|message| {
            for (item, mask) in placement.items.iter().zip(vole.a) {
                message.raw(&(item ^ mask).to_le_bytes());
            }
            let bits =
                placement.choice_cells.iter().flat_map(|cell| [cell & 1 != 0, cell & 2 != 0]);
            choose(&transfers, bits, message);
            message.raw(&placement.seed);
        });
        let hash = BinHash::new(placement.seed, binning);
        Ok(Self { hash, by_bin: vole.c, by_cell: paired(&transfers) })
    }

    /// For the one hint of each key.
    pub fn secrets(&self, keys: &[PlacedKey]) -> PadSecrets {
        let items: Vec<_> = keys.iter().map(|key| key.item).collect();
        let (decoder, footprints) =
            (Decoder::new(&self.by_cell), self.hash.choices.footprints(&items));
        PadSecrets {
            labels: keys.iter().map(|key| key.item ^ u128::from(key.choice)).collect(),
            of_bins: keys.iter().map(|key| self.by_bin[key.bin as usize]).collect(),
            of_items: footprints.iter().map(|footprint| decoder.get(footprint)).collect(),
        }
    }
}

impl PadSecrets {
    /// One word of each hint's pad. No two hashes under one `cipher` share a tweak.
    pub fn pads(&self, cipher: &Cipher, word: usize) -> Vec<u128> {
        let (mut pads, mut others) = (self.of_bins.clone(), self.of_items.clone());
        if !Defence::SecretsApart.is_up() {
            pads.iter_mut().zip(&mut others).for_each(|(pad, other)| *pad ^= std::mem::take(other));
        }
        if !Defence::OneBinAKey.is_up() {
            others.fill(0);
        }
        let tweak = if Defence::PadForEachWord.is_up() { (word as u128) << 3 } else { 0 };
        cipher.hash(&mut pads, |hint| self.labels[hint] ^ tweak);
        cipher.hash(&mut others, |hint| self.labels[hint] ^ tweak ^ 4);
        pads.iter_mut().zip(others).for_each(|(pad, other)| *pad ^= other);
        pads
    }
}

fn read_words(count: usize, from: &mut Reader) -> Result<Vec<u128>> {
    Ok(from.take(16 * count)?.as_chunks().0.iter().copied().map(u128::from_le_bytes).collect())
}
