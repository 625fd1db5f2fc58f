//! The envelope around every message.
//!
//! A message is the wire version, the query's id, its number in the query, a body and
//! a CRC-32. A reply repeats the id and the number, so neither side takes a message
//! that is damaged, out of order or from another query.

use super::WIRE_VERSION;
use crate::codec::{Reader, Writer};
use crate::error::{Error, ErrorKind, Result};

/// No message or reply is longer.
pub const MAX_MESSAGE_BYTES: usize = 64 << 20;

/// Where one direction of a query stands.
#[derive(Clone, Copy)]
pub(crate) struct Sequence {
    pub id: [u8; 8],
    pub next: u32,
}

impl Sequence {
    /// The next message, around the body that `fill` writes.
    pub fn seal(&mut self, fill: impl FnOnce(&mut Writer) -> Result<()>) -> Result<Vec<u8>> {
        let mut writer = Writer::new();
        fill(writer.u8(WIRE_VERSION).raw(&self.id).u32(self.next))?;
        self.next = self.next.wrapping_add(1);
        let message = writer.finish_with_checksum();
        check_size(&message).map(|()| message)
    }

    /// The body of the next message.
    pub fn open<'a>(&mut self, message: &'a [u8]) -> Result<Reader<'a>> {
        check_size(message)?;
        let mut reader = Reader::message(message).before_checksum("cut off or damaged")?;
        let (version, id, number) = (reader.u8()?, reader.array()?, reader.u32()?);
        reader.require(version == WIRE_VERSION, "it is not of the agreed version")?;
        reader.require(id == self.id, "it belongs to another query")?;
        reader.require(number == self.next, "out of order")?;
        self.next = self.next.wrapping_add(1);
        Ok(reader)
    }
}

fn check_size(message: &[u8]) -> Result<()> {
    if message.len() <= MAX_MESSAGE_BYTES {
        return Ok(());
    }
    Err(Error::new(ErrorKind::Limit, "psi message is too large")
        .with_detail(format!("The limit is {MAX_MESSAGE_BYTES} bytes.")))
}

/// For a message that is sound, but comes at the wrong time.
pub(crate) fn unexpected() -> Error {
    Error::malformed("the query does not expect it now")
}
