//! One party, with an OT extension in each direction.

use super::session::Conversation;
use crate::codec::Reader;
use crate::crypto::ot::{Receiver, ReceiverSetup, Rows, Sender, SenderSetup};
use crate::crypto::random::Generator;
use crate::error::Result;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Role {
    /// Speaks first, and alone learns the result.
    Client,
    Server,
}

pub(crate) struct Party {
    pub role: Role,
    pub conversation: Conversation,
    /// Whether the client too must prove that it receives honestly.
    pub checks_client: bool,
    pub(super) receiver: Receiver,
    pub(super) sender: Sender,
    pub(super) generator: Generator,
}

/// The sender's side of some 1-of-2 transfers.
pub(super) struct Offers {
    rows: Rows<1>,
    delta: [u128; 1],
}

impl Offers {
    /// For each transfer, `words` pads for choice 0 and then as many for choice 1.
    pub fn pads(&self, words: usize) -> Vec<u128> {
        self.rows.pads(&[[0], self.delta], words)
    }
}

impl Party {
    /// Runs the base transfers. Only the client makes 1-of-16 choices, which need wider rows.
    pub async fn connect(role: Role, conversation: Conversation) -> Result<Self> {
        let (receives, sends) = if role == Role::Client { (2, 1) } else { (1, 2) };
        let receiver = conversation.write(|message| ReceiverSetup::start(receives, message));
        let sender = conversation.write(|message| SenderSetup::start(sends, message));
        let sender =
            conversation.read(SenderSetup::AWAITED_BYTES, |message| sender.finish(message)).await?;
        let receiver =
            conversation.read(receiver.awaited_bytes(), |message| receiver.finish(message)).await?;
        let generator = Generator::fresh();
        Ok(Self { role, conversation, checks_client: false, receiver, sender, generator })
    }

    pub fn is_client(&self) -> bool {
        self.role == Role::Client
    }

    /// Receives in 1-of-2 transfers. The server proves that it does so honestly, or it could
    /// get both pads and with them the client's shares.
    pub(super) fn choose(&mut self, choices: &[bool]) -> Rows<1> {
        self.conversation.write(|message| match self.role {
            Role::Client if !self.checks_client => self.receiver.choose(choices, message),
            _ => self.receiver.choose_checked(choices, message),
        })
    }

    /// The other side of [`Self::choose`].
    pub(super) async fn offer(&mut self, count: usize) -> Result<Offers> {
        let sender = &mut self.sender;
        let rows = match self.role {
            Role::Server if !self.checks_client => {
                self.conversation.read(16 * count, |message| sender.extend(count, message)).await
            }
            _ => {
                let extend = |message: &mut Reader| sender.extend_checked(count, message);
                self.conversation.read(Sender::checked_bytes(count), extend).await
            }
        };
        Ok(Offers { rows: rows?, delta: self.sender.delta() })
    }

    pub(super) fn random_bits(&mut self, count: usize) -> Vec<bool> {
        (0..count).map(|_| self.generator.array::<1>()[0] & 1 == 1).collect()
    }
}
