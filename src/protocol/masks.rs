//! The last step of `ot`, `dh` and `garbled_bloom`: comparing masks.
//!
//! A *mask* is a short pseudorandom stand-in for a key, good for one query. The client can
//! compute those of its own keys alone. The server sends all of its own in the order of
//! their values, which is a shuffle; in a join, each is followed by its payloads.

use super::link::unexpected;
use super::table::Client;
use crate::codec::{Reader, Writer};
use crate::error::{Error, Result};
use crate::host::Host;
use crate::store::payload;
use crate::store::sorter::{Sorted, Sorter};

/// The size at which a reply ends.
const REPLY_BYTES: usize = 1 << 20;
/// Messages sent before their replies are read.
const WINDOW: usize = 32;

/// The bytes of a mask, for a false match anywhere in the query at the index's rate.
pub(super) fn mask_bytes(false_match_bits: u8, server_masks: u64, client_keys: u64) -> usize {
    let log = |count: u64| count.next_power_of_two().ilog2();
    ((u32::from(false_match_bits) + log(server_masks) + log(client_keys)).div_ceil(8) as usize)
        .min(16)
}

/// A mask of `length` bytes: the high ones of a word.
pub(super) fn shortened(word: u128, length: usize) -> u128 {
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
pub(super) struct Masks {
    sorter: Sorter,
    longest: usize,
    /// Once it sends: the masks, and how many replies are left.
    sending: Option<(Sorted, usize)>,
}

impl Masks {
    /// `record` starts with the high bytes of `word`.
    #[inline]
    pub fn push(&mut self, word: u128, record: &[u8], host: &dyn Host) -> Result<()> {
        self.longest = self.longest.max(record.len());
        self.sorter.push((word >> 64) as u64, record, host)
    }

    /// Adds masks of `length` bytes that have no payloads.
    pub fn extend(&mut self, words: &[u128], length: usize, host: &dyn Host) -> Result<()> {
        words.iter().try_for_each(|word| self.push(*word, &word.to_be_bytes()[..length], host))
    }

    /// Answers an empty message. The first reply says how many follow.
    pub fn respond(&mut self, reply: &mut Writer, host: &dyn Host) -> Result<()> {
        let each = (REPLY_BYTES / self.longest.max(1)).max(1);
        match &mut self.sending {
            None => {
                let replies = (self.sorter.count() as usize).div_ceil(each);
                reply.count(replies);
                self.sending = Some((std::mem::take(&mut self.sorter).finish(host)?, replies));
            }
            Some((_, 0)) => return Err(unexpected()),
            Some((masks, replies)) => {
                for _ in 0..each {
                    let Some((_, record)) = masks.current() else { break };
                    reply.raw(record);
                    masks.advance()?;
                }
                *replies -= 1;
            }
        }
        Ok(())
    }
}

/// Which of the client's words start with one of the server's `count` masks.
pub(super) fn matches(client: &mut Client, words: &[u128], count: usize) -> Result<Vec<bool>> {
    let bits = client.description.layout.false_match_bits;
    let length = mask_bytes(bits, count as u64, client.request.keys);
    let mut own: Vec<_> = words.iter().map(|word| shortened(*word, length)).zip(0..).collect();
    own.sort_unstable_by_key(|(mask, _)| *mask);
    let mut found = vec![false; words.len()];
    compare(client, &own, count, length, |key, payloads| found[key] = payloads.is_some())?;
    Ok(found)
}

/// Reads the server's `count` masks past the client's `own`, which are in order, each with
/// its key's position. It tells `passed` of a key's payloads as they came, if the key matches.
pub(super) fn compare(
    client: &mut Client,
    own: &[(u128, usize)],
    mut count: usize,
    length: usize,
    mut passed: impl FnMut(usize, Option<&[u8]>),
) -> Result<()> {
    let request = client.request;
    let replies = client.link.exchange(&[], |reply| reply.count(count))?;
    let (mut next, mut previous) = (0, 0);
    client.link.fetch_all(&[], replies, WINDOW, client.host, |_, reply| {
        while !reply.is_empty() && count > 0 {
            let mask = read_mask(reply, length)?;
            reply.require(mask >= previous, "the masks are out of order")?;
            let rest = reply.peek();
            request.payloads().try_for_each(|_| payload::read(reply).map(drop))?;
            let payloads = &rest[..rest.len() - reply.peek().len()];
            while let Some((own_mask, key)) = own.get(next).filter(|(own, _)| *own <= mask) {
                passed(*key, (*own_mask == mask).then_some(payloads));
                next += 1;
            }
            (previous, count) = (mask, count - 1);
        }
        Ok(())
    })?;
    if count == 0 { Ok(()) } else { Err(Error::malformed("cut off")) }
}
