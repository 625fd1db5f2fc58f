//! `intersect` and `join`: Rindal and Schoppmann's PSI (2021), with Raghuraman and Rindal's
//! key-value store (2022).
//!
//! For each slice the two sides make a VOLE `c = b + Δ·a`. The client encodes a *table* `P` in
//! which each of its keys `x` decodes to `H(x)`, and sends `P + a`. The server sets
//! `K = b + Δ·(P + a)`, which is `c + Δ·P`. Decoding is linear, so for any key `y`
//!
//! `Decode(K, y) − Δ·H(y) = Decode(c, y) + Δ·(Decode(P, y) − H(y))`.
//!
//! The server can compute the left side. The client knows the right side where it encoded `y`,
//! and elsewhere lacks a multiple of `Δ`. A key's *mask* and the pads of its payloads are hashes
//! of that value. The server sends its keys' masks in *pieces*, which are finer ranges of digests.
//!
//! The server learns the number of keys, even if it cheats. The client learns its answer and
//! the number of keys; in a join also each column's width, and the widths of the anonymous keys
//! that pass it. One that cheats can test about a key for each cell, which [`charge`] allows for.

mod client;
mod hashes;
mod payloads;
mod piece;
mod server;
#[cfg(test)]
mod tests;

pub(crate) use self::client::{Kept, keep, open_matches, open_rows};
pub(super) use self::client::{intersect, join};
pub(super) use self::server::serve;

use self::payloads::Columns;
use self::piece::PieceShape;
use super::slices::Slices;
use crate::crypto::okvs::Okvs;
use crate::crypto::silent;
use crate::host::Host;
use crate::protocol::parts::role::Cost;
use crate::query::{IndexInfo, QueryKind, Task};

/// The most client keys in a slice, on average. Larger ones would outgrow the cache.
const SLICE_KEYS: u64 = 1 << 17;
/// The same for the server's keys in a piece, unless their payloads would pass [`PIECE_BYTES`].
const PIECE_KEYS: usize = 1 << 16;
const PIECE_BYTES: usize = 2 << 20;
const LEAST_PIECE_KEYS: usize = 16;
/// A false match in a join would give garbage for rows, so it is never likelier than this.
const LEAST_JOIN_BITS: u8 = 40;
/// The most slices or pieces that one side works on at once, which bounds its memory.
const MOST_THREADS: usize = 4;

/// The first byte of each message after the two that set up the VOLE.
mod step {
    /// Asks for the trees of the next slice's VOLE.
    pub const TREES: u8 = 0;
    /// Brings the next slice's table, once all pieces of the last have been asked for.
    pub const TABLE: u8 = 1;
    /// Asks for the next piece.
    pub const PIECE: u8 = 2;
    /// Asks for the number of replies in the long table, and then for each.
    pub const LONG: u8 = 3;
}

fn threads(host: &dyn Host) -> usize {
    host.threads().clamp(1, MOST_THREADS)
}

/// The sizes of what the client sends, which follow from its number of keys alone.
#[derive(Clone, Copy)]
struct TableShape {
    keys: u64,
    /// Those of all parts, which have equally many.
    slices: Slices,
    /// The first of this part's, and their number.
    first: usize,
    count: usize,
    /// In the table of each slice.
    cells: usize,
}

impl TableShape {
    /// Without keys there is none, and no message is sent.
    fn new(task: &Task) -> Option<Self> {
        let (part, parts) = (task.part.number as usize, task.part.count as usize);
        let count = task.keys.div_ceil(parts as u64 * SLICE_KEYS) as usize;
        let slices = (count > 0).then(|| Slices::new(task.keys, parts * count))?;
        Some(Self {
            keys: task.keys,
            slices,
            first: part * count,
            count,
            cells: Okvs::cells_for(slices.capacity()),
        })
    }

    /// All that the part draws from the generator.
    fn transfers(self) -> usize {
        self.count * silent::transfers_for_vole(self.cells)
    }
}

/// The sizes of all messages, once the server has said how many keys it has, and how wide.
struct Geometry {
    tables: TableShape,
    pieces: Slices,
    piece: PieceShape,
    columns: Columns,
}

impl Geometry {
    fn new(task: &Task, tables: TableShape, keys: u64, bits: u8, columns: Columns) -> Self {
        let payload_bytes = columns.bytes();
        let piece_keys = (PIECE_BYTES / payload_bytes.max(1)).clamp(LEAST_PIECE_KEYS, PIECE_KEYS);
        let slices = tables.slices.count();
        let per_slice = keys.div_ceil(slices as u64 * piece_keys as u64).max(1) as usize;
        let pieces = Slices::new(keys, slices * per_slice);
        let bits = if task.kind() == QueryKind::Join { bits.max(LEAST_JOIN_BITS) } else { bits };
        let piece = PieceShape::new(pieces.capacity(), bits, task.keys, payload_bytes);
        Self { tables, pieces, piece, columns }
    }

    /// The client works on so many keys for every piece, or its time would show how many it has.
    fn client_keys_in_a_piece(&self) -> usize {
        Slices::new(self.tables.keys, self.pieces.count()).capacity()
    }

    /// Those of the part.
    fn own_pieces(&self) -> std::ops::Range<usize> {
        let TableShape { first, count, .. } = self.tables;
        first * self.pieces_per_slice()..(first + count) * self.pieces_per_slice()
    }

    fn pieces_per_slice(&self) -> usize {
        self.pieces.count() / self.tables.slices.count()
    }
}

/// A cheater can encode a key for each cell, so a key pays for at most a cell and a half. That
/// is more than the number of keys only for tables of up to a thousand.
pub(super) fn charge(task: &Task) -> u64 {
    let cells = TableShape::new(task).map_or(0, |tables| tables.slices.count() * tables.cells);
    task.keys.max((2 * cells as u64).div_ceil(3))
}

pub(super) fn estimate(index: &IndexInfo, task: &Task, _cached: bool) -> Cost {
    let Some(tables) = TableShape::new(task) else { return Cost { bytes: 0.0, seconds: 0.02 } };
    let (keys, bits) = (index.sizes.keys, index.layout.false_match_bits);
    let geometry = Geometry::new(task, tables, keys, bits, Columns::guessed(index, task));
    let (slices, pieces) = (tables.slices.count() as f64, geometry.pieces.count() as f64);
    let slice_bytes = 16 * tables.cells + silent::vole_tree_bytes(tables.cells);
    let setup_bytes = f64::from(task.part.count) * silent::traffic(tables.transfers(), 0) as f64;
    let seconds_per_key = 0.12e-6 + 0.05e-6 * task.payloads().count() as f64;
    Cost {
        bytes: setup_bytes + slices * slice_bytes as f64 + pieces * geometry.piece.bytes() as f64,
        seconds: 0.02 + 0.15e-6 * task.keys as f64 + seconds_per_key * keys as f64,
    }
}
