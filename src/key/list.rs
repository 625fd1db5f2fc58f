//! A list of keys of any length: hashed in batches, sorted, and freed of repeats.
//!
//! Digests are uniform, so their first byte deals them into buckets of equal size, of which only
//! one has to be in memory, and their next bits nearly sort a bucket. What stays in memory in the
//! end is four bytes for each given key.

use super::batch::KeyBatch;
use super::distinct::DistinctKeys;
use super::pile::{PIECE_RECORDS, Piece, Pile};
use super::{CanonicalKey, Digest};
use crate::error::{Error, ErrorKind, Result};
use crate::host::Host;

/// A digest, and the position at which it was given.
type Record = [u8; 36];

/// While sorting, this bit in place of a key's number marks the position of an equal key.
const SAME_AS: u32 = 1 << 31;

/// A bucket that grows past this, as by a key that is given millions of times, sheds its repeats.
const BUCKET_RECORDS: usize = 1 << 17;

/// Keys as they are given. Past a quarter of the host's memory, they go to a temporary file.
pub struct KeyList<'h> {
    host: Option<&'h dyn Host>,
    given: u32,
    batch: Box<KeyBatch>,
    buckets: Buckets,
}

/// A list that is ready to be asked about.
pub struct SortedKeys {
    pub(crate) distinct: DistinctKeys,
    /// For each given key, one more than its position among the distinct keys; 0 if it matches
    /// nothing.
    pub(crate) positions: Vec<u32>,
}

/// What a query takes as its keys, which may repeat: a list, or digests with `None` for a key
/// that matches nothing.
pub trait GivenKeys {
    fn sorted(self) -> Result<SortedKeys>;
}

struct Buckets {
    pile: Pile<36>,
    /// By the first byte of a digest: the records that are in no piece yet.
    open: Vec<Vec<Record>>,
    pieces: Vec<Vec<Piece<36>>>,
}

impl<'h> KeyList<'h> {
    pub fn new(host: &'h dyn Host) -> Self {
        Self::with_host(Some(host))
    }

    fn with_host(host: Option<&'h dyn Host>) -> Self {
        let (open, pieces) = (0..=u8::MAX).map(|_| Default::default()).unzip();
        let buckets = Buckets { pile: Pile::default(), open, pieces };
        Self { host, given: 0, batch: Box::new(KeyBatch::new()), buckets }
    }

    /// `None` is a key that matches nothing.
    #[inline]
    pub fn push(&mut self, key: Option<&CanonicalKey>) -> Result<()> {
        let Some(short) = key.filter(|key| key.bytes().len() <= KeyBatch::LONGEST_KEY) else {
            return self.push_digest(key.map(CanonicalKey::digest));
        };
        let position = self.next_position()?;
        self.batch.push(short.bytes(), position);
        if self.batch.is_full() { self.hash_batch() } else { Ok(()) }
    }

    fn push_digest(&mut self, digest: Option<Digest>) -> Result<()> {
        let position = self.next_position()?;
        digest.map_or(Ok(()), |digest| self.buckets.add(digest, position, self.host))
    }

    #[inline]
    fn next_position(&mut self) -> Result<u32> {
        if self.given == SAME_AS - 1 {
            return Err(too_many(self.given));
        }
        self.given += 1;
        Ok(self.given - 1)
    }

    fn hash_batch(&mut self) -> Result<()> {
        self.batch.take().try_for_each(|(digest, at)| self.buckets.add(digest, at, self.host))
    }
}

impl GivenKeys for KeyList<'_> {
    fn sorted(mut self) -> Result<SortedKeys> {
        self.hash_batch()?;
        let Buckets { pile, open, pieces } = self.buckets;
        let (mut distinct, mut positions) = (DistinctKeys::default(), vec![0; self.given as usize]);
        let (mut bucket, mut has_shed) = (Bucket::default(), false);
        for (pieces, open) in pieces.into_iter().zip(open) {
            self.host.map_or(Ok(()), Host::poll)?;
            bucket.records.clear();
            let mut most = BUCKET_RECORDS;
            for piece in pieces {
                bucket.records.extend_from_slice(&pile.read(&piece, 0..piece.len())?);
                if bucket.records.len() > most {
                    bucket.shed_repeats(&mut positions);
                    (most, has_shed) = (most.max(2 * bucket.records.len()), true);
                }
            }
            bucket.records.extend_from_slice(&open);
            drop(open);
            let mut last = None;
            for record in bucket.in_order() {
                if last.replace(digest_of(record)) != Some(digest_of(record)) {
                    distinct.push(*digest_of(record), self.host)?;
                }
                positions[position_of(record) as usize] = distinct.len() as u32;
            }
        }
        if has_shed {
            for at in 0..positions.len() {
                if positions[at] & SAME_AS != 0 {
                    positions[at] = positions[(positions[at] & !SAME_AS) as usize];
                }
            }
        }
        Ok(SortedKeys { distinct, positions })
    }
}

impl<T: AsRef<[Option<Digest>]>> GivenKeys for T {
    fn sorted(self) -> Result<SortedKeys> {
        let mut list = KeyList::with_host(None);
        self.as_ref().iter().try_for_each(|digest| list.push_digest(*digest))?;
        drop(self);
        list.sorted()
    }
}

impl GivenKeys for SortedKeys {
    fn sorted(self) -> Result<Self> {
        Ok(self)
    }
}

impl SortedKeys {
    /// How many keys were given, with repeats and those that match nothing.
    pub fn given(&self) -> usize {
        self.positions.len()
    }

    pub fn distinct(&self) -> usize {
        self.distinct.len()
    }

    /// Whether the key that was given at this position could match.
    pub fn has_key(&self, position: usize) -> bool {
        self.positions[position] > 0
    }

    /// All in memory, in the order in which they were given.
    pub fn into_digests(self) -> Result<Vec<Option<Digest>>> {
        let distinct = self.distinct.all()?;
        Ok(self.positions.iter().map(|at| Some(distinct[at.checked_sub(1)? as usize])).collect())
    }
}

impl Buckets {
    #[inline(always)]
    fn add(&mut self, digest: Digest, position: u32, host: Option<&dyn Host>) -> Result<()> {
        let mut record = [0; 36];
        record[..32].copy_from_slice(&digest.0);
        record[32..].copy_from_slice(&position.to_le_bytes());
        let (number, open) = (usize::from(digest.0[0]), &mut self.open);
        open[number].push(record);
        if open[number].len() == PIECE_RECORDS {
            self.close_piece(number, host)?;
        }
        Ok(())
    }

    #[cold]
    fn close_piece(&mut self, number: usize, host: Option<&dyn Host>) -> Result<()> {
        host.map_or(Ok(()), Host::poll)?;
        self.pieces[number].push(self.pile.put(&mut self.open[number], host)?);
        self.open[number].reserve_exact(PIECE_RECORDS);
        Ok(())
    }
}

/// The records of one bucket, and room to sort them in.
#[derive(Default)]
struct Bucket {
    records: Vec<Record>,
    /// For each record, the next 32 bits of its digest and then its place in `records`.
    order: Vec<u64>,
    starts: Vec<u32>,
}

impl Bucket {
    /// In runs of more, sorting by insertion would be slow.
    const LONGEST_RUN: u32 = 24;

    /// Those of one digest keep their order.
    fn in_order(&mut self) -> impl Iterator<Item = &Record> {
        let Self { records, order, starts } = self;
        let next_bits = |record: &Record| {
            u64::from(u32::from_be_bytes(*record[1..].first_chunk().expect("36 bytes")))
        };
        // About two runs for each record, so that few records share one.
        let runs = 2 * records.len();
        let run_of = |bits: u64| ((bits * runs as u64) >> 32) as usize;
        starts.clear();
        starts.resize(runs, 0);
        records.iter().for_each(|record| starts[run_of(next_bits(record))] += 1);
        let (mut total, mut longest) = (0, 0);
        for start in starts.iter_mut() {
            longest = longest.max(*start);
            (*start, total) = (total, total + *start);
        }
        order.resize(records.len(), 0);
        for (place, record) in (0..).zip(records.iter()) {
            let next = &mut starts[run_of(next_bits(record))];
            order[*next as usize] = next_bits(record) << 32 | place;
            *next += 1;
        }
        let record = |entry: &u64| &records[*entry as u32 as usize];
        let compare = |a: &u64, b: &u64| {
            (a >> 32).cmp(&(b >> 32)).then_with(|| digest_of(record(a)).cmp(digest_of(record(b))))
        };
        if longest > Self::LONGEST_RUN {
            order.sort_by(compare);
        }
        for next in 1..order.len() {
            let mut at = next;
            while at > 0 && compare(&order[at - 1], &order[at]).is_gt() {
                order.swap(at - 1, at);
                at -= 1;
            }
        }
        let records = &*records;
        order.iter().map(move |entry| &records[*entry as u32 as usize])
    }

    /// Keeps the first record of each digest, and points the positions of the others at its own.
    fn shed_repeats(&mut self, positions: &mut [u32]) {
        let mut kept: Vec<Record> = Vec::new();
        for record in self.in_order() {
            match kept.last().filter(|first| digest_of(first) == digest_of(record)) {
                Some(first) => {
                    positions[position_of(record) as usize] = SAME_AS | position_of(first)
                }
                None => kept.push(*record),
            }
        }
        self.records = kept;
    }
}

fn digest_of(record: &Record) -> &[u8; 32] {
    record.first_chunk().expect("36 bytes")
}

fn position_of(record: &Record) -> u32 {
    u32::from_le_bytes(*record.last_chunk().expect("36 bytes"))
}

#[cold]
fn too_many(most: u32) -> Error {
    Error::new(ErrorKind::Limit, "the list has too many keys")
        .with_detail(format!("The limit is {most}, with their repeats."))
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;

    use super::*;
    use crate::host::{ProcessHost, Scratch};
    use crate::key::{KeyColumn, KeySchema, KeyType, Rule, Survey};

    /// Counts the temporary files that it gives, or gives none.
    struct SmallHost {
        memory_bytes: usize,
        files: Option<Cell<usize>>,
    }

    impl Host for SmallHost {
        fn threads(&self) -> usize {
            1
        }

        fn memory_bytes(&self) -> usize {
            self.memory_bytes
        }

        fn poll(&self) -> Result<()> {
            Ok(())
        }

        fn scratch(&self) -> Result<Box<dyn Scratch>> {
            let files = self.files.as_ref().ok_or(Error::new(ErrorKind::Io, "the disk is full"))?;
            files.set(files.get() + 1);
            ProcessHost::new(1).scratch()
        }
    }

    fn schema() -> KeySchema {
        let column = KeyColumn { key_type: KeyType::Text, rule: Rule::None };
        KeySchema::new(vec![column], None).unwrap()
    }

    fn listed(texts: &[Option<String>], host: &dyn Host) -> Result<SortedKeys> {
        let (mut survey, mut list) = (Survey::new(&schema()), KeyList::new(host));
        texts.iter().try_for_each(|text| list.push(survey.read_text(&[text.as_deref()])?))?;
        list.sorted()
    }

    fn assert_sorted(sorted: SortedKeys, given: &[Option<Digest>]) {
        let mut expected: Vec<Digest> = given.iter().flatten().copied().collect();
        expected.sort_unstable();
        expected.dedup();
        let (keys, count) = (&sorted.distinct, expected.len());
        assert!(keys.all().unwrap() == expected);
        for range in [0..0, count / 3..count / 2, count - count.min(1500)..count] {
            assert!(keys.read(range.clone()).unwrap() == expected[range]);
        }
        for first in [0, 1, 100, 255] {
            let is_before = |key: &Digest| key.0[0] < first;
            assert_eq!(
                keys.partition_point(is_before).unwrap(),
                expected.partition_point(is_before)
            );
        }
        assert!(sorted.into_digests().unwrap() == given);
    }

    #[test]
    fn a_list_has_each_keys_own_digest_in_memory_and_past_it() {
        // NULLs, repeats, keys on both sides of a block's length, and one key in every other row.
        let text = |row: usize| match row % 10 {
            0 => None,
            1 | 3 | 5 | 7 | 9 => Some("often".to_owned()),
            2 => Some(format!("{:0width$}", row % 7000, width = 100 + row % 7000 % 19)),
            _ => Some(row.to_string()),
        };
        let schema = schema();
        for (rows, memory_bytes, files) in
            [(0, 0, 0), (33, 0, 0), (9000, 1 << 20, 0), (900_000, 1 << 20, 2)]
        {
            let texts: Vec<_> = (0..rows).map(text).collect();
            let digest = |text: &Option<String>| schema.digest_text(&[text.as_deref()]).unwrap();
            let host = SmallHost { memory_bytes, files: Some(Cell::new(0)) };
            assert_sorted(
                listed(&texts, &host).unwrap(),
                &Vec::from_iter(texts.iter().map(digest)),
            );
            assert_eq!(host.files.unwrap().get(), files);
        }
    }

    #[test]
    fn digests_that_begin_alike_are_told_apart() {
        for count in [20, 300_000] {
            let digest = |number: u32| {
                let mut digest = Digest([7; 32]);
                digest.0[28..].copy_from_slice(&(number % (count * 2 / 3)).to_le_bytes());
                Some(digest)
            };
            let given: Vec<_> = (0..count).rev().map(digest).collect();
            assert_sorted((&given).sorted().unwrap(), &given);
        }
    }

    #[test]
    fn a_temporary_file_that_cannot_be_written_is_an_error_that_says_what_to_do() {
        let texts: Vec<_> = (0..2000).map(|row| Some(row.to_string())).collect();
        let error = listed(&texts, &SmallHost { memory_bytes: 0, files: None }).err().unwrap();
        assert!(error.message().ends_with("the disk is full"));
        assert!(error.hint().unwrap().contains("TMPDIR"));
    }
}
