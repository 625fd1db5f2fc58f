//! The last step of `ot`, `dh` and `garbled_bloom`: comparing masks.
//!
//! A *mask* is a short pseudorandom stand-in for a key, good for one query. The client can
//! compute those of its own keys alone. The server sends all of its own in the order of
//! their values, which is a shuffle; in a join, each is followed by its payloads.

use super::kept::{Keeper, Kept};
use super::role::ClientSide;
use super::stream::{CUT_BYTES, Stream, Unsent};
use crate::codec::{Reader, Writer};
use crate::error::{Error, Result};
use crate::host::Host;
use crate::store::payload;

/// Messages sent before their replies are read.
const WINDOW: usize = 32;
/// Copying more than this takes longer than noting a match does.
const LARGE_BYTES: usize = 1024;

/// The bytes of a mask, for a false match anywhere in the query at the index's rate.
pub(crate) fn mask_bytes(false_match_bits: u8, server_masks: u64, client_keys: u64) -> usize {
    let log = |count: u64| count.next_power_of_two().ilog2();
    ((u32::from(false_match_bits) + log(server_masks) + log(client_keys)).div_ceil(8) as usize)
        .min(16)
}

/// A mask of `length` bytes: the high ones of a word.
pub(crate) fn shortened(word: u128, length: usize) -> u128 {
    word & (u128::MAX << (128 - 8 * length))
}

#[inline]
fn read_mask(reader: &mut Reader, length: usize) -> Result<u128> {
    // A whole word is far faster to read than a part of one.
    let (word, own) = (reader.peek().first_chunk(), reader.take(length)?);
    let padded = || std::array::from_fn(|at| own.get(at).copied().unwrap_or(0));
    Ok(shortened(u128::from_be_bytes(word.copied().unwrap_or_else(padded)), length))
}

/// The server's masks, sorted in bounded memory.
#[derive(Default)]
pub(crate) struct MaskStream {
    unsent: Unsent,
    sending: Option<Stream>,
}

impl MaskStream {
    /// `record` starts with the high bytes of `word`.
    #[inline]
    pub fn push(&mut self, word: u128, record: &[u8], host: &dyn Host) -> Result<()> {
        self.unsent.push((word >> 64) as u64, record, host)
    }

    /// Adds masks of `length` bytes that have no payloads.
    pub fn extend(&mut self, words: &[u128], length: usize, host: &dyn Host) -> Result<()> {
        words.iter().try_for_each(|word| self.push(*word, &word.to_be_bytes()[..length], host))
    }

    /// Answers an empty message. The first reply says how many follow.
    pub fn respond(&mut self, reply: &mut Writer, host: &dyn Host) -> Result<()> {
        if let Some(stream) = &mut self.sending {
            return stream.respond(reply);
        }
        reply.count(self.sending.insert(std::mem::take(&mut self.unsent).sort(host)?).replies);
        Ok(())
    }
}

/// Which of the client's words start with one of the server's `count` masks.
pub(crate) fn matches(client: &mut ClientSide, words: &[u128], count: usize) -> Result<Vec<bool>> {
    let bits = client.index.layout.false_match_bits;
    let length = mask_bytes(bits, count as u64, client.task.keys);
    let mut own: Vec<_> = words.iter().map(|word| shortened(*word, length)).zip(0..).collect();
    own.sort_unstable_by_key(|(mask, _)| *mask);
    let mut found = vec![false; words.len()];
    compare(client, &own, count, length, |key, payloads| found[key] = payloads.is_some())?;
    Ok(found)
}

/// Reads the server's `count` masks past the client's `own`, which are in order, each with
/// its key's position. It gives `passed` a key's payloads as they came, if the key matches, and
/// returns what can read them.
pub(crate) fn compare(
    client: &mut ClientSide,
    own: &[(u128, usize)],
    mut count: usize,
    length: usize,
    mut passed: impl FnMut(usize, Option<Kept>),
) -> Result<Keeper> {
    let (task, host, mut keeper) = (client.task, client.host, Keeper::default());
    let columns = task.payloads().count();
    let most_replies = count.saturating_mul(1 + 16 * columns);
    let replies = client.link.exchange(&[], |reply| reply.count(most_replies))?;
    let (mut next, mut previous, mut cut) = (0, 0, Vec::new());
    client.link.fetch_all(&[], replies, WINDOW, client.host, |_, reply| {
        let mut body = reply.rest();
        if body.len() == CUT_BYTES || !cut.is_empty() {
            reply.require(cut.len() <= columns * CUT_BYTES, "a record is too long")?;
            cut.extend_from_slice(body);
            if body.len() == CUT_BYTES {
                return Ok(());
            }
            body = &cut;
        }
        let reply = &mut Reader::message(body);
        while !reply.is_empty() && count > 0 {
            let mask = read_mask(reply, length)?;
            reply.require(mask >= previous, "the masks are out of order")?;
            let rest = reply.peek();
            task.payloads().try_for_each(|_| payload::read(reply).map(drop))?;
            let payloads = &rest[..rest.len() - reply.peek().len()];
            // Large payloads are all copied, or the time that it takes would show a match.
            let copy = (payloads.len() > LARGE_BYTES).then(|| keeper.copy(payloads, host));
            let mut copy = copy.transpose()?;
            while let Some((own_mask, key)) = own.get(next).filter(|(own, _)| *own <= mask) {
                let own_copy = || copy.take().unwrap_or_else(|| Kept::InMemory(payloads.into()));
                passed(*key, (*own_mask == mask).then(own_copy));
                next += 1;
            }
            (previous, count) = (mask, count - 1);
        }
        reply.finish()?;
        cut.clear();
        Ok(())
    })?;
    if count == 0 { Ok(keeper) } else { Err(Error::malformed("cut off")) }
}
