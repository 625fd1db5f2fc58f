//! Runs one party's computation turn by turn.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::pin::Pin;
use std::rc::Rc;
use std::task::{Context, Poll, Waker};

use super::party::Role;
use crate::codec::{Reader, Writer};
use crate::error::{Error, Result};

/// A party's end of the conversation. What it writes leaves when it next has to wait.
#[derive(Clone, Default)]
pub(crate) struct Conversation(Rc<RefCell<Buffers>>);

#[derive(Default)]
struct Buffers {
    outgoing: Writer,
    pace: Pace,
    incoming: Vec<u8>,
    used: usize,
}

/// How many messages the client sends before it waits for the next reply.
#[derive(Clone, Copy, Default, PartialEq)]
pub(crate) enum Pace {
    #[default]
    One,
    /// The second is empty, and starts a second lane.
    Two,
    /// One lane has ended, and the other's reply is on its way.
    None,
}

pub(crate) struct Session<T> {
    conversation: Conversation,
    computation: Pin<Box<dyn Future<Output = Result<T>>>>,
}

/// What a party has to say, and its result if it has finished.
pub(crate) struct Turn<T> {
    pub outgoing: Vec<u8>,
    pub pace: Pace,
    pub result: Option<T>,
}

impl Conversation {
    pub fn write<T>(&self, write: impl FnOnce(&mut Writer) -> T) -> T {
        write(&mut self.0.borrow_mut().outgoing)
    }

    /// Gives the next `length` bytes to `read`, waiting for one message if none are left.
    pub async fn read<T>(
        &self,
        length: usize,
        read: impl FnOnce(&mut Reader) -> Result<T>,
    ) -> Result<T> {
        if length > 0 && self.0.borrow().is_drained() {
            self.hand_over().await;
        }
        let Buffers { incoming, used, .. } = &mut *self.0.borrow_mut();
        let mut reader = Reader::message(Reader::message(&incoming[*used..]).take(length)?);
        *used += length;
        let value = read(&mut reader)?;
        reader.finish().map(|()| value)
    }

    /// Writes something whose length the other party does not know beforehand.
    pub fn write_section<T>(&self, write: impl FnOnce(&mut Writer) -> T) -> T {
        self.write(|message| {
            let start = message.u32(0).0.len();
            let value = write(message);
            let length = (message.0.len() - start) as u32;
            message.0[start - size_of::<u32>()..start].copy_from_slice(&length.to_le_bytes());
            value
        })
    }

    /// The other side of [`Self::write_section`].
    pub async fn read_section<T>(&self, read: impl FnOnce(&mut Reader) -> Result<T>) -> Result<T> {
        let length = self.read(size_of::<u32>(), |message| message.u32()).await?;
        self.read(length as usize, read).await
    }

    /// Sends what has been written, and waits for the next message, which may be empty. A party
    /// that has sent more than was read by now gets an error, and so cannot run ahead.
    pub async fn hand_over(&self) {
        let mut waits = true;
        let resume = |_: &mut Context| {
            if std::mem::take(&mut waits) { Poll::Pending } else { Poll::Ready(()) }
        };
        std::future::poll_fn(resume).await
    }

    /// Runs two computations, whose messages take turns. The client keeps one of each on its way,
    /// so the server works on one lane while the client works on the other.
    ///
    /// The server must have spoken last, and must speak first in each lane.
    pub async fn in_two_lanes(
        &self,
        role: Role,
        lanes: [impl Future<Output = Result<()>>; 2],
    ) -> Result<()> {
        self.0.borrow_mut().pace = Pace::Two;
        self.hand_over().await;
        let mut waiting = VecDeque::from(lanes.map(|lane| {
            Box::pin(async move {
                lane.await?;
                // So that a lane ends with the same reply for both parties.
                match role {
                    Role::Server => self.write(|reply| _ = reply.u8(0)),
                    Role::Client => _ = self.read(1, |reply| reply.u8()).await?,
                }
                Ok(())
            })
        }));
        let resume = |context: &mut Context| {
            let mut lane = waiting.pop_front().expect("it ends with the last lane");
            match lane.as_mut().poll(context) {
                Poll::Pending => waiting.push_back(lane),
                Poll::Ready(Ok(())) if !waiting.is_empty() => self.0.borrow_mut().pace = Pace::None,
                ended => return ended,
            }
            Poll::Pending
        };
        std::future::poll_fn(resume).await
    }
}

impl Buffers {
    fn is_drained(&self) -> bool {
        self.used == self.incoming.len()
    }
}

impl<T> Session<T> {
    /// `computation` must talk through `conversation` alone, and end with the server speaking.
    pub fn new(
        conversation: &Conversation,
        computation: impl Future<Output = Result<T>> + 'static,
    ) -> Self {
        Self { conversation: conversation.clone(), computation: Box::pin(computation) }
    }

    /// Takes the other party's message, or at first nothing, and computes as far as it can.
    pub fn resume(&mut self, incoming: &[u8]) -> Result<Turn<T>> {
        {
            let mut buffers = self.conversation.0.borrow_mut();
            (buffers.incoming, buffers.used) = (incoming.to_vec(), 0);
        }
        let result = match self.computation.as_mut().poll(&mut Context::from_waker(Waker::noop())) {
            Poll::Ready(result) => Some(result?),
            Poll::Pending => None,
        };
        let buffers = std::mem::take(&mut *self.conversation.0.borrow_mut());
        if !buffers.is_drained() {
            return Err(Error::malformed("trailing bytes"));
        }
        Ok(Turn { outgoing: buffers.outgoing.finish(), pace: buffers.pace, result })
    }
}
