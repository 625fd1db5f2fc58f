//! The server's end of the gates. It makes every table, and masks each afresh.

use std::cell::RefCell;
use std::rc::Rc;

use ethnum::U256;

use super::groups::Leaves;
use super::{
    AndInputs, Gates, GroupShares, LiftedBits, MOST_INPUTS, STEP, next_cipher, second_hash_key,
    table_pad,
};
use crate::codec::{Reader, Writer, packed_bytes};
use crate::crypto::defence::Defence;
use crate::crypto::mpc::{Conversation, Ring, Role};
use crate::crypto::ot::Cipher;
use crate::crypto::silent::{SilentServer, follow, plant_together};
use crate::error::Result;

/// For each input of an AND gate, the entries of the table in which it is 1.
const ENTRIES_WITH: [u16; MOST_INPUTS as usize] = [0xaaaa, 0xcccc, 0xf0f0, 0xff00];

pub(crate) struct ServerGates {
    pub conversation: Conversation,
    pub silent: Rc<RefCell<SilentServer>>,
    pub hash_key: u128,
}

impl Gates for ServerGates {
    const ROLE: Role = Role::Server;

    async fn and(&mut self, columns: &[AndInputs]) -> Result<Vec<Vec<u8>>> {
        let conversation = &self.conversation.clone();
        let covers: Vec<Vec<u16>> = conversation.write_section(|reply| {
            let covers_of = |column: &AndInputs| {
                let mut covers = vec![0; column.shares.len()];
                for entries in &ENTRIES_WITH[..column.width as usize] {
                    self.draw(&mut covers, reply, |cover, [zero, one]| {
                        *cover ^= table_pad(zero) & !entries | table_pad(one) & entries;
                    });
                }
                covers
            };
            columns.iter().map(covers_of).collect()
        });
        conversation.hand_over().await;

        let mut outputs = Vec::new();
        for (AndInputs { width, shares }, covers) in columns.iter().zip(covers) {
            let (count, entries) = (shares.len(), 1u32 << width);
            let shifts = read_bytes(conversation, count, *width).await?;
            let mut masks =
                bytemuck::cast_slice(&Cipher::random_words(count.div_ceil(16)))[..count].to_vec();
            masks
                .iter_mut()
                .for_each(|mask: &mut u8| *mask &= u8::from(Defence::GateMasks.is_up()));
            let (all_set, used) = (entries as u8 - 1, u16::MAX >> (16 - entries));
            let tables = (0..count).map(|gate| {
                let outputs = 1 << (all_set ^ shares[gate] ^ shifts[gate]);
                u64::from((outputs ^ u16::from(masks[gate]).wrapping_neg() ^ covers[gate]) & used)
            });
            conversation.write(|reply| _ = reply.packed(tables, entries));
            outputs.push(masks);
        }
        Ok(outputs)
    }

    /// With choice 0 the client's share of a bit is its pad. With choice 1 it is its pad plus a
    /// correction, which makes it the other pad plus what the choice changes in the bit.
    async fn lift(&mut self, columns: &[LiftedBits]) -> Result<Vec<Vec<u64>>> {
        let conversation = &self.conversation.clone();
        let drawn: Vec<(Vec<u64>, Vec<u64>)> = conversation.write_section(|reply| {
            let draw = |LiftedBits { shares, .. }: &LiftedBits| {
                let (mut zeros, mut gaps) =
                    (Vec::with_capacity(shares.len()), vec![0; shares.len()]);
                self.draw(&mut gaps, reply, |gap, [zero, one]| {
                    zeros.push(zero);
                    *gap = zero.wrapping_sub(one);
                });
                (zeros, gaps)
            };
            columns.iter().map(draw).collect()
        });
        conversation.hand_over().await;

        let mut lifted = Vec::new();
        for (LiftedBits { ring_bits, shares }, (mut zeros, gaps)) in columns.iter().zip(drawn) {
            // What each bit is if the transfer's choice is 0.
            let mut bits = read_bytes(conversation, shares.len(), 1).await?;
            bits.iter_mut().zip(shares).for_each(|(bit, own)| *bit ^= own);
            let corrections = gaps.iter().zip(&bits).map(|(gap, bit)| {
                gap.wrapping_add(1).wrapping_sub(2 * u64::from(*bit)) & u64::MAX >> (64 - ring_bits)
            });
            conversation.write(|reply| _ = reply.packed(corrections, *ring_bits));
            zeros
                .iter_mut()
                .zip(bits)
                .for_each(|(zero, bit)| *zero = u64::from(bit).wrapping_sub(*zero));
            lifted.push(zeros);
        }
        Ok(lifted)
    }

    async fn route(&mut self, rows: &[U256], _: &[u32], totals: &mut GroupShares) -> Result<()> {
        let Self { conversation, silent, hash_key } = self;
        let (depth, columns, batch) = (totals.depth, totals.columns(), totals.batch_rows());
        let (count, delta) = (depth * rows.len() / columns, silent.borrow().delta());
        let mut levels = conversation
            .write_section(|reply| silent.borrow_mut().transfers(count, reply).to_vec());
        conversation.hand_over().await;
        conversation.read(count.div_ceil(8), |message| follow(&mut levels, delta, message)).await?;

        conversation.write(|reply| {
            for (levels, rows) in levels.chunks(batch * depth).zip(rows.chunks(batch * columns)) {
                let leaves = plant_together(&next_cipher(hash_key), delta, levels, depth, reply);
                let mut leaves = Leaves::new(next_cipher(hash_key), leaves);
                for column in 0..columns {
                    let mut sums = totals.enter_pads(Role::Server, column, &mut leaves);
                    for (sum, share) in sums.iter_mut().zip(rows[column..].iter().step_by(columns))
                    {
                        *sum = sum.wrapping_add(*share);
                    }
                    totals.ring(column).write(&sums, reply);
                }
            }
        });
        Ok(())
    }
}

impl ServerGates {
    /// Gates for a second lane. Both draw from one generator, in the order of the server's replies.
    pub fn second(&self) -> Self {
        let (conversation, silent) = (self.conversation.clone(), self.silent.clone());
        Self { conversation, silent, hash_key: second_hash_key(self.hash_key) }
    }

    /// Gives `each` one of `slots` after another, with the pads of a new transfer.
    fn draw<T>(
        &mut self,
        slots: &mut [T],
        reply: &mut Writer,
        mut each: impl FnMut(&mut T, [u64; 2]),
    ) {
        let mut silent = self.silent.borrow_mut();
        let (delta, mut ones) = (silent.delta(), [0; STEP]);
        for slots in slots.chunks_mut(STEP) {
            let (zeros, ones) = (silent.transfers(slots.len(), reply), &mut ones[..slots.len()]);
            ones.iter_mut().zip(&*zeros).for_each(|(one, zero)| *one = zero ^ delta);
            let cipher = next_cipher(&mut self.hash_key);
            cipher.hash(zeros, |at| at as u128);
            cipher.hash(ones, |at| at as u128);
            for ((slot, zero), one) in slots.iter_mut().zip(zeros).zip(ones) {
                each(slot, [*zero as u64, *one as u64]);
            }
        }
    }
}

/// Reads `count` packed numbers of up to eight bits.
async fn read_bytes(conversation: &Conversation, count: usize, bits: u32) -> Result<Vec<u8>> {
    let read = |from: &mut Reader| Ok(from.packed(count, bits)?.map(|byte| byte as u8).collect());
    conversation.read(packed_bytes(count, bits), read).await
}
