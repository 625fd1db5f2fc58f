//! Runs one party's computation turn by turn.

use std::cell::RefCell;
use std::pin::Pin;
use std::rc::Rc;
use std::task::{Context, Poll, Waker};

use crate::codec::{Reader, Writer};
use crate::error::{Error, Result};

/// A party's end of the conversation. What it writes leaves when it next has to wait.
#[derive(Clone, Default)]
pub(crate) struct Conversation(Rc<RefCell<Buffers>>);

#[derive(Default)]
struct Buffers {
    outgoing: Writer,
    incoming: Vec<u8>,
    used: usize,
}

pub(crate) struct Session<T> {
    conversation: Conversation,
    computation: Pin<Box<dyn Future<Output = Result<T>>>>,
}

/// What a party has to say, and its result if it has finished.
pub(crate) struct Turn<T> {
    pub outgoing: Vec<u8>,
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
        let mut waits = length > 0 && self.0.borrow().is_drained();
        std::future::poll_fn(|_| {
            if std::mem::take(&mut waits) { Poll::Pending } else { Poll::Ready(()) }
        })
        .await;
        let Buffers { incoming, used, .. } = &mut *self.0.borrow_mut();
        let mut reader = Reader::message(Reader::message(&incoming[*used..]).take(length)?);
        *used += length;
        let value = read(&mut reader)?;
        reader.finish().map(|()| value)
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
        Ok(Turn { outgoing: buffers.outgoing.finish(), result })
    }
}
