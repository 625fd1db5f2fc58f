//! Bytes that are kept for later: in memory at first, and then in a temporary file.

use std::collections::BTreeMap;

use crate::error::Result;
use crate::host::{Host, Scratch};

#[derive(Default)]
pub(super) struct Spool {
    file: Option<Box<dyn Scratch>>,
    memory_bytes: usize,
}

/// What a [`Spool`] gives in exchange for some bytes.
pub(super) enum Kept {
    Memory(Vec<u8>),
    File { offset: u64, length: usize },
}

/// Numbered strings of bytes, each of which grows at its end.
#[derive(Default)]
pub(super) struct Buckets {
    spool: Spool,
    buckets: BTreeMap<u64, Vec<Kept>>,
}

impl Spool {
    pub fn keep(&mut self, bytes: &[u8], host: &dyn Host) -> Result<Kept> {
        // Half, since a sort or another spool may fill beside this one.
        if self.memory_bytes + bytes.len() <= host.memory_bytes() / 2 {
            self.memory_bytes += bytes.len();
            return Ok(Kept::Memory(bytes.to_vec()));
        }
        let file = match &mut self.file {
            Some(file) => file,
            none => none.insert(host.scratch()?),
        };
        Ok(Kept::File { offset: file.append(bytes)?, length: bytes.len() })
    }

    /// The bytes of these pieces, one after another.
    pub fn read<'a>(&mut self, pieces: impl IntoIterator<Item = &'a Kept>) -> Result<Vec<u8>> {
        let mut bytes = Vec::new();
        for piece in pieces {
            match piece {
                Kept::Memory(kept) => bytes.extend_from_slice(kept),
                Kept::File { offset, length } => {
                    let start = bytes.len();
                    bytes.resize(start + length, 0);
                    let file = self.file.as_mut().expect("written to before");
                    file.read_at(*offset, &mut bytes[start..])?;
                }
            }
        }
        Ok(bytes)
    }
}

impl Buckets {
    pub fn append(&mut self, number: u64, bytes: &[u8], host: &dyn Host) -> Result<()> {
        if !bytes.is_empty() {
            self.buckets.entry(number).or_default().push(self.spool.keep(bytes, host)?);
        }
        Ok(())
    }

    /// Those that are not empty.
    pub fn numbers(&self) -> Vec<u64> {
        self.buckets.keys().copied().collect()
    }

    pub fn length(&self, number: u64) -> usize {
        let length = |piece: &Kept| match piece {
            Kept::Memory(bytes) => bytes.len(),
            Kept::File { length, .. } => *length,
        };
        self.buckets.get(&number).into_iter().flatten().map(length).sum()
    }

    pub fn read(&mut self, number: u64) -> Result<Vec<u8>> {
        self.spool.read(self.buckets.get(&number).into_iter().flatten())
    }
}
