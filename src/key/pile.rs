//! Records of one size, kept piece by piece: in memory at first, and then in a temporary file.

use std::borrow::Cow;
use std::cell::RefCell;
use std::ops::Range;

use crate::error::{Error, ErrorKind, Result};
use crate::host::{Host, Scratch};

/// Large enough for quick writes, and small enough that hundreds can be filled at once.
pub(super) const PIECE_RECORDS: usize = 1024;

#[derive(Default)]
pub(super) struct Pile<const BYTES: usize> {
    held_bytes: usize,
    file: Option<RefCell<Box<dyn Scratch>>>,
}

pub(super) enum Piece<const BYTES: usize> {
    Held(Vec<[u8; BYTES]>),
    Written { offset: u64, records: usize },
}

impl<const BYTES: usize> Pile<BYTES> {
    /// Takes the records. Without a host, all stay in memory.
    pub fn put(
        &mut self,
        records: &mut Vec<[u8; BYTES]>,
        host: Option<&dyn Host>,
    ) -> Result<Piece<BYTES>> {
        self.held_bytes += records.len() * BYTES;
        // The rest is for the answer and the protocol.
        let Some(host) = host.filter(|host| self.held_bytes > host.memory_bytes() / 4) else {
            return Ok(Piece::Held(std::mem::take(records)));
        };
        let file = match &mut self.file {
            Some(file) => file,
            none => none.insert(host.scratch().map_err(unwritable)?.into()),
        };
        let offset = file.get_mut().append(records.as_flattened()).map_err(unwritable)?;
        let piece = Piece::Written { offset, records: records.len() };
        records.clear();
        Ok(piece)
    }

    /// Some records of a piece that [`Self::put`] gave.
    pub fn read<'a>(
        &self,
        piece: &'a Piece<BYTES>,
        range: Range<usize>,
    ) -> Result<Cow<'a, [[u8; BYTES]]>> {
        match piece {
            Piece::Held(records) => Ok(records[range].into()),
            Piece::Written { offset, .. } => {
                let mut file = self.file.as_ref().expect("a piece was written to it").borrow_mut();
                let mut records = vec![[0; BYTES]; range.len()];
                file.read_at(offset + (range.start * BYTES) as u64, records.as_flattened_mut())?;
                Ok(records.into())
            }
        }
    }
}

impl<const BYTES: usize> Piece<BYTES> {
    pub fn len(&self) -> usize {
        match self {
            Self::Held(records) => records.len(),
            Self::Written { records, .. } => *records,
        }
    }
}

fn unwritable(cause: Error) -> Error {
    if cause.kind() != ErrorKind::Io {
        return cause;
    }
    Error::new(ErrorKind::Io, format!("could not keep the keys in a temporary file: {cause}"))
        .with_hint("Set TMPDIR to a directory that you can write, with 70 bytes free for each key.")
}
