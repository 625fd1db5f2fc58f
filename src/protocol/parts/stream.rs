//! Records of any size that a server sorts, and then sends in replies of about a megabyte.
//!
//! A reply ends with a record, unless it has [`CUT_BYTES`]: then the next one continues it.
//! After a large record, some replies are empty.

use crate::codec::Writer;
use crate::error::Result;
use crate::host::Host;
use crate::store::sorter::{Sorted, Sorter};
use crate::wire::unexpected;

const REPLY_BYTES: usize = 1 << 20;
/// More than a reply and the widest payload, so only a record of several payloads is ever cut.
pub(crate) const CUT_BYTES: usize = 16 << 20;

/// Records being collected, in bounded memory.
#[derive(Default)]
pub(crate) struct Unsent {
    sorter: Sorter,
    bytes: usize,
}

/// The replies that carry them.
pub(crate) struct Stream {
    records: Sorted,
    /// How many are still to be sent.
    pub replies: usize,
    /// How far the records that were taken are ahead of the replies' share.
    ahead: isize,
    /// What the last reply was cut off from.
    rest: Vec<u8>,
}

impl Unsent {
    #[inline]
    pub fn push(&mut self, key: u64, record: &[u8], host: &dyn Host) -> Result<()> {
        self.bytes += record.len();
        self.sorter.push(key, record, host)
    }

    pub fn sort(self, host: &dyn Host) -> Result<Stream> {
        let replies = self.bytes.div_ceil(REPLY_BYTES);
        Ok(Stream { records: self.sorter.finish(host)?, replies, ahead: 0, rest: Vec::new() })
    }
}

impl Stream {
    pub fn respond(&mut self, reply: &mut Writer) -> Result<()> {
        self.replies = self.replies.checked_sub(1).ok_or_else(unexpected)?;
        self.ahead -= REPLY_BYTES as isize;
        let end = reply.0.len() + CUT_BYTES;
        reply.raw(&std::mem::take(&mut self.rest));
        while let Some((_, record)) = self.records.current().filter(|_| self.ahead < 0) {
            reply.raw(record);
            self.ahead += record.len() as isize;
            self.records.advance()?;
        }
        self.rest = reply.0.split_off(end.min(reply.0.len()));
        Ok(())
    }
}
