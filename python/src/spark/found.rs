//! The answer to one part of an intersection or a join, for the caller's rows to be passed by.

use std::collections::HashMap;

use pgpsi_core::query::{Joined, RowGroups};
use pgpsi_core::run::KeyName;
use pyo3::prelude::*;

/// A piece of a join ends with the key that takes it past either.
const PIECE_ROWS: usize = 1 << 16;
const PIECE_BYTES: usize = 8 << 20;

#[pyclass(frozen, module = "pgpsi._native")]
pub struct Found {
    /// The keys that match, each with its group of rows in a join.
    matches: HashMap<KeyName, u32>,
    rows: Option<RowGroups>,
    columns: usize,
}

/// As [`super::chunk::Texts`], but with bytes that may be no text.
#[derive(Clone, IntoPyObject)]
struct Values(Vec<u8>, Vec<u8>, Vec<u8>);

#[pymethods]
impl Found {
    /// Looks up the caller's rows from `start` on. It gives the row to go on from, and for each row
    /// of the answer the 32-bit position of the caller's and the owner's values.
    fn piece(&self, names: &[u8], start: usize) -> (usize, Vec<u8>, Vec<Values>) {
        let (names, mut positions) = (names.as_chunks().0, Vec::new());
        let empty = Values(0_i64.to_ne_bytes().into(), Vec::new(), Vec::new());
        let mut columns = vec![empty; self.columns];
        for (position, name) in names.iter().enumerate().skip(start) {
            let Some(group) = self.matches.get(name) else { continue };
            let Some(rows) = &self.rows else {
                positions.push((position as u32).to_ne_bytes());
                continue;
            };
            for row in rows.rows(*group as usize) {
                positions.push((position as u32).to_ne_bytes());
                columns.iter_mut().zip(row).for_each(|(column, value)| column.push(value));
            }
            let bytes: usize = columns.iter().map(|column| column.1.len()).sum();
            if positions.len() > PIECE_ROWS || bytes > PIECE_BYTES {
                return (position + 1, positions.into_flattened(), columns);
            }
        }
        (names.len(), positions.into_flattened(), columns)
    }
}

impl Found {
    pub fn of_matches(names: Vec<KeyName>, matches: &[bool]) -> Self {
        let groups = Vec::from_iter(matches.iter().map(|matches| u32::from(*matches)));
        Self { matches: matching(names, groups), rows: None, columns: 0 }
    }

    pub fn of_rows(names: Vec<KeyName>, joined: Joined, columns: usize) -> Self {
        Self { matches: matching(names, joined.group_of), rows: Some(joined.groups), columns }
    }
}

impl Values {
    fn push(&mut self, value: Option<&[u8]>) {
        let Self(offsets, bytes, is_present) = self;
        bytes.extend_from_slice(value.unwrap_or_default());
        offsets.extend((bytes.len() as i64).to_ne_bytes());
        is_present.push(value.is_some().into());
    }
}

/// Group 0 is that of the keys that match nothing.
fn matching(names: Vec<KeyName>, groups: Vec<u32>) -> HashMap<KeyName, u32> {
    let mut matches = HashMap::with_capacity(groups.iter().filter(|group| **group > 0).count());
    matches.extend(names.into_iter().zip(groups).filter(|(_, group)| *group > 0));
    matches
}
