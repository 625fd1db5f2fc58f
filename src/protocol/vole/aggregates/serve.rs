//! The server's role. It reads the table before its first reply, and never again.

use ethnum::U256;

use super::cells::{find_layers, for_each_cell};
use super::format::{HintFormat, ValueFormat};
use super::hints::{Masks, write_sheet};
use super::labels;
use super::pads::AllPads;
use super::scatter::{Records, Scatter, Scattered};
use super::sizing::{Binning, Paging};
use super::totals::{BinShares, ExactTotals, NoisyTotals, Totals};
use crate::codec::{Reader, Writer};
use crate::crypto::defence::Defence;
use crate::crypto::mpc::{Conversation, Role, ServerGates, Session};
use crate::crypto::random::{Generator, random};
use crate::crypto::silent::SilentServerSetup;
use crate::error::Result;
use crate::protocol::parts::role::Serve;
use crate::protocol::parts::turns::take_turn;
use crate::query::{Sieve, Task, Terms};
use crate::store::{IndexView, Layout};
use crate::wire::unexpected;

enum TotalsServer {
    /// The table has been read.
    Ready(Box<Owned>),
    Running(Session<()>),
    Done,
}

/// The server's records, and all that is public about the query.
struct Owned {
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
    records: Scattered,
}

pub(in crate::protocol::vole) fn serve(
    task: &Task,
    terms: &Terms,
    view: &mut IndexView,
) -> Result<Box<dyn Serve>> {
    let (layout, host, noise) = (&view.index.layout, view.host, terms.noise.as_ref());
    let breakdown = task.wanted.breakdown().expect("it wants totals");
    let sieve = Sieve::new(breakdown, &terms.columns, layout)?;
    let mut layers = find_layers(&sieve, terms, view)?;
    let count = layers.count();
    task.require_room(count)?;
    let (format, binning) =
        (HintFormat::new(task, noise, layout, count), Binning::new(task, count));

    let salt = if Defence::FreshSalt.is_up() { random() } else { [0; 16] };
    let mut records = Scatter::new(binning.salt(salt), &format.word_bits);
    let (mut words, mut generator) = (vec![0; format.words()], Generator::fresh());
    for_each_cell(task, terms, (&sieve, &mut layers), view, |key, cell, totals| {
        format.encode(totals, &mut generator, &mut words);
        records.push(key, cell, &words, host)
    })?;
    let padding = noise.filter(|_| Defence::Padding.is_up());
    let keys = padding.map_or(view.manifest.summary.keys, |noise| noise.capacity);
    let cells_per_key = match padding.filter(|_| Defence::CellsPerKey.is_up()) {
        Some(noise) => {
            let (layers, days) = task.cells_per_key(noise, count);
            records.fill(keys * (layers * days) as u64, host)?;
            (layers * days) as u64
        }
        None => records.fullest_slice(host)?.div_ceil(binning.slice_keys(keys).max(1)).max(1),
    };

    let (hash_key, mut greeting) = (u128::from_le_bytes(random()), Writer::new());
    greeting.raw(&salt).raw(&hash_key.to_le_bytes()).u64(keys).u32(terms.min_count);
    greeting.u32(cells_per_key.try_into().unwrap_or(u32::MAX)).u16(count as u16);
    let label_keys = match noise {
        Some(_) => Vec::new(),
        None => labels::seal(&layers, terms.min_count > 1, &mut greeting),
    };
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
        let setup = SilentServerSetup::start(self.binning.transfers(&self.format), message, reply)?;
        Ok(Session::new(&conversation.clone(), async move {
            let silent = conversation.read_section(|message| setup.finish(message)).await?;
            self.run(ServerGates { conversation, silent, hash_key }).await
        }))
    }

    async fn run(mut self, mut gates: ServerGates) -> Result<()> {
        let conversation = gates.conversation.clone();
        match self.format.values {
            ValueFormat::Noisy(_) => {
                let mut totals = NoisyTotals::new(&self.format, self.binning);
                self.add_slices(&mut gates, &mut totals).await?;
                totals.send(&conversation);
                while !Defence::OneOpening.is_up() {
                    conversation.hand_over().await;
                    totals.send(&conversation);
                }
            }
            ValueFormat::Exact { .. } => {
                let asked = (&self.task, &self.layout);
                let mut totals = ExactTotals::new(
                    Role::Server,
                    asked,
                    &self.format,
                    self.binning,
                    &conversation,
                );
                self.add_slices(&mut gates, &mut totals).await?;
                totals.open(self.min_count, &self.label_keys).await?;
            }
        }
        Ok(())
    }

    async fn add_slices(
        &mut self,
        gates: &mut ServerGates,
        totals: &mut impl Totals,
    ) -> Result<()> {
        let Self { format, binning, paging, records, .. } = self;
        let (conversation, mut page) = (gates.conversation.clone(), Records::default());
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
            for bins in binning.rounds() {
                let words = masks.of_bins(bins, binning.spots());
                totals.add(gates, BinShares { words, ..BinShares::default() }).await?;
            }
        }
        Ok(())
    }
}
