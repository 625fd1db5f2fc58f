//! The envelope around every message, and the client's end of a query.
//!
//! A message is the wire version, the query's id, its number in the query, a body and
//! a CRC-32. A reply repeats the id and the number, so neither side takes a message
//! that is damaged, out of order or from another query.

use std::collections::VecDeque;

use super::query::Outcome;
use super::table::Finish;
use crate::codec::{Reader, Writer};
use crate::error::{Error, ErrorKind, Result};
use crate::host::Host;

pub(super) const WIRE_VERSION: u8 = 1;
/// No message or reply is longer.
pub const MAX_MESSAGE_BYTES: usize = 64 << 20;

/// Carries messages to a server and its replies back, in order.
pub trait Channel {
    /// Need not wait for the reply; several messages may be outstanding.
    fn send(&mut self, message: &[u8]) -> Result<()>;

    /// The reply to the oldest message that has had none.
    fn receive(&mut self) -> Result<Vec<u8>>;
}

pub(super) fn check_version(reader: &mut Reader) -> Result<()> {
    match reader.u8()? {
        WIRE_VERSION => Ok(()),
        version => Err(Error::malformed(format!("unknown wire version {version}"))
            .with_hint("The other party may run a newer release of pg_psi.")),
    }
}

/// What stands between the version and the checksum. A later version may end in another way.
pub(super) fn open_versioned(bytes: &[u8]) -> Result<Reader<'_>> {
    let whole = Reader::message(bytes);
    check_version(&mut whole.clone())?;
    let mut reader = whole.before_checksum("cut off or damaged")?;
    reader.u8().map(|_| reader)
}

/// Where one direction of a query stands.
#[derive(Clone, Copy)]
pub(super) struct Sequence {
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
        let mut reader = open_versioned(message)?;
        let (id, number) = (reader.array()?, reader.u32()?);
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

/// The client's end of one query.
pub(super) struct Link<'a> {
    channel: &'a mut dyn Channel,
    sent: Sequence,
    received: Sequence,
    /// The numbers of the outstanding messages whose replies are empty.
    told: VecDeque<u32>,
}

impl<'a> Link<'a> {
    pub fn new(channel: &'a mut dyn Channel, id: [u8; 8]) -> Self {
        let start = Sequence { id, next: 0 };
        Self { channel, sent: start, received: start, told: VecDeque::new() }
    }

    pub fn send(&mut self, body: &[u8]) -> Result<()> {
        let message = self.sent.seal(|writer| {
            writer.raw(body);
            Ok(())
        })?;
        self.channel.send(&message)
    }

    /// Sends a message whose reply is empty. [`Self::receive`] passes over that.
    pub fn tell(&mut self, body: &[u8]) -> Result<()> {
        self.told.push_back(self.sent.next);
        self.send(body)
    }

    /// Gives the next reply to `read`, which must use all of it.
    pub fn receive<T>(&mut self, read: impl FnOnce(&mut Reader) -> Result<T>) -> Result<T> {
        while self.told.front() == Some(&self.received.next) {
            self.pass()?;
        }
        self.next_reply(read)
    }

    fn pass(&mut self) -> Result<()> {
        self.told.pop_front();
        self.next_reply(|_| Ok(()))
    }

    fn next_reply<T>(&mut self, read: impl FnOnce(&mut Reader) -> Result<T>) -> Result<T> {
        let reply = self.channel.receive()?;
        let mut reader = self.received.open(&reply)?;
        let value = read(&mut reader)?;
        reader.finish().map(|()| value)
    }

    /// Sends `body` so many times, with up to `window` replies on their way, and gives each
    /// reply to `read` with its number.
    pub fn fetch_all(
        &mut self,
        body: &[u8],
        count: usize,
        window: usize,
        host: &dyn Host,
        mut read: impl FnMut(usize, &mut Reader) -> Result<()>,
    ) -> Result<()> {
        (0..count.min(window)).try_for_each(|_| self.send(body))?;
        for number in 0..count {
            host.poll()?;
            self.receive(|reply| read(number, reply))?;
            if number + window < count {
                self.send(body)?;
            }
        }
        Ok(())
    }

    /// Waits until the server has taken all that it was told.
    pub fn drain(&mut self) -> Result<()> {
        (0..self.told.len()).try_for_each(|_| self.pass())
    }

    pub fn exchange<T>(
        &mut self,
        body: &[u8],
        read: impl FnOnce(&mut Reader) -> Result<T>,
    ) -> Result<T> {
        self.send(body)?;
        self.receive(read)
    }
}

/// Holds back an error that came of decrypting, until the client has sent all it ever would.
///
/// A server that could see a client stop early would learn about its secret key or its keys.
#[derive(Default)]
pub(super) struct Verdict(Option<Error>);

impl Verdict {
    pub fn hold<T>(&mut self, result: Result<T>) -> Option<T> {
        result.map_err(|error| _ = self.0.get_or_insert(error)).ok()
    }

    /// `finish`, unless an error was held.
    pub fn then(self, finish: impl FnOnce() -> Result<Outcome> + 'static) -> Finish {
        Box::new(|| self.0.map_or_else(finish, Err))
    }
}

pub(super) fn unexpected() -> Error {
    Error::malformed("the query does not expect it now")
}
