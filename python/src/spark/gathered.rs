//! The keys of a bucket or of a part, gathered from all chunks.

use std::collections::HashMap;
use std::mem::take;

use pgpsi_core::codec::Reader;
use pgpsi_core::key::{Digest, GivenKeys, SortedKeys};
use pgpsi_core::query::Report;
use pgpsi_core::run::name_of;
use pgpsi_core::{Error, ErrorKind, Result};
use pyo3::prelude::*;

use super::detached;

/// Past so many, repeats are shed. A part without repeats usually has fewer.
const FIRST_SHEDDING: usize = 5 << 18;

#[pyclass(module = "pgpsi._native")]
pub struct Gathered {
    keys: Vec<Key>,
    next_shedding: usize,
    /// Of all that was added, in whatever order. Without groups or dates it is [`checksum`].
    #[pyo3(get)]
    checksum: u64,
    /// Without groups or dates.
    report: Option<Report>,
    /// The number of each of the caller's groups, by its identity.
    numbers: HashMap<i64, u32>,
}

#[derive(Clone, Copy)]
struct Key {
    digest: Digest,
    group: u32,
    day: Option<i32>,
}

impl Key {
    fn checksum(self) -> u64 {
        let day = self.day.map_or(0, |day| 1 << 32 | u64::from(day as u32));
        let odd = 1 + 2 * (u64::from(self.group) << 33 | day);
        checksum(&name_of(&self.digest)).wrapping_mul(odd)
    }
}

/// Of the names of some keys, in whatever order.
pub fn checksum(names: &[u8]) -> u64 {
    names.as_chunks().0.iter().fold(0, |sum, word| sum.wrapping_add(u64::from_le_bytes(*word)))
}

#[pymethods]
impl Gathered {
    /// Takes one chunk's keys of one bucket.
    fn add(&mut self, py: Python, keys: &[u8]) -> PyResult<()> {
        detached(py, || {
            let mut reader = Reader::message(keys);
            while !reader.is_empty() {
                let key = self.read(&mut reader)?;
                self.checksum = self.checksum.wrapping_add(key.checksum());
                self.keys.push(key);
                if self.keys.len() == self.next_shedding {
                    self.shed_repeats();
                }
            }
            Ok(())
        })
    }
}

impl Gathered {
    pub fn new(report: Option<Report>, groups: Vec<i64>) -> Self {
        let numbers = groups.into_iter().zip(0..).collect();
        Self { keys: Vec::new(), next_shedding: FIRST_SHEDDING, checksum: 0, report, numbers }
    }

    /// The keys, and any report with their groups and dates.
    pub fn take(&mut self) -> Result<(SortedKeys, Option<Report>)> {
        let (keys, mut report) = (take(&mut self.keys), self.report.clone());
        if let Some(Report { own_groups, window, .. }) = &mut report {
            if let Some(groups) = own_groups {
                groups.extend(keys.iter().map(|key| key.group));
            }
            if let Some(window) = window {
                window.dates.extend(keys.iter().map(|key| key.day));
            }
        }
        let digests = Vec::from_iter(keys.iter().map(|key| Some(key.digest)));
        drop(keys);
        Ok((digests.sorted()?, report))
    }

    fn read(&self, reader: &mut Reader) -> Result<Key> {
        let mut key = Key { digest: Digest(reader.array()?), group: 0, day: None };
        let Some(report) = &self.report else { return Ok(key) };
        if report.own_groups.is_some() {
            key.group = *self.numbers.get(&(reader.u64()? as i64)).ok_or_else(|| {
                Error::new(ErrorKind::InvalidArgument, "a key is in a group that was not planned")
                    .with_hint("The data must not change while it is being asked about.")
            })?;
        }
        if report.window.is_some() {
            key.day = reader.option(Reader::u32)?.map(|day| day as i32);
        }
        Ok(key)
    }

    /// A key counts once in a group, from its earliest date.
    fn shed_repeats(&mut self) {
        self.keys.sort_unstable_by_key(|key| (key.digest, key.group, key.day.is_none(), key.day));
        self.keys.dedup_by_key(|key| (key.digest, key.group));
        self.next_shedding = FIRST_SHEDDING.max(self.keys.len() * 3 / 2);
    }
}
