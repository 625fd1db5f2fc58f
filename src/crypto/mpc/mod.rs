//! Two-party computation on secret shares, over oblivious transfer.
//!
//! Both parties run the same `async` code. Nothing here does I/O or needs a runtime: a
//! computation is suspended whenever it must hear from the other party, and [`Session`]
//! hands over what it has to say and takes the answer.

mod arithmetic;
mod equality;
mod gates;
mod gmw;
mod party;
mod session;
#[cfg(test)]
pub(crate) mod tests;

pub(crate) use arithmetic::{Ring, Slot, Wide};
pub(crate) use gates::{
    AndInputs, ClientGates, GateCost, Gates, GroupShares, LiftedBits, ServerGates,
};
pub(crate) use party::{Party, Role};
pub(crate) use session::{Conversation, Pace, Session, Turn};
