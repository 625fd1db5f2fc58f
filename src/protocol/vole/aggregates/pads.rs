//! The pads that cover the hints. The server can compute that of any record in any of its key's
//! bins. The client can compute at most one for each spot, and those of a key in at most one bin.
//!
//! A pad is the hash of two secrets, or under a window of three. Each is a word that the client
//! holds, plus `Δ` times something that is zero only if the client has committed itself:
//!
//! - the *bin's* secret is `c[bin] + Δ·(the item that the client put in the bin − item)`;
//! - the *item's* secret is `Decode(c′, item) + Δ·(Decode(choices, item) − which bin this is)`;
//! - the *day's* secret is `c[spot] + Δ·(the day that the client put in the spot − day)`.
//!
//! They are hashed apart. In their sum, a client could cancel one difference with another.

use super::placement::{BinHash, CHOICES, Placement};
use super::scatter::{Cell, Records, Salt, prefix};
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
    binning: Binning,
    hash: BinHash,
    /// For each of [`Binning::positions`].
    vole: Vec<u128>,
    by_cell: Vec<u128>,
}

/// The client's side, for one slice.
pub(super) struct OwnPads {
    binning: Binning,
    hash: BinHash,
    vole: Vec<u128>,
    by_cell: Vec<u128>,
}

/// A hint that the client opens.
#[derive(Clone, Copy)]
pub(super) struct OwnHint {
    /// Its record's label, plus which of the key's bins it is for.
    pub label: u128,
    pub of_item: u128,
    pub bin: u32,
    pub cell: Cell,
}

/// What makes the pads of some hints.
pub(super) struct PadSecrets {
    /// What each hint is filed under: its record's label, plus which of the key's bins it is for.
    pub labels: Vec<u128>,
    pub of_bins: Vec<u128>,
    pub of_items: Vec<u128>,
    /// None without a window.
    pub of_days: Vec<u128>,
}

/// Two transfers for each cell, as one word whose choice is the cell's two bits.
fn paired(transfers: &[u128]) -> Vec<u128> {
    transfers.as_chunks().0.iter().map(|[low, high]| low ^ double(*high)).collect()
}

/// A day as an input of the VOLE.
pub(super) fn day_word(day: i64) -> u128 {
    (day as u64).into()
}

impl AllPads {
    /// Takes the client's [`Placement`], of which it learns only the seed.
    pub async fn agree(gates: &mut ServerGates, binning: Binning) -> Result<Self> {
        let ServerGates { conversation, silent, .. } = gates;
        let (mut vole, mut transfers) = conversation.write_section(|reply| {
            let mut silent = silent.borrow_mut();
            let vole = silent.vole(binning.positions(), reply);
            (vole, silent.transfers(2 * binning.choice_cells(), reply).to_vec())
        });
        conversation.hand_over().await;
        let delta = zeroize::Zeroizing::new(silent.borrow().delta());
        let reading = conversation.read_section(|message| {
            add_multiples(&mut vole, *delta, &read_words(binning.positions(), message)?);
            follow(&mut transfers, *delta, message)?;
            message.array()
        });
        let hash = BinHash::new(reading.await?, binning);
        Ok(Self { delta, binning, hash, vole, by_cell: paired(&transfers) })
    }

    /// For each record in turn its three hints in a window: their spots, and their secrets.
    pub fn secrets(&self, records: &Records, window: usize) -> (Vec<usize>, PadSecrets) {
        let (Records { labels, items, cells, .. }, binning) = (records, self.binning);
        let bins = self.hash.bins_of(items).into_flattened();
        let hints = || bins.iter().enumerate().map(|(hint, bin)| (hint / CHOICES, *bin));
        let of_items_times_delta = self.times_delta(items);
        let of_bins = hints().map(|(at, bin)| self.vole[bin] ^ of_items_times_delta[at]).collect();

        let (decoder, by_choice) =
            (Decoder::new(&self.by_cell), [0, *self.delta, double(*self.delta)]);
        let footprints = self.hash.choices.footprints(items);
        let decoded: Vec<u128> =
            footprints.iter().map(|footprint| decoder.get(footprint)).collect();
        let of_items =
            decoded.iter().flat_map(|word| by_choice.map(|offset| word ^ offset)).collect();

        let mut of_days = Vec::new();
        if binning.has_window {
            let days =
                self.times_delta(&Vec::from_iter(cells.iter().map(|cell| day_word(cell.day))));
            let position = |at: usize, bin| binning.day_position(bin, window, cells[at].day);
            of_days.extend(hints().map(|(at, bin)| self.vole[position(at, bin)] ^ days[at]));
        }
        let labels = labels.iter().flat_map(|label| [*label, label ^ 1, label ^ 2]).collect();
        let spots = hints().map(|(at, bin)| binning.spot(bin, window, cells[at])).collect();
        (spots, PadSecrets { labels, of_bins, of_items, of_days })
    }

    fn times_delta(&self, words: &[u128]) -> Vec<u128> {
        let mut products = vec![0; words.len()];
        add_multiples(&mut products, *self.delta, words);
        products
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
            let mut silent = silent.borrow_mut();
            let vole = silent.vole(binning.positions(), reply)?;
            Ok((vole, silent.transfers(2 * binning.choice_cells(), reply)?.to_vec()))
        });
        let (vole, transfers) = drawing.await?;
        let mut inputs = placement.items.clone();
        inputs.resize(binning.positions(), 0);
        for (at, first_day) in placement.first_days.iter().enumerate() {
            for day in *first_day..first_day + binning.days as i64 {
                let (bin, window) = (at / binning.windows, at % binning.windows);
                inputs[binning.day_position(bin, window, day)] = day_word(day);
            }
        }
        conversation.write_section(|message| {
            for (input, mask) in inputs.iter().zip(vole.a) {
                message.raw(&(input ^ mask).to_le_bytes());
            }
            let bits =
                placement.choice_cells.iter().flat_map(|cell| [cell & 1 != 0, cell & 2 != 0]);
            choose(&transfers, bits, message);
            message.raw(&placement.seed);
        });
        let hash = BinHash::new(placement.seed, binning);
        Ok(Self { binning, hash, vole: vole.c, by_cell: paired(&transfers) })
    }

    /// One for each spot of one window of every key, in the order of their pages.
    pub fn hints(&self, placement: &Placement, window: usize, salt: Salt) -> Vec<OwnHint> {
        let (Binning { layers, days, windows, .. }, keys) = (self.binning, &placement.keys);
        let items: Vec<_> = keys.iter().map(|key| key.item).collect();
        let (decoder, footprints) =
            (Decoder::new(&self.by_cell), self.hash.choices.footprints(&items));
        let of_items: Vec<u128> =
            footprints.iter().map(|footprint| decoder.get(footprint)).collect();
        let first_day = |bin: u32| {
            placement.first_days.get(bin as usize * windows + window).map_or(0, |day| *day)
        };
        let mut hints = Vec::with_capacity(keys.len() * layers * days);
        for number in 0..layers * days {
            let (layer, later) = ((number / days) as u16, (number % days) as i64);
            let cells = keys.iter().map(|key| Cell { layer, day: first_day(key.bin) + later });
            let cells = Vec::from_iter(cells);
            hints.extend(salt.labels(&items, &cells).into_iter().enumerate().map(|(at, label)| {
                let label = label ^ u128::from(keys[at].choice);
                OwnHint { label, of_item: of_items[at], bin: keys[at].bin, cell: cells[at] }
            }));
        }
        hints.sort_unstable_by_key(|hint| prefix(hint.label));
        hints
    }

    /// For some hints of a window: their spots, and their secrets.
    pub fn secrets(&self, hints: &[OwnHint], window: usize) -> (Vec<usize>, PadSecrets) {
        let binning = self.binning;
        let of_day = |hint: &OwnHint| {
            self.vole[binning.day_position(hint.bin as usize, window, hint.cell.day)]
        };
        let secrets = PadSecrets {
            labels: hints.iter().map(|hint| hint.label).collect(),
            of_bins: hints.iter().map(|hint| self.vole[hint.bin as usize]).collect(),
            of_items: hints.iter().map(|hint| hint.of_item).collect(),
            of_days: hints.iter().filter(|_| binning.has_window).map(of_day).collect(),
        };
        let spots = hints.iter().map(|hint| binning.spot(hint.bin as usize, window, hint.cell));
        (spots.collect(), secrets)
    }
}

impl PadSecrets {
    /// One word of each hint's pad. No two hashes under one `cipher` share a tweak.
    pub fn pads(&self, cipher: &Cipher, word: usize) -> Vec<u128> {
        let mut secrets = [&self.of_bins, &self.of_items, &self.of_days].map(Vec::clone);
        let [of_bins, of_items, of_days] = &mut secrets;
        if !Defence::SecretsApart.is_up() {
            of_bins
                .iter_mut()
                .zip(&mut *of_items)
                .for_each(|(one, other)| *one ^= std::mem::take(other));
        }
        if !Defence::OneBinAKey.is_up() {
            of_items.fill(0);
        }
        if !Defence::OneDayASpot.is_up() {
            of_days.fill(0);
        }
        let tweak = if Defence::PadForEachWord.is_up() { (word as u128) << 4 } else { 0 };
        for (which, words) in (0..).zip(&mut secrets) {
            cipher.hash(words, |hint| self.labels[hint] ^ tweak ^ which << 2);
        }
        let [mut pads, of_items, of_days] = secrets;
        for other in [of_items, of_days] {
            pads.iter_mut().zip(other).for_each(|(pad, other)| *pad ^= other);
        }
        pads
    }
}

fn read_words(count: usize, from: &mut Reader) -> Result<Vec<u128>> {
    Ok(from.take(16 * count)?.as_chunks().0.iter().copied().map(u128::from_le_bytes).collect())
}
