//! The server's role. It reads the table once, before its first reply, and never again.

use super::format::{HintFormat, ValueFormat};
use super::hints::write_page;
use super::pads::AllPads;
use super::scatter::{Scatter, Scattered};
use super::sizing::{Binning, Paging};
use super::totals::{BinShares, ExactTotals, NoisyTotals, Totals};
use crate::codec::{Reader, Writer};
use crate::crypto::defence::Defence;
use crate::crypto::mpc::{Conversation, Role, ServerGates, Session};
use crate::crypto::ot::Cipher;
use crate::crypto::random::{Generator, random};
use crate::crypto::silent::SilentServerSetup;
use crate::error::{Error, Result};
use crate::protocol::parts::role::Serve;
use crate::protocol::parts::turns::take_turn;
use crate::query::{Task, Terms};
use crate::store::{IndexView, Layout};
use crate::wire::unexpected;

enum TotalsServer {
    /// The table has been read.
    Ready(Box<Owned>),
    Running(Session<()>),
    Done,
}

/// The server's keys, and all that is public about the query.
struct Owned {
    task: Task,
    layout: Layout,
    min_count: u32,
    format: HintFormat,
    binning: Binning,
    paging: Paging,
    salt: [u8; 16],
    /// What the hints are padded to.
    padded_keys: u64,
    keys: Scattered,
}

pub(in crate::protocol::vole) fn serve(
    task: &Task,
    terms: &Terms,
    view: &mut IndexView,
) -> Result<Box<dyn Serve>> {
    let format = HintFormat::new(task, terms.noise.as_ref(), &view.index.layout);
    let (binning, own_keys) = (Binning::new(task), view.manifest.summary.keys);
    let capacity = terms.noise.as_ref().filter(|_| Defence::Padding.is_up());
    let padded_keys = capacity.map_or(own_keys, |noise| noise.capacity);
    let paging = Paging::new(padded_keys, binning, &format);

    let salt = if Defence::FreshSalt.is_up() { random() } else { [0; 16] };
    let mut keys = Scatter::new(salt, paging.pages, &format.word_bits);
    let (host, mut generator) = (view.host, Generator::fresh());
    let (mut words, mut seen) = (vec![0; format.words()], 0);
    view.for_each_in(0..=u64::MAX, |entry, _| {
        seen += 1;
        format.encode(entry, &mut generator, &mut words);
        keys.push(entry.digest(), &words, host)
    })?;
    // It is the summary's count that was held against the capacity.
    if seen != own_keys {
        return Err(Error::damaged("its counts do not agree with its entries"));
    }
    keys.fill(host)?;
    Ok(Box::new(TotalsServer::Ready(Box::new(Owned {
        task: task.clone(),
        layout: view.index.layout.clone(),
        min_count: terms.min_count,
        format,
        binning,
        paging,
        salt,
        padded_keys,
        keys: keys.finish(host)?,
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
        let (hash_key, conversation) = (u128::from_le_bytes(random()), Conversation::default());
        reply
            .raw(&self.salt)
            .raw(&hash_key.to_le_bytes())
            .u64(self.padded_keys)
            .u32(self.min_count);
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
                let mut totals = NoisyTotals::new(&self.format);
                self.add_slices(&mut gates, &mut totals).await?;
                totals.send(&conversation);
                while !Defence::OneOpening.is_up() {
                    conversation.hand_over().await;
                    totals.send(&conversation);
                }
            }
            ValueFormat::Exact { .. } => {
                let mut totals =
                    ExactTotals::new(Role::Server, &self.task, &self.layout, &conversation);
                self.add_slices(&mut gates, &mut totals).await?;
                totals.tally.open(self.min_count).await?;
            }
        }
        Ok(())
    }

    async fn add_slices(
        &mut self,
        gates: &mut ServerGates,
        totals: &mut impl Totals,
    ) -> Result<()> {
        let Self { format, binning, paging, keys, .. } = self;
        let conversation = gates.conversation.clone();
        for slice in 0..binning.slices.count() {
            let pads = AllPads::agree(gates, *binning).await?;
            let mut masks = Cipher::random_words(binning.bins * format.words());
            if !Defence::FreshMasks.is_up() {
                masks = masks[..format.words()].repeat(binning.bins);
            }
            for (sent, pages) in paging.replies(slice).enumerate() {
                if sent > 0 {
                    conversation.hand_over().await;
                }
                for page in pages {
                    let own = keys.take(page)?;
                    keys.require_whole()?;
                    conversation
                        .write(|reply| write_page(&own, &pads, &masks, format, *paging, reply))?;
                }
            }
            let is_empty = vec![false; binning.bins];
            totals
                .add(gates, format, BinShares { words: masks, is_empty, weights: Vec::new() })
                .await?;
        }
        Ok(())
    }
}
