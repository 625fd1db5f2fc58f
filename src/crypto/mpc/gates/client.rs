//! The client's end of the gates. All that it sends is under the transfers' random choices.

use std::cell::RefCell;
use std::rc::Rc;

use ethnum::U256;

use super::groups::Leaves;
use super::{
    AndInputs, Gates, GroupShares, LiftedBits, STEP, next_cipher, second_hash_key, table_pad,
};
use crate::codec::{Reader, packed_bytes};
use crate::crypto::mpc::{Conversation, Ring, Role};
use crate::crypto::silent::{SilentClient, choose, copy_together};
use crate::error::Result;

pub(crate) struct ClientGates {
    pub conversation: Conversation,
    pub silent: Rc<RefCell<SilentClient>>,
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

    async fn lift(&mut self, columns: &[LiftedBits]) -> Result<Vec<Vec<u64>>> {
        let conversation = &self.conversation.clone();
        let mut drawn: Vec<(Vec<u8>, Vec<u64>)> = Vec::new();
        let drawing = conversation.read_section(|reply| {
            columns.iter().try_for_each(|LiftedBits { shares, .. }| {
                let (mut choices, mut pads) =
                    (vec![0; shares.len()], Vec::with_capacity(shares.len()));
                self.draw(&mut choices, reply, |slot, choice, pad| {
                    *slot = choice;
                    pads.push(pad);
                })?;
                drawn.push((choices, pads));
                Ok(())
            })
        });
        drawing.await?;
        for (column, (choices, _)) in columns.iter().zip(&drawn) {
            let shifts = choices.iter().zip(&column.shares).map(|(choice, own)| choice ^ own);
            conversation.write(|message| _ = message.packed(shifts.map(u64::from), 1));
        }

        for (column, (choices, pads)) in columns.iter().zip(&mut drawn) {
            let correcting =
                conversation.read(packed_bytes(choices.len(), column.ring_bits), |reply| {
                    let corrections = reply.packed(choices.len(), column.ring_bits)?;
                    for ((correction, choice), pad) in corrections.zip(&*choices).zip(pads) {
                        *pad = pad.wrapping_add(correction & u64::from(*choice).wrapping_neg());
                    }
                    Ok(())
                });
            correcting.await?;
        }
        Ok(drawn.into_iter().map(|(_, shares)| shares).collect())
    }

    async fn route(
        &mut self,
        rows: &[U256],
        groups: &[u32],
        totals: &mut GroupShares,
    ) -> Result<()> {
        let Self { conversation, silent, hash_key } = self;
        let (depth, columns, batch) = (totals.depth, totals.columns(), totals.batch_rows());
        let drawing = conversation.read_section(|reply| {
            Ok(silent.borrow_mut().transfers(depth * groups.len(), reply)?.to_vec())
        });
        let levels = drawing.await?;
        // At each level it takes the side that does not lead to its group.
        let sides = groups.iter().flat_map(|group| (0..depth).map(move |at| group >> at & 1 == 0));
        conversation.write(|message| choose(&levels, sides, message));

        let batches = groups.chunks(batch).zip(levels.chunks(batch * depth));
        let reading = conversation.read(totals.reply_bytes(groups.len()), |reply| {
            for ((groups, levels), rows) in batches.zip(rows.chunks(batch * columns)) {
                let leaves = copy_together(&next_cipher(hash_key), levels, groups, reply)?;
                let mut leaves = Leaves::new(next_cipher(hash_key), leaves);
                for column in 0..columns {
                    // The pad of the leaf that it lacks is junk, which goes in and comes out again.
                    let sums = totals.enter_pads(Role::Client, column, &mut leaves);
                    let theirs = totals.ring(column).read(groups.len(), reply)?;
                    for (row, (group, sum)) in groups.iter().zip(sums).enumerate() {
                        let both = rows[row * columns + column].wrapping_add(theirs[row]);
                        totals.add(*group as usize, column, both.wrapping_sub(sum));
                    }
                }
            }
            Ok(())
        });
        reading.await
    }
}

impl ClientGates {
    /// Gates for a second lane. Both draw from one generator, in the order of the server's replies.
    pub fn second(&self) -> Self {
        let (conversation, silent) = (self.conversation.clone(), self.silent.clone());
        Self { conversation, silent, hash_key: second_hash_key(self.hash_key) }
    }

    /// Gives `each` one of `slots` after another, with the choice and the pad of a new transfer.
    fn draw<T>(
        &mut self,
        slots: &mut [T],
        reply: &mut Reader,
        mut each: impl FnMut(&mut T, u8, u64),
    ) -> Result<()> {
        let (mut silent, mut choices) = (self.silent.borrow_mut(), [0; STEP]);
        for slots in slots.chunks_mut(STEP) {
            let words = silent.transfers(slots.len(), reply)?;
            choices.iter_mut().zip(&*words).for_each(|(choice, word)| *choice = *word as u8 & 1);
            next_cipher(&mut self.hash_key).hash(words, |at| at as u128);
            for ((slot, choice), pad) in slots.iter_mut().zip(&choices).zip(words) {
                each(slot, *choice, *pad as u64);
            }
        }
        Ok(())
    }
}
