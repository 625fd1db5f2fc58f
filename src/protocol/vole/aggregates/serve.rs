//! The server's role. It reads the table before its first reply, and never again.

use std::rc::Rc;

use ethnum::U256;

use super::cells::for_each_cell;
use super::cost;
use super::format::HintFormat;
use super::hints::{Masks, write_sheet};
use super::lanes::SecondLane;
use super::outline::{ServerOutline, sieve};
use super::pads::AllPads;
use super::scatter::{Records, Scatter, Scattered};
use super::sizing::{Binning, Paging};
use super::totals::{AnyTotals, BinShares};
use crate::codec::{Reader, Writer};
use crate::crypto::defence::Defence;
use crate::crypto::mpc::{Conversation, Role, ServerGates, Session};
use crate::crypto::random::{Generator, random};
use crate::crypto::sealed::Sealer;
use crate::crypto::silent::SilentServerSetup;
use crate::error::Result;
use crate::protocol::parts::role::Serve;
use crate::protocol::parts::turns::take_turn;
use crate::query::{ServerShare, Task, Terms};
use crate::store::{IndexView, Layout};
use crate::wire::unexpected;

pub(super) enum TotalsServer {
    /// The table has been read.
    Ready(Box<Owned>),
    Running(Session<()>),
    Done,
}

/// The server's records, and all that is public about the query.
pub(super) struct Owned {
    task: Task,
    layout: Layout,
    min_count: u32,
    format: HintFormat,
    binning: Binning,
    paging: Paging,
    hash_key: u128,
    /// What the client is told first.
    greeting: Writer,
    label_keys: Vec<U256>,
    /// Only for a part, whose share is sealed and not opened.
    sealer: Option<Sealer>,
    is_past_capacity: bool,
    records: Scattered,
}

pub(in crate::protocol::vole) fn serve(
    task: &Task,
    terms: &Terms,
    view: &mut IndexView,
) -> Result<Box<dyn Serve>> {
    let (layout, host, noise) = (&view.index.layout, view.host, terms.noise.as_ref());
    let mut greeting = Writer::new();
    let ServerOutline { mut layers, label_keys } = match &terms.part {
        Some(part) => ServerOutline::from_notes(&part.notes)?,
        None => ServerOutline::new(task, terms, view, &mut greeting)?,
    };
    let (count, own_keys) = (layers.count(), view.manifest.summary.keys);
    let (format, binning) =
        (HintFormat::new(task, noise, layout, count), Binning::new(task, count));

    let salt = if Defence::FreshSalt.is_up() { random() } else { [0; 16] };
    let mut records = Scatter::new(binning.salt(salt), &format.word_bits);
    let (mut words, mut generator) = (vec![0; format.words()], Generator::fresh());
    let reading = (&sieve(task, terms, layout)?, &mut layers);
    let seen = for_each_cell(task, terms, reading, view, |key, cell, totals| {
        format.encode(totals, &mut generator, &mut words);
        records.push(key, cell, &words, host)
    })?;
    let padding = noise.filter(|_| Defence::Padding.is_up());
    let keys = match (padding, task.part.padded(own_keys)) {
        (Some(noise), _) => task.part.capacity(noise.capacity),
        // Keys can be chosen so that they crowd a part. Without noise, it may then show that.
        (None, usual) => seen.next_multiple_of(usual.max(1)).max(usual),
    };
    let cells_per_key = match padding.filter(|_| Defence::CellsPerKey.is_up()) {
        Some(noise) => {
            let (layers, days) = task.cells_per_key(noise, count);
            records.fill(keys * (layers * days) as u64, host)?;
            (layers * days) as u64
        }
        None => records.fullest_slice(host)?.div_ceil(binning.slice_keys(keys).max(1)).max(1),
    };

    let hash_key = u128::from_le_bytes(random());
    greeting.raw(&salt).raw(&hash_key.to_le_bytes()).u64(keys);
    greeting.u32(cells_per_key.try_into().unwrap_or(u32::MAX));
    Ok(Box::new(TotalsServer::Ready(Box::new(Owned {
        task: task.clone(),
        layout: layout.clone(),
        min_count: terms.min_count,
        paging: Paging::new(keys, cells_per_key, binning, &format),
        format,
        binning,
        hash_key,
        greeting,
        label_keys,
        sealer: terms.part.as_ref().map(|part| part.sealer.clone()),
        is_past_capacity: noise.is_some_and(|noise| own_keys > noise.capacity || seen > keys),
        records: records.finish(host)?,
    }))))
}

impl Serve for TotalsServer {
    fn respond(
        &mut self,
        message: &mut Reader,
        reply: &mut Writer,
        view: &mut IndexView,
    ) -> Result<()> {
        view.host.poll()?;
        *self = match std::mem::replace(self, Self::Done) {
            Self::Ready(owned) => Self::Running(owned.greet(message, reply)?),
            Self::Running(mut session) => match take_turn(&mut session, message, reply)? {
                None => Self::Running(session),
                Some(()) => Self::Done,
            },
            Self::Done => return Err(unexpected()),
        };
        Ok(())
    }
}

impl Owned {
    fn greet(self, message: &mut Reader, reply: &mut Writer) -> Result<Session<()>> {
        let (hash_key, conversation) = (self.hash_key, Conversation::default());
        reply.raw(&self.greeting.0);
        let setup =
            SilentServerSetup::start(cost::transfers(self.binning, &self.format), message, reply)?;
        Ok(Session::new(&conversation.clone(), async move {
            let silent = conversation.read_section(|message| setup.finish(message)).await?;
            self.run(ServerGates { conversation, silent: Rc::new(silent.into()), hash_key }).await
        }))
    }

    async fn run(mut self, mut gates: ServerGates) -> Result<()> {
        let conversation = gates.conversation.clone();
        let mut totals = self.add_slices(&mut gates).await?;
        let Some(sealer) = &self.sealer else {
            return totals.give(self.min_count, &self.label_keys, &conversation).await;
        };
        let share = ServerShare {
            is_past_capacity: self.is_past_capacity,
            numbers: totals.shares().encode(),
        };
        conversation
            .write_section(|reply| _ = reply.raw(&share.seal(sealer, self.task.part.number)));
        Ok(())
    }

    async fn add_slices(&mut self, gates: &mut ServerGates) -> Result<AnyTotals> {
        let Self { task, layout, format, binning, paging, records, .. } = self;
        let (conversation, mut page) = (gates.conversation.clone(), Records::default());
        let no_totals =
            || AnyTotals::new(Role::Server, (task, layout), format, *binning, &conversation);
        let (mut totals, rounds) = (no_totals(), binning.rounds());
        let mut second = SecondLane { gates: gates.second(), totals: no_totals() };
        for slice in 0..binning.slices.count() {
            let (pads, masks) = (AllPads::agree(gates, *binning).await?, Masks::fresh(format));
            for (sent, sheets) in paging.replies(slice).enumerate() {
                if sent > 0 {
                    conversation.hand_over().await;
                }
                for sheet in sheets {
                    let window = sheet % binning.windows;
                    if window == 0 {
                        page = records.take(paging.pages, sheet / binning.windows)?;
                        page.fill(paging.pages.capacity(), format.words());
                        records.require_whole()?;
                    }
                    conversation.write(|reply| {
                        write_sheet((&page, window), &pads, &masks, format, *paging, reply)
                    })?;
                }
            }
            let shares_of = |bins| BinShares {
                words: masks.of_bins(bins, binning.spots()),
                ..BinShares::default()
            };
            second.add((gates, &mut totals), &conversation, &rounds, shares_of).await?;
        }
        second.merge_into(&mut totals);
        Ok(totals)
    }
}
