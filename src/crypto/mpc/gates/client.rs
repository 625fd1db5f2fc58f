//! The client's end of the gates. All that it sends is under the transfers' random choices.

use super::{AndInputs, CountedBits, Gates, STEP, next_cipher, table_pad};
use crate::codec::{Reader, packed_bytes};
use crate::crypto::mpc::{Conversation, Role};
use crate::crypto::silent::SilentClient;
use crate::error::Result;

pub(crate) struct ClientGates {
    pub conversation: Conversation,
    pub silent: SilentClient,
    pub hash_key: u128,
}

impl Gates for ClientGates {
    const ROLE: Role = Role::Client;

    async fn and(&mut self, columns: &[AndInputs]) -> Result<Vec<Vec<u8>>> {
        let conversation = &self.conversation.clone();
        // For each gate, the entry that the client can open, and what covers that.
        let mut picks: Vec<_> =
            columns.iter().map(|own| vec![[0u16; 2]; own.shares.len()]).collect();
        let drawing = conversation.read_section(|reply| {
            for (column, picks) in columns.iter().zip(&mut picks) {
                for input in 0..column.width {
                    self.draw(picks, reply, |[entry, cover], choice, pad| {
                        *entry |= u16::from(choice) << input;
                        *cover ^= table_pad(pad);
                    })?;
                }
            }
            Ok(())
        });
        drawing.await?;
        for (AndInputs { width, shares }, picks) in columns.iter().zip(&picks) {
            let shifts = picks.iter().zip(shares).map(|([entry, _], own)| *entry as u8 ^ own);
            conversation.write(|message| _ = message.packed(shifts.map(u64::from), *width));
        }

        let mut outputs = Vec::new();
        for (column, picks) in columns.iter().zip(picks) {
            let (count, entries) = (picks.len(), 1 << column.width);
            let opening = conversation.read(packed_bytes(count, entries), |reply| {
                let open =
                    |(table, [entry, cover]): (u64, [u16; 2])| (table as u16 ^ cover) >> entry;
                Ok(reply
                    .packed(count, entries)?
                    .zip(picks)
                    .map(|gate| open(gate) as u8 & 1)
                    .collect())
            });
            outputs.push(opening.await?);
        }
        Ok(outputs)
    }

    async fn count(&mut self, columns: &[CountedBits]) -> Result<Vec<u64>> {
        let conversation = &self.conversation.clone();
        let mut choices: Vec<_> =
            columns.iter().map(|column| vec![0; column.shares.len()]).collect();
        let mut counts = vec![0u64; columns.len()];
        let drawing = conversation.read_section(|reply| {
            choices.iter_mut().zip(&mut counts).try_for_each(|(choices, count)| {
                self.draw(choices, reply, |slot, choice, pad| {
                    (*slot, *count) = (choice, count.wrapping_add(pad));
                })
            })
        });
        drawing.await?;
        for (column, choices) in columns.iter().zip(&choices) {
            let shifts = choices.iter().zip(&column.shares).map(|(choice, own)| choice ^ own);
            conversation.write(|message| _ = message.packed(shifts.map(u64::from), 1));
        }

        for ((column, choices), count) in columns.iter().zip(choices).zip(&mut counts) {
            let correcting =
                conversation.read(packed_bytes(choices.len(), column.ring_bits), |reply| {
                    for (correction, choice) in
                        reply.packed(choices.len(), column.ring_bits)?.zip(&choices)
                    {
                        *count = count.wrapping_add(correction & u64::from(*choice).wrapping_neg());
                    }
                    Ok(())
                });
            correcting.await?;
        }
        Ok(counts)
    }
}

impl ClientGates {
    /// Gives `each` one of `slots` after another, with the choice and the pad of a new transfer.
    fn draw<T>(
        &mut self,
        slots: &mut [T],
        reply: &mut Reader,
        mut each: impl FnMut(&mut T, u8, u64),
    ) -> Result<()> {
        let mut choices = [0; STEP];
        for slots in slots.chunks_mut(STEP) {
            let words = self.silent.transfers(slots.len(), reply)?;
            choices.iter_mut().zip(&*words).for_each(|(choice, word)| *choice = *word as u8 & 1);
            next_cipher(&mut self.hash_key).hash(words, |at| at as u128);
            for ((slot, choice), pad) in slots.iter_mut().zip(&choices).zip(words) {
                each(slot, *choice, *pad as u64);
            }
        }
        Ok(())
    }
}
