//! Solving for the cells.
//!
//! A key that is alone in one of its cells can be settled last, through that cell, so it is
//! *peeled* off, which leaves others alone. The few keys that never peel, the *core*, are
//! solved by elimination. None of this depends on the values.

use super::size::Size;
use super::{DENSE_CELLS, DenseSums, Footprint};
use crate::crypto::gf128::Register;
use crate::crypto::ot::Cipher;
use crate::crypto::random::random;
use crate::error::{Error, ErrorKind, Result};

/// A larger core counts as a failure. Cores are of a few keys, or else of half a cluster.
pub(super) const MOST_CORE_KEYS: usize = 256;

/// How to encode any values for one set of keys.
pub(crate) struct Encoder {
    cells: usize,
    /// In the order of settling, each with the cell that settles it first.
    peeled: Vec<Placed>,
    core: Vec<Equation>,
}

#[derive(Clone, Copy, Default)]
struct Placed {
    footprint: Footprint,
    /// Where its value is.
    number: u32,
}

/// The sum of these cells must be that of these keys' values. The first cell settles it.
struct Equation {
    cells: Vec<u32>,
    keys: Vec<u32>,
}

fn failure() -> Error {
    Error::new(ErrorKind::Internal, "could not encode the keys")
        .with_detail("This happens by chance, to fewer than one table in a million million.")
        .with_hint("Run the query again.")
}

impl Encoder {
    pub(super) fn new(size: Size, footprints: &[Footprint]) -> Result<Self> {
        let (mut keys, ends) = by_cluster(size, footprints)?;
        let (mut peeler, mut core, mut settled, mut start) = (Peeler::default(), Vec::new(), 0, 0);
        for (cluster, end) in ends.into_iter().enumerate() {
            peeler.peel(&keys[start..end], cluster * 3 * size.third, 3 * size.third, &mut core);
            if core.len() > MOST_CORE_KEYS {
                return Err(failure());
            }
            let room = &mut keys[settled..][..peeler.peeled.len()];
            room.iter_mut().zip(peeler.peeled.iter().rev()).for_each(|(room, key)| *room = *key);
            (settled, start) = (settled + peeler.peeled.len(), end);
        }
        keys.truncate(settled);
        let core = eliminate(&core, size.cells()).ok_or_else(failure)?;
        Ok(Self { cells: size.cells(), peeled: keys, core })
    }

    /// A table in which each footprint has its value. The cells that this leaves free are random.
    pub fn encode(&self, values: &[u128]) -> Vec<u128> {
        let (mut cells, coins) = (vec![0; self.cells], Cipher::new(random()));
        (0..).step_by(1024).zip(cells.chunks_mut(1024)).for_each(|(at, run)| coins.stream(at, run));
        for equation in self.core.iter().rev() {
            let sum =
                |words: &[u128], of: &[u32]| of.iter().fold(0, |sum, at| sum ^ words[*at as usize]);
            cells[equation.cells[0] as usize] ^=
                sum(&cells, &equation.cells) ^ sum(values, &equation.keys);
        }
        let dense = DenseSums::new(&cells);
        for Placed { footprint, number } in &self.peeled {
            let wrong = dense.decode(&cells, footprint) ^ Register::new(values[*number as usize]);
            let cell = &mut cells[footprint.sparse[0] as usize];
            *cell = (Register::new(*cell) ^ wrong).word();
        }
        cells
    }
}

/// The keys in the order of their clusters, and where each cluster's end.
fn by_cluster(size: Size, footprints: &[Footprint]) -> Result<(Vec<Placed>, Vec<usize>)> {
    let (mut next, mut total) = (vec![0; size.clusters], 0);
    footprints.iter().for_each(|footprint| next[usize::from(footprint.cluster)] += 1);
    for next in &mut next {
        if *next > size.cluster_keys {
            return Err(failure());
        }
        total += std::mem::replace(next, total);
    }
    let mut keys = vec![Placed::default(); footprints.len()];
    for (number, footprint) in (0..).zip(footprints) {
        let next = &mut next[usize::from(footprint.cluster)];
        keys[*next] = Placed { footprint: *footprint, number };
        *next += 1;
    }
    Ok((keys, next))
}

/// Memory for peeling one cluster after another. Its keys and cells are numbered in 16 bits.
#[derive(Default)]
struct Peeler {
    /// For each cell, the sum of its keys' numbers above their count.
    tallies: Vec<u32>,
    cells_of: Vec<[u16; 3]>,
    lonely: Vec<u16>,
    /// Each key that peels, above the cell that it is alone in.
    order: Vec<u32>,
    peeled: Vec<Placed>,
}

impl Peeler {
    fn peel(&mut self, keys: &[Placed], first_cell: usize, cells: usize, core: &mut Vec<Placed>) {
        self.cells_of.clear();
        let within =
            |key: &Placed| key.footprint.sparse.map(|cell| (cell as usize - first_cell) as u16);
        self.cells_of.extend(keys.iter().map(within));
        self.find_order(cells);
        self.peeled.clear();
        self.peeled.extend(self.order.iter().map(|step| {
            let (mut key, own) = (keys[(step >> 16) as usize], first_cell as u32 + (step & 0xffff));
            let [a, b, c] = key.footprint.sparse;
            let other = if own == a { b } else { a };
            key.footprint.sparse = [own, other, a ^ b ^ c ^ own ^ other];
            key
        }));
        if self.peeled.len() < keys.len() {
            let stuck =
                |cells: &[u16; 3]| cells.iter().all(|cell| self.tallies[usize::from(*cell)] != 0);
            core.extend(
                keys.iter()
                    .zip(&self.cells_of)
                    .filter(|(_, cells)| stuck(cells))
                    .map(|(key, _)| key),
            );
        }
    }

    /// The loops avoid branches on the tallies, which no processor could predict.
    fn find_order(&mut self, cells: usize) {
        self.tallies.clear();
        self.tallies.resize(cells, 0);
        self.lonely.resize(cells + 1, 0);
        self.order.resize(self.cells_of.len() + 1, 0);
        let (tallies, lonely, order) =
            (&mut self.tallies[..], &mut self.lonely[..], &mut self.order[..]);
        for (key, cells) in (0u32..).zip(&self.cells_of) {
            for cell in cells.map(usize::from) {
                tallies[cell] = tallies[cell].wrapping_add(key << 16 | 1);
            }
        }
        let (mut head, mut tail, mut found) = (0, 0, 0);
        for (cell, tally) in tallies.iter().enumerate() {
            lonely[tail] = cell as u16;
            tail += usize::from(*tally as u16 == 1);
        }
        while head < tail {
            // The tally is zero if the key has meanwhile been peeled through another cell.
            let tally = tallies[usize::from(lonely[head])];
            order[found] = tally & !0xffff | u32::from(lonely[head]);
            (head, found) = (head + 1, found + (tally & 1) as usize);
            for cell in self.cells_of[(tally >> 16) as usize] {
                let left = tallies[usize::from(cell)].wrapping_sub(tally);
                tallies[usize::from(cell)] = left;
                lonely[tail] = cell;
                tail += usize::from(left as u16 == 1) & tally as usize;
            }
        }
        self.order.truncate(found);
    }
}

/// Equations that are equivalent to the core's, where none has the first cell of an earlier one.
fn eliminate(core: &[Placed], cells: usize) -> Option<Vec<Equation>> {
    let mut equations: Vec<Equation> = Vec::new();
    for Placed { footprint, number } in core {
        let dense = (0..DENSE_CELLS).filter(|bit| footprint.dense[bit / 8] >> (bit % 8) & 1 == 1);
        let dense = dense.map(|bit| (cells - DENSE_CELLS + bit) as u32);
        let mut new = Equation {
            cells: footprint.sparse.into_iter().chain(dense).collect(),
            keys: vec![*number],
        };
        for earlier in &equations {
            if new.cells.contains(&earlier.cells[0]) {
                new = Equation {
                    cells: in_one(&new.cells, &earlier.cells),
                    keys: in_one(&new.keys, &earlier.keys),
                };
            }
        }
        new.cells.first()?;
        equations.push(new);
    }
    Some(equations)
}

/// What is in exactly one of two sets.
fn in_one(a: &[u32], b: &[u32]) -> Vec<u32> {
    let mut both = [a, b].concat();
    both.sort();
    both.chunk_by(u32::eq).filter(|run| run.len() == 1).map(|run| run[0]).collect()
}
