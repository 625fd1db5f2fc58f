//! The client's role. What it sends has the same size whatever it has decrypted, and nothing that
//! it decrypts can make it fail.

use ethnum::I256;

use super::format::HintFormat;
use super::hints::read_page;
use super::pads::OwnPads;
use super::placement::Placement;
use super::scatter::{Scatter, Scattered, prefix};
use super::sizing::{Binning, Paging};
use super::totals::{BinShares, ExactTotals, NoisyTotal, NoisyTotals, Totals};
use crate::codec::Writer;
use crate::crypto::defence::Defence;
use crate::crypto::mpc::{ClientGates, Conversation, Role, Session};
use crate::crypto::silent::SilentClientSetup;
use crate::error::Result;
use crate::protocol::parts::role::{ClientSide, Finish, GroupTotals, Grouped};
use crate::protocol::parts::tally::withheld;
use crate::protocol::parts::turns::converse;

/// No index has more keys.
const MOST_SERVER_KEYS: u64 = 1 << 40;
/// The client's keys are read so many at a time.
const STEP: usize = 1 << 14;

/// The client, once the server has greeted it.
pub(super) struct Greeted {
    pub gates: ClientGates,
    pub format: HintFormat,
    pub binning: Binning,
    pub paging: Paging,
    /// With two words for each key in a weighted sum: its weight.
    pub keys: Scattered,
    min_count: u32,
}

pub(in crate::protocol::vole) fn ask(client: ClientSide) -> Result<Finish<Grouped>> {
    assert!(!client.task.is_report(), "reports are still to come");
    let finish = ask_noisy(client)?;
    Ok(Box::new(|| {
        let (totals, margins) = finish()?.into_iter().map(|of| (of.units, of.margin)).unzip();
        let whole = GroupTotals { own_group: 0, labels: Vec::new(), totals: Some(totals) };
        Ok(Grouped { groups: vec![whole], margins: Some(margins), min_count: 0 })
    }))
}

fn ask_noisy(mut client: ClientSide) -> Result<Finish<Vec<NoisyTotal>>> {
    let mut greeted = Greeted::new(&mut client)?;
    let (conversation, mut totals) =
        (greeted.gates.conversation.clone(), NoisyTotals::new(&greeted.format));
    let session = Session::new(&conversation.clone(), async move {
        greeted.add_slices(&mut totals).await?;
        let totals = totals.receive(&conversation).await?;
        Ok(greeted.finish(Ok(totals)))
    });
    converse(&mut client, session)
}

pub(in crate::protocol::vole) fn ask_exact(mut client: ClientSide) -> Result<Finish<Vec<I256>>> {
    let mut greeted = Greeted::new(&mut client)?;
    let (conversation, min_count) = (greeted.gates.conversation.clone(), greeted.min_count);
    let mut totals =
        ExactTotals::new(Role::Client, client.task, &client.index.layout, &conversation);
    let session = Session::new(&conversation, async move {
        greeted.add_slices(&mut totals).await?;
        let totals = totals.tally.open(min_count).await?;
        Ok(greeted.finish(totals.ok_or_else(|| withheld(min_count))))
    });
    converse(&mut client, session)
}

impl Greeted {
    pub fn new(client: &mut ClientSide) -> Result<Self> {
        let format =
            HintFormat::new(client.task, client.terms.noise.as_ref(), &client.index.layout);
        let (binning, conversation) = (Binning::new(client.task), Conversation::default());
        let mut message = Writer::new();
        let setup = SilentClientSetup::start(binning.transfers(&format), &mut message);
        let (salt, gates, server_keys, min_count) = client.link.exchange(&message.0, |reply| {
            let (salt, hash_key) = (reply.array()?, u128::from_le_bytes(reply.array()?));
            let (server_keys, min_count) = (reply.u64()?, reply.u32()?);
            let is_in_range = match client.terms.noise.as_ref().filter(|_| Defence::Padding.is_up())
            {
                Some(noise) => server_keys == noise.capacity,
                None => server_keys <= MOST_SERVER_KEYS,
            };
            reply.require(is_in_range, "a size is out of range")?;
            let silent = conversation.write_section(|message| setup.finish(reply, message))?;
            Ok((salt, ClientGates { conversation, silent, hash_key }, server_keys, min_count))
        })?;
        let (paging, keys) =
            (Paging::new(server_keys, binning, &format), scatter(client, salt, binning)?);
        Ok(Self { gates, format, binning, paging, keys, min_count })
    }

    /// The server picks the salt, and so must not see whether that has lost a key.
    fn finish<T: 'static>(self, answer: Result<T>) -> Finish<T> {
        let answer = self.keys.require_whole().and(answer);
        Box::new(|| answer)
    }

    async fn add_slices(&mut self, totals: &mut impl Totals) -> Result<()> {
        for slice in 0..self.binning.slices.count() {
            let keys = self.keys.take(slice)?;
            let place = || Placement::new(&keys.items, self.binning);
            let placement = place().or_else(|_| place())?;
            let mut bins = self.open_hints(slice, &placement).await?;
            for (key, [low, high]) in placement.keys.iter().zip(keys.words.as_chunks().0) {
                bins.weights[key.bin as usize] = I256::from_words(*high as i128, *low as i128);
            }
            totals.add(&mut self.gates, &self.format, bins).await?;
        }
        Ok(())
    }

    /// The client's shares for a slice, with weights of zero.
    pub async fn open_hints(&mut self, slice: usize, placement: &Placement) -> Result<BinShares> {
        let Self { gates, format, binning, paging, .. } = self;
        let conversation = gates.conversation.clone();
        let pads = OwnPads::agree(gates, *binning, placement).await?;
        let (mut words, mut rest) = (vec![0; binning.bins * format.words()], &placement.keys[..]);
        for pages in paging.replies(slice) {
            // All at once, so that a server cannot time the work on one page of its choice.
            let reading = conversation.read(pages.len() * paging.page_bytes, |reply| {
                pages.into_iter().try_for_each(|page| {
                    let last = *paging.pages.prefixes(page).end();
                    let keys;
                    (keys, rest) =
                        rest.split_at(rest.partition_point(|key| prefix(key.item) <= last));
                    read_page(keys, &pads.secrets(keys), &mut words, format, *paging, reply)
                })
            });
            reading.await?;
        }
        let mut is_empty = vec![true; binning.bins];
        placement.keys.iter().for_each(|key| is_empty[key.bin as usize] = false);
        Ok(BinShares { words, is_empty, weights: vec![I256::ZERO; binning.bins] })
    }
}

fn scatter(client: &ClientSide, salt: [u8; 16], binning: Binning) -> Result<Scattered> {
    let word_bits: &[u32] = if client.task.weight_bits > 0 { &[128, 128] } else { &[] };
    let (mut scatter, mut weights) =
        (Scatter::new(salt, binning.slices, word_bits), client.weights.iter());
    for first in (0..client.keys.len()).step_by(STEP) {
        for key in client.keys.read(first..client.keys.len().min(first + STEP))? {
            let (high, low) = weights.next().unwrap_or_default().as_u256().into_words();
            scatter.push(key, &[low, high][..word_bits.len()], client.host)?;
        }
    }
    scatter.finish(client.host)
}
