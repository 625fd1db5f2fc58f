//! Strings of bytes that a client puts aside, to read them once and in their order.

use crate::error::Result;
use crate::host::{Host, Scratch};

/// The first are held in memory, and the others in a temporary file.
#[derive(Default)]
pub(crate) struct Spool {
    held: Vec<Vec<u8>>,
    total_bytes: usize,
    file: Option<Box<dyn Scratch>>,
    /// The offset and length of each string in the file.
    written: Vec<(u64, usize)>,
}

impl Spool {
    pub fn push(&mut self, bytes: Vec<u8>, host: &dyn Host) -> Result<()> {
        self.total_bytes = self.total_bytes.saturating_add(bytes.len());
        if self.total_bytes <= host.memory_bytes() / 8 {
            self.held.push(bytes);
            return Ok(());
        }
        let file = match &mut self.file {
            Some(file) => file,
            none => none.insert(host.scratch()?),
        };
        self.written.push((file.append(&bytes)?, bytes.len()));
        Ok(())
    }

    pub fn into_iter(self) -> impl Iterator<Item = Result<Vec<u8>>> {
        let Self { held, mut file, written, .. } = self;
        let read = move |(offset, length)| {
            let (file, mut bytes) = (file.as_mut().expect("it was written"), vec![0; length]);
            file.read_at(offset, &mut bytes).map(|()| bytes)
        };
        held.into_iter().map(Ok).chain(written.into_iter().map(read))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::host::ProcessHost;

    #[test]
    fn strings_come_back_in_order_from_memory_and_the_file() {
        let (host, mut spool) =
            (ProcessHost { memory_bytes: 800, ..ProcessHost::new(1) }, Spool::default());
        let strings = [60, 50, 0, 7, 300].map(|length| vec![length as u8; length]);
        strings.iter().for_each(|bytes| spool.push(bytes.clone(), &host).unwrap());
        assert_eq!(spool.held.len(), 1);
        assert!(spool.into_iter().map(Result::unwrap).eq(strings));
    }
}
