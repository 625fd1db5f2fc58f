//! Carrying a two-party computation over a query's messages.

use super::role::ClientSide;
use crate::codec::{Reader, Writer};
use crate::crypto::mpc::{Pace, Session, Turn};
use crate::error::Result;

/// Runs the client's side of one computation to its end.
pub(crate) fn converse<T>(client: &mut ClientSide, mut session: Session<T>) -> Result<T> {
    let mut turn = session.resume(&[])?;
    loop {
        if let Some(result) = turn.result {
            return Ok(result);
        }
        client.host.poll()?;
        if turn.pace != Pace::None {
            client.link.send(&turn.outgoing)?;
        }
        if turn.pace == Pace::Two {
            client.link.send(&[])?;
        }
        turn = client.link.receive(|reply| session.resume(reply.rest()))?;
    }
}

/// Runs the server's side as far as one message takes it, and returns its result at the end.
pub(crate) fn take_turn<T>(
    session: &mut Session<T>,
    message: &mut Reader,
    reply: &mut Writer,
) -> Result<Option<T>> {
    let Turn { outgoing, result, .. } = session.resume(message.rest())?;
    // An honest client always has something to hear, so a query cannot be kept going idly.
    message.require(!outgoing.is_empty(), "cut off")?;
    reply.raw(&outgoing);
    Ok(result)
}
