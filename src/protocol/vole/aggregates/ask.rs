//! The client's role. What it sends has the same size whatever it has decrypted, and whichever
//! groups and dates its keys have. Nothing that it decrypts can make it fail.

use std::ops::Range;
use std::rc::Rc;
use std::sync::Arc;

use ethnum::I256;

use super::cost;
use super::format::HintFormat;
use super::hints::read_sheet;
use super::lanes::SecondLane;
use super::outline::ClientOutline;
use super::pads::OwnPads;
use super::placement::Placement;
use super::scatter::{Cell, Salt, Scatter, Scattered, prefix};
use super::sizing::{Binning, Paging};
use super::totals::{AnyTotals, BinShares};
use crate::codec::{Reader, Writer};
use crate::crypto::defence::Defence;
use crate::crypto::mpc::{ClientGates, Conversation, Role, Session};
use crate::crypto::silent::SilentClientSetup;
use crate::error::Result;
use crate::protocol::parts::role::{ClientSide, Finish, Grouped};
use crate::protocol::parts::turns::converse;
use crate::query::Seats;

/// No index has more keys, or more cells for each on average.
const MOST_SERVER_KEYS: u64 = 1 << 40;
const MOST_CELLS_PER_KEY: u64 = 1 << 16;
/// The client's keys are read so many at a time.
const STEP: usize = 1 << 14;

/// The client, once the server has greeted it.
pub(super) struct Greeted {
    pub gates: ClientGates,
    pub format: HintFormat,
    pub binning: Binning,
    pub paging: Paging,
    pub salt: Salt,
    /// With each key's position if there are seats, or else with its weight if there is one.
    pub keys: Scattered,
    seats: Option<Arc<Seats>>,
    is_weighted: bool,
    pub outline: ClientOutline,
}

/// For totals that are neither grouped nor noisy.
pub(in crate::protocol::vole) fn ask_totals(client: ClientSide) -> Result<Finish<Vec<I256>>> {
    let finish = ask(client)?;
    Ok(Box::new(|| Ok(finish()?.groups.remove(0).totals.expect("only a group is withheld"))))
}

pub(in crate::protocol::vole) fn ask(mut client: ClientSide) -> Result<Finish<Grouped>> {
    let mut greeted = Greeted::new(&mut client)?;
    let (conversation, totals) = (greeted.gates.conversation.clone(), greeted.no_totals(&client));
    let session = Session::new(&conversation.clone(), async move {
        let totals = greeted.add_slices(totals).await?;
        let (opened, margins) = totals.take(greeted.outline.min_count, &conversation).await?;
        // The server picks the salt, and so must not see whether that has lost a key.
        let (is_whole, outline) = (greeted.keys.require_whole(), greeted.outline);
        Ok(Box::new(|| is_whole.and_then(|()| outline.answer(opened, margins))) as Finish<Grouped>)
    });
    converse(&mut client, session)
}

impl Greeted {
    pub fn new(client: &mut ClientSide) -> Result<Self> {
        Self::with_outline(client, None)
    }

    /// A part has its outline from the query's start, and otherwise that begins the greeting.
    pub fn with_outline(client: &mut ClientSide, outline: Option<&[u8]>) -> Result<Self> {
        let (conversation, mut message) = (Conversation::default(), Writer::new());
        let setup = SilentClientSetup::start(&mut message);
        let greeting = client.link.exchange(&message.0, |reply| {
            Ok([outline.unwrap_or_default(), reply.rest()].concat())
        })?;
        let (task, layout, noise) =
            (client.task, &client.index.layout, client.terms.noise.as_ref());
        let reply = &mut Reader::message(&greeting);
        let outline = ClientOutline::read(task, &client.terms, layout, reply)?;
        let (salt, hash_key) = (reply.array()?, u128::from_le_bytes(reply.array()?));
        let (server_keys, cells_per_key) = (reply.u64()?, u64::from(reply.u32()?));
        let padding = noise.filter(|_| Defence::Padding.is_up() && Defence::CellsPerKey.is_up());
        let is_in_range = match padding {
            Some(noise) => {
                let (layers, days) = task.cells_per_key(noise, outline.layers);
                (server_keys, cells_per_key)
                    == (task.part.capacity(noise.capacity), (layers * days) as u64)
            }
            None => {
                server_keys <= MOST_SERVER_KEYS && (1..=MOST_CELLS_PER_KEY).contains(&cells_per_key)
            }
        };
        reply.require(is_in_range, "a size is out of range")?;
        let format = HintFormat::new(task, noise, layout, outline.layers);
        let binning = Binning::new(task, outline.layers);
        let transfers = cost::transfers(binning, &format);
        let silent =
            conversation.write_section(|message| setup.finish(transfers, reply, message))?;
        reply.finish()?;
        Ok(Self {
            gates: ClientGates { conversation, silent: Rc::new(silent.into()), hash_key },
            paging: Paging::new(server_keys, cells_per_key, binning, &format),
            salt: binning.salt(salt),
            keys: scatter(client, Salt { splits_keys: false, ..binning.salt(salt) })?,
            seats: client.seats.clone(),
            is_weighted: task.weight_bits > 0,
            format,
            binning,
            outline,
        })
    }

    /// Those with which each lane starts.
    pub fn no_totals(&self, client: &ClientSide) -> [AnyTotals; 2] {
        let (asked, conversation) = ((client.task, &client.index.layout), &self.gates.conversation);
        [(); 2]
            .map(|()| AnyTotals::new(Role::Client, asked, &self.format, self.binning, conversation))
    }

    pub async fn add_slices(&mut self, [mut totals, second]: [AnyTotals; 2]) -> Result<AnyTotals> {
        let mut second = SecondLane { gates: self.gates.second(), totals: second };
        let (conversation, rounds) = (self.gates.conversation.clone(), self.binning.rounds());
        let bin_words = self.binning.spots() * self.format.words();
        let Binning { slices, windows, seats, .. } = self.binning;
        for slice in 0..slices.count() {
            // With random keys up to its capacity, so that every slice takes as long.
            let mut keys = self.keys.take(slices, slice)?;
            let own_keys = keys.fill(slices.capacity(), 0);
            let place = || Placement::new(&keys.items, self.binning);
            let mut placement = place().or_else(|_| place())?;
            let seated = self.seat(&keys.words, own_keys, &mut placement);
            let words = self.open_hints(slice, &placement).await?;
            let shares_of = |bins: Range<usize>| {
                let each = |count: usize| bins.start * count..bins.end * count;
                BinShares {
                    words: words[each(bin_words)].into(),
                    is_unused: seated.is_unused[each(windows)].into(),
                    groups: seated.groups[each(seats)].into(),
                    weights: seated.weights.get(each(seats)).unwrap_or_default().into(),
                }
            };
            second.add((&mut self.gates, &mut totals), &conversation, &rounds, shares_of).await?;
        }
        second.merge_into(&mut totals);
        Ok(totals)
    }

    /// What the client puts in for each bin besides its words, and in `placement` its first days.
    fn seat(&self, words: &[u128], own_keys: usize, placement: &mut Placement) -> BinShares {
        let Binning { bins, windows, seats, own_groups, has_window, .. } = self.binning;
        let no_group = if self.binning.has_spare_group() { own_groups as u32 } else { 0 };
        let mut seated = BinShares {
            words: Vec::new(),
            is_unused: vec![true; bins * windows],
            groups: vec![no_group; bins * seats],
            weights: vec![I256::ZERO; if self.is_weighted { bins * seats } else { 0 }],
        };
        placement.first_days = vec![0; if has_window { bins * windows } else { 0 }];
        for (at, key) in placement.keys[..own_keys].iter().enumerate() {
            let bin = key.bin as usize;
            let Some(all) = &self.seats else {
                seated.is_unused[bin] = false;
                if let Some([low, high]) = words.as_chunks().0.get(at) {
                    seated.weights[bin] = I256::from_words(*high as i128, *low as i128);
                }
                continue;
            };
            for (number, seat) in all.of(words[at] as usize).iter().enumerate() {
                let (window, place) = (bin * windows + number % windows, bin * seats + number);
                (seated.is_unused[window], seated.groups[place]) = (false, seat.group);
                if has_window {
                    placement.first_days[window] = seat.first_day;
                }
                if self.is_weighted {
                    seated.weights[place] = seat.copies.into();
                }
            }
        }
        seated
    }

    /// The client's words for every spot of a slice.
    pub async fn open_hints(&mut self, slice: usize, placement: &Placement) -> Result<Vec<u128>> {
        let Self { gates, format, binning, paging, salt, .. } = self;
        let conversation = gates.conversation.clone();
        let pads = OwnPads::agree(gates, *binning, placement).await?;
        let hints = Vec::from_iter((0..binning.windows).map(|at| pads.hints(placement, at, *salt)));
        let mut unread = Vec::from_iter(hints.iter().map(Vec::as_slice));
        let mut words = vec![0; binning.bins * binning.spots() * format.words()];
        for sheets in paging.replies(slice) {
            // All at once, so that a server cannot time the work on one page of its choice.
            let reading = conversation.read(sheets.len() * paging.sheet_bytes, |reply| {
                sheets.into_iter().try_for_each(|sheet| {
                    let (page, window) = (sheet / binning.windows, sheet % binning.windows);
                    let (last, rest) = (*paging.pages.prefixes(page).end(), &mut unread[window]);
                    let count = rest.partition_point(|hint| prefix(hint.label) <= last);
                    let own = rest.split_off(..count).expect("it has so many");
                    let (spots, secrets) = pads.secrets(own, window);
                    read_sheet((&spots, &secrets), &mut words, format, *paging, reply)
                })
            });
            reading.await?;
        }
        Ok(words)
    }
}

fn scatter(client: &ClientSide, salt: Salt) -> Result<Scattered> {
    let word_bits: &[u32] = match (&client.seats, client.task.weight_bits) {
        (Some(_), _) => &[32],
        (None, 0) => &[],
        (None, _) => &[128, 128],
    };
    let mut scatter = Scatter::new(salt, word_bits);
    for first in (0..client.keys.len()).step_by(STEP) {
        let keys = client.keys.read(first..client.keys.len().min(first + STEP))?;
        for (position, key) in (first..).zip(keys) {
            let number = client.weights.get(position).unwrap_or(I256::from(position as u64));
            let (high, low) = number.as_u256().into_words();
            scatter.push(key, Cell::default(), &[low, high][..word_bits.len()], client.host)?;
        }
    }
    scatter.finish(client.host)
}
