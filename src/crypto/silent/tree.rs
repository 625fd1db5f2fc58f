//! Trees of seeds, of which the client learns every leaf but one that the server cannot tell.
//!
//! These are the half-trees of Guo, Yang, Wang, Zhang, Xie, Zhang and Liu (2023). A node `x`
//! has the children `H(x)` and `x ⊕ H(x)`, so every level sums to `Δ`. A level takes one
//! correlated transfer, and one word from the server: the sum of its left children, under the
//! transfer's `b`. The client ends with the server's leaves, but for `Δ` added to one.
//!
//! Which leaf that is follows from the choice bits of the transfers, whatever the server sends.

use crate::codec::{Reader, Writer};
use crate::crypto::gf128::Register;
use crate::crypto::ot::Cipher;
use crate::error::Result;

/// Nodes that are hashed together.
const STEP: usize = 256;

/// The server's leaves, whose lowest bits are 0. There are `2^levels.len()`.
pub(super) fn plant(
    cipher: &Cipher,
    delta: u128,
    levels: &[u128],
    leaves: &mut [u128],
    reply: &mut Writer,
) {
    (leaves[0], leaves[1]) = (levels[0], levels[0] ^ delta);
    for (level, pad) in levels.iter().enumerate().skip(1) {
        let left = branch(cipher, &mut leaves[..2 << level], kept_bits(level, levels));
        reply.raw(&(left ^ pad).to_le_bytes());
    }
}

/// The client's leaves, and which of them differs from the server's. Only that one's lowest
/// bit is 1.
pub(super) fn copy(
    cipher: &Cipher,
    levels: &[u128],
    leaves: &mut [u128],
    reply: &mut Reader,
) -> Result<usize> {
    // The node that the client lacks is held with `Δ` added, so that each level sums to zero.
    let away = |transfer: u128| (!transfer & 1) as usize;
    (leaves[0], leaves[1]) = (levels[0], levels[0]);
    let mut lacking = away(levels[0]);
    for (level, pad) in levels.iter().enumerate().skip(1) {
        let kept = kept_bits(level, levels);
        let left = branch(cipher, &mut leaves[..2 << level], kept);
        let correction = (u128::from_le_bytes(reply.array()?) ^ pad ^ left) & kept;
        leaves[lacking] ^= correction;
        leaves[lacking + (1 << level)] ^= correction;
        lacking += away(*pad) << level;
    }
    leaves[lacking] |= 1;
    Ok(lacking)
}

/// Many small trees at once. `levels` has `depth` transfers for one tree after another, whose
/// choices the client has set. The result has the first leaf of each, then the second, and so on.
pub(crate) fn plant_together(
    cipher: &Cipher,
    delta: u128,
    levels: &[u128],
    depth: usize,
    reply: &mut Writer,
) -> Vec<u128> {
    let trees = levels.len() / depth;
    let mut leaves = vec![0; trees << depth];
    for (tree, levels) in levels.chunks(depth).enumerate() {
        (leaves[tree], leaves[trees + tree]) = (levels[0], levels[0] ^ delta);
    }
    for level in 1..depth {
        let lefts = branch_together(cipher, &mut leaves[..trees << (level + 1)], trees);
        for (left, levels) in lefts.iter().zip(levels.chunks(depth)) {
            reply.raw(&(left ^ levels[level]).to_le_bytes());
        }
    }
    leaves
}

/// The client's side of [`plant_together`]. Each tree's choices are the complements of the bits of
/// its `lacking` leaf, which comes out with `Δ` added.
pub(crate) fn copy_together(
    cipher: &Cipher,
    levels: &[u128],
    lacking: &[u32],
    reply: &mut Reader,
) -> Result<Vec<u128>> {
    let (trees, depth) = (lacking.len(), levels.len() / lacking.len());
    let mut leaves = vec![0; trees << depth];
    for (tree, levels) in levels.chunks(depth).enumerate() {
        (leaves[tree], leaves[trees + tree]) = (levels[0], levels[0]);
    }
    for level in 1..depth {
        let lefts = branch_together(cipher, &mut leaves[..trees << (level + 1)], trees);
        for (tree, (left, levels)) in lefts.iter().zip(levels.chunks(depth)).enumerate() {
            let correction = u128::from_le_bytes(reply.array()?) ^ levels[level] ^ left;
            let node = lacking[tree] as usize % (1 << level);
            leaves[node * trees + tree] ^= correction;
            leaves[(node + (1 << level)) * trees + tree] ^= correction;
        }
    }
    Ok(leaves)
}

/// [`branch`], with a sum for each tree.
fn branch_together(cipher: &Cipher, nodes: &mut [u128], trees: usize) -> Vec<u128> {
    branch(cipher, nodes, u128::MAX);
    let mut sums = vec![0; trees];
    for lefts in nodes[..nodes.len() / 2].chunks(trees) {
        sums.iter_mut().zip(lefts).for_each(|(sum, left)| *sum ^= left);
    }
    sums
}

fn kept_bits(level: usize, levels: &[u128]) -> u128 {
    !u128::from(level + 1 == levels.len())
}

/// Replaces the nodes in the first half by their left children, whose sum it returns, and puts
/// their right children in the second.
///
/// `H(x) = π(σ(x)) ⊕ σ(x)` is circular correlation robust (Guo, Katz, Wang and Yu, 2020).
fn branch(cipher: &Cipher, nodes: &mut [u128], kept: u128) -> u128 {
    let (high, kept) = (Register::new(u128::MAX << 64), Register::new(kept));
    let sigma = |node: Register| node.swap_halves() ^ (node & high);
    let (mut sum, (left, right)) = (Register::new(0), nodes.split_at_mut(nodes.len() / 2));
    for (left, right) in left.chunks_mut(STEP).zip(right.chunks_mut(STEP)) {
        for (node, spare) in left.iter().zip(right.iter_mut()) {
            *spare = sigma(Register::new(*node)).word();
        }
        cipher.encrypt(right);
        for (left, right) in left.iter_mut().zip(right) {
            let node = Register::new(*left);
            let child = (Register::new(*right) ^ sigma(node)) & kept;
            (*left, *right) = (child.word(), (child ^ (node & kept)).word());
            sum = sum ^ child;
        }
    }
    sum.word()
}

/// Hashes the leaves, so that they no longer sum to `Δ`, and returns their new sum.
///
/// The hash is not the tree's: it must hide any multiple of `Δ` that the client picks.
pub(super) fn scramble(cipher: &Cipher, leaves: &mut [u128]) -> u128 {
    cipher.hash(leaves, |leaf| leaf as u128);
    leaves.iter().fold(0, |sum, leaf| sum ^ leaf)
}
