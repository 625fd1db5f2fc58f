//! What one part of an intersection or a join has received, as bytes that any process can open.
//!
//! Opening takes longer the more keys match, so it must wait until all parts have talked. Until
//! then nothing about the pieces depends on the matches. They are masked, with a key that the first
//! one holds: that keeps no secret, but they compress alike whatever is in them.

use super::share::{read_error, write_error};
use crate::codec::{Reader, Writer};
use crate::crypto::random::{random, stream};
use crate::error::{Error, ErrorKind, Result};
use crate::key::{Digest, DistinctKeys};
use crate::protocol::vole::Kept;
use crate::query::Seats;

/// A piece has the names or the seats of so many keys.
const PIECE_KEYS: usize = 1 << 16;
/// The same in a report, where a key may have a thousand seats.
const PIECE_SEATED_KEYS: usize = 1 << 10;

/// The half of a digest by which a row finds its key's answer.
pub type KeyName = [u8; 16];

/// The pieces of an unopened part, in their order. Each begins with its number, in four big-endian
/// bytes, and takes a few megabytes or about as much as one reply.
pub type Unopened<'a> = &'a mut dyn Iterator<Item = Result<Vec<u8>>>;

/// All that a part has to keep.
pub(super) struct Packing<'a> {
    pub part: u32,
    pub keys: &'a DistinctKeys,
    /// In a report. They take the place of the keys' names.
    pub seats: Option<&'a Seats>,
    pub cut_keys: u64,
    pub kept: Kept,
}

/// Gives the strings that the protocol kept, once the names or the seats have been read.
pub(super) struct Unpacking<'a> {
    pub part: u32,
    pub keys: usize,
    pub cut_keys: u64,
    pieces: Unopened<'a>,
    mask: [u8; 32],
    number: u32,
}

pub fn name_of(digest: &Digest) -> KeyName {
    *digest.0.last_chunk().expect("32 bytes")
}

impl Packing<'_> {
    pub fn give(self, keep: &mut dyn FnMut(Vec<u8>) -> Result<()>) -> Result<()> {
        let (Self { part, keys, seats, cut_keys, kept }, mask) = (self, random());
        let mut head = Writer::new();
        head.u32(0).raw(&mask).u32(part).count(keys.len()).u64(cut_keys);
        head.option(kept.outcome.err(), write_error);
        keep(head.finish())?;

        let step = if seats.is_some() { PIECE_SEATED_KEYS } else { PIECE_KEYS };
        let own = (0..keys.len()).step_by(step).map(|first| {
            let range = first..keys.len().min(first + step);
            Ok(match seats {
                Some(seats) => seats.encode(range),
                None => Vec::from_iter(keys.read(range)?.iter().map(name_of)).into_flattened(),
            })
        });
        (1_u32..).zip(own.chain(kept.strings)).try_for_each(|(number, content)| {
            keep([&number.to_be_bytes()[..], &masked(&mask, number, &content?)].concat())
        })
    }
}

impl<'a> Unpacking<'a> {
    /// It fails with any error that the part had put off.
    pub fn new(pieces: Unopened<'a>) -> Result<Self> {
        let head = pieces.next().ok_or_else(incomplete)??;
        let mut head = Reader::message(head.strip_prefix(&[0; 4]).ok_or_else(incomplete)?);
        let (mask, part) = (head.array()?, head.u32()?);
        let (keys, cut_keys) = (head.count(u32::MAX as usize)?, head.u64()?);
        head.option(read_error)?.map_or(Ok(()), Err)?;
        Ok(Self { part, keys, cut_keys, pieces, mask, number: 0 })
    }

    pub fn names(&mut self) -> Result<Vec<KeyName>> {
        let mut names = Vec::new();
        while names.len() < self.keys {
            names.extend_from_slice(self.next().ok_or_else(incomplete)??.as_chunks().0);
        }
        Ok(names)
    }

    pub fn seats(&mut self) -> Result<Seats> {
        let pieces = self.keys.div_ceil(PIECE_SEATED_KEYS);
        let seats = Seats::decode(self.by_ref().take(pieces))?;
        if seats.keys() == self.keys { Ok(seats) } else { Err(incomplete()) }
    }
}

impl Iterator for Unpacking<'_> {
    type Item = Result<Vec<u8>>;

    fn next(&mut self) -> Option<Self::Item> {
        self.number += 1;
        Some(self.pieces.next()?.and_then(|piece| {
            let content = piece.strip_prefix(&self.number.to_be_bytes()).ok_or_else(incomplete)?;
            Ok(masked(&self.mask, self.number, content))
        }))
    }
}

fn masked(mask: &[u8; 32], number: u32, content: &[u8]) -> Vec<u8> {
    let mut bytes = stream(mask, number.into(), content.len());
    bytes.iter_mut().zip(content).for_each(|(byte, plain)| *byte ^= plain);
    bytes
}

fn incomplete() -> Error {
    Error::new(ErrorKind::InvalidArgument, "a part's pieces are missing or out of order")
}
