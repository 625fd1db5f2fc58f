//! The client's end of a query: messages sent ahead, and their replies in order.

use std::collections::VecDeque;

use super::Sequence;
use crate::codec::Reader;
use crate::error::Result;
use crate::host::Host;

/// Carries messages to a server and its replies back, in order.
pub trait Channel {
    /// Need not wait for the reply; several messages may be outstanding.
    fn send(&mut self, message: &[u8]) -> Result<()>;

    /// The reply to the oldest message that has had none.
    fn receive(&mut self) -> Result<Vec<u8>>;
}

/// The client's end of one query.
pub(crate) struct Link<'a> {
    channel: &'a mut dyn Channel,
    sent: Sequence,
    received: Sequence,
    /// The numbers of the outstanding messages whose replies are empty.
    unanswered: VecDeque<u32>,
}

impl<'a> Link<'a> {
    pub fn new(channel: &'a mut dyn Channel, id: [u8; 8]) -> Self {
        let start = Sequence { id, next: 0 };
        Self { channel, sent: start, received: start, unanswered: VecDeque::new() }
    }

    pub fn send(&mut self, body: &[u8]) -> Result<()> {
        let message = self.sent.seal(|writer| {
            writer.raw(body);
            Ok(())
        })?;
        self.channel.send(&message)
    }

    /// Sends a message whose reply is empty. [`Self::receive`] passes over that.
    pub fn send_only(&mut self, body: &[u8]) -> Result<()> {
        self.unanswered.push_back(self.sent.next);
        self.send(body)
    }

    /// Gives the next reply to `read`, which must use all of it.
    pub fn receive<T>(&mut self, read: impl FnOnce(&mut Reader) -> Result<T>) -> Result<T> {
        while self.unanswered.front() == Some(&self.received.next) {
            self.skip_reply()?;
        }
        self.next_reply(read)
    }

    fn skip_reply(&mut self) -> Result<()> {
        self.unanswered.pop_front();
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

    /// Waits until the server has taken all that was sent by [`Self::send_only`].
    pub fn drain(&mut self) -> Result<()> {
        (0..self.unanswered.len()).try_for_each(|_| self.skip_reply())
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
