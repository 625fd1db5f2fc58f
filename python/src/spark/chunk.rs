//! Some of the caller's rows: their keys hashed, and dealt into buckets by ranges of digests.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};

use pgpsi_core::codec::{Reader, Writer};
use pgpsi_core::host::ProcessHost;
use pgpsi_core::key::{Digest, GivenKeys, KeyList};
use pgpsi_core::query::Part;
use pgpsi_core::run::{KeyName, name_of};
use pgpsi_core::{Error, ErrorKind, Result};
use pgpsi_driver::ReportDraft;
use pyo3::prelude::*;
use pyo3::pybacked::PyBackedBytes;
use pyo3::types::PyBytes;

use super::{SparkQuery, set_value};

/// Those of one of the caller's groups.
pub type Labels = Vec<Option<String>>;

/// A column as Arrow has it: 64-bit offsets, UTF-8, and a byte for each row that is 0 for NULL.
#[derive(FromPyObject)]
pub struct Texts(PyBackedBytes, PyBackedBytes, PyBackedBytes);

#[pyclass(frozen, module = "pgpsi._native")]
pub struct Chunk {
    buckets: Vec<Bucket>,
    /// An encoded [`Tally`].
    #[pyo3(get)]
    tally: Vec<u8>,
    /// For each of the caller's groups: its identity in all chunks, its first row, and its labels.
    #[pyo3(get)]
    groups: Vec<(i64, usize, Labels)>,
}

#[derive(Default)]
struct Bucket {
    /// For each row its digest, and in a report its group's identity and its date.
    keys: Writer,
    names: Vec<KeyName>,
    rows: Vec<[u8; 4]>,
}

/// The counts that the findings are made of.
pub struct Tally {
    pub survey: Vec<u8>,
    pub dated: u64,
    pub undated: u64,
}

#[pymethods]
impl Chunk {
    /// What [`super::Gathered`] takes.
    fn keys<'py>(&self, py: Python<'py>, bucket: usize) -> Bound<'py, PyBytes> {
        PyBytes::new(py, &self.buckets[bucket].keys.0)
    }

    /// What [`super::Found`] takes: the name of each row's key.
    fn names<'py>(&self, py: Python<'py>, bucket: usize) -> Bound<'py, PyBytes> {
        PyBytes::new(py, self.buckets[bucket].names.as_flattened())
    }

    /// The 32-bit position of each row that has a key, bucket after bucket, and how many each has.
    fn order(&self) -> (Vec<u8>, Vec<usize>) {
        let all = Vec::from_iter(self.buckets.iter().map(|bucket| bucket.rows.as_flattened()));
        (all.concat(), self.buckets.iter().map(|bucket| bucket.rows.len()).collect())
    }
}

impl Chunk {
    pub fn new(query: &SparkQuery, keys: &[Texts], own: &[Texts], count: u32) -> Result<Self> {
        let (digests, survey) = digests(query, keys)?;
        let draft = query.draft.clone().map(|draft| filled(draft, own, &digests)).transpose()?;
        let groups = draft.iter().flat_map(ReportDraft::groups);
        let hasher = BuildHasherDefault::<DefaultHasher>::new();
        let groups =
            Vec::from_iter(groups.map(|(row, of)| (hasher.hash_one(of) as i64, *row, of.clone())));

        let mut buckets = Vec::from_iter((0..count).map(|_| Bucket::default()));
        let mut tally = Tally { survey, dated: 0, undated: 0 };
        for (row, digest) in digests.iter().enumerate() {
            let Some(digest) = digest else { continue };
            let bucket = &mut buckets[Part::number_of(digest, count) as usize];
            bucket.keys.raw(&digest.0);
            bucket.names.push(name_of(digest));
            bucket.rows.push((row as u32).to_ne_bytes());
            let Some(report) = draft.as_ref().map(ReportDraft::report) else { continue };
            if let Some(numbers) = &report.own_groups {
                bucket.keys.u64(groups[numbers[row] as usize].0 as u64);
            }
            if let Some(window) = &report.window {
                let day = window.dates[row];
                *(if day.is_some() { &mut tally.dated } else { &mut tally.undated }) += 1;
                bucket.keys.option(day, |writer, day| _ = writer.u32(day as u32));
            }
        }
        Ok(Self { buckets, tally: tally.encode(), groups })
    }
}

impl Tally {
    fn encode(&self) -> Vec<u8> {
        let mut writer = Writer::new();
        writer.bytes(&self.survey).u64(self.dated).u64(self.undated);
        writer.finish()
    }

    pub fn decode(bytes: &[u8]) -> Result<Self> {
        let mut reader = Reader::message(bytes);
        Ok(Self { survey: reader.bytes()?.into(), dated: reader.u64()?, undated: reader.u64()? })
    }
}

impl Texts {
    fn rows(&self) -> usize {
        self.2.len()
    }

    /// Spark does not check that its strings are UTF-8.
    fn get(&self, row: usize) -> Result<Option<&str>> {
        let Self(offsets, bytes, is_present) = self;
        let offset = |at: usize| i64::from_ne_bytes(offsets.as_chunks().0[at]) as usize;
        let text = (is_present[row] != 0).then(|| &bytes[offset(row)..offset(row + 1)]);
        text.map(str::from_utf8).transpose().map_err(|_| {
            Error::new(ErrorKind::InvalidKey, "a string is not UTF-8")
                .with_hint("Tell Spark the encoding of the file that it came from.")
        })
    }
}

/// Each row's, and the summary of their survey.
fn digests(query: &SparkQuery, keys: &[Texts]) -> Result<(Vec<Option<Digest>>, Vec<u8>)> {
    let (mut survey, host) = (query.survey(), ProcessHost::new(1));
    let (mut list, mut texts) = (KeyList::new(&host), vec![None; keys.len()]);
    for row in 0..keys.first().map_or(0, Texts::rows) {
        for (text, column) in texts.iter_mut().zip(keys) {
            *text = column.get(row)?;
        }
        list.push(survey.read_text(&texts)?)?;
    }
    Ok((list.sorted()?.into_digests()?, survey.summary()))
}

fn filled(mut draft: ReportDraft, own: &[Texts], keys: &[Option<Digest>]) -> Result<ReportDraft> {
    for (row, key) in keys.iter().enumerate() {
        if key.is_none() {
            draft.push_keyless();
            continue;
        }
        for (column, texts) in own.iter().enumerate() {
            set_value(&mut draft, column, texts.get(row)?)?;
        }
        draft.push()?;
    }
    Ok(draft)
}
