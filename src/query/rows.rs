//! The rows of a join, put together from the payloads of their columns.
//!
//! An answer may have millions of rows, so all lie in one string of bytes. Each key that matched
//! has a group there: its number of rows, and then row by row the values as a payload has them.

use crate::codec::{Reader, Writer};
use crate::error::{Error, ErrorKind, Result};
use crate::store::Layout;
use crate::store::payload::{self, Refusal};

/// The most rows in the answer to a join without columns. A server need only name their number.
const MOST_BARE_ROWS: u64 = 1 << 26;

const WRITTEN_HERE: &str = "the groups hold only what was checked";

/// One server row: for each column asked, its text (or a `bytea`'s bytes) or NULL.
pub type JoinedRow = Vec<Option<Vec<u8>>>;

/// The answer to a join. Group `group_of[i]` has the server's rows for the key that was given at
/// position `i`, and group 0 is empty.
#[derive(Clone, Debug)]
pub struct Joined {
    pub group_of: Vec<u32>,
    pub groups: RowGroups,
}

/// The rows of each key that matched.
#[derive(Clone, Debug)]
pub struct RowGroups {
    columns: usize,
    bytes: Vec<u8>,
    starts: Vec<usize>,
}

/// The values of one row.
#[derive(Clone)]
pub struct RowValues<'a> {
    reader: Reader<'a>,
    left: usize,
}

/// What a protocol finds in a join.
pub(crate) struct FoundRows {
    names: Vec<String>,
    groups: RowGroups,
    /// For each group after the empty one, its key's position among the distinct keys.
    keys: Vec<u32>,
    room: Room,
    /// In a join without columns, the rows besides one for each key.
    bare_rows: u64,
}

/// The memory that an answer's large keys take once a caller has made objects of their values.
/// A byte of a payload can stand for a row.
#[derive(Default)]
struct Room(usize);

impl Joined {
    const FETCHED_TOGETHER: usize = 256;

    /// The server's rows for the key that was given at this position.
    #[inline]
    pub fn rows(&self, position: usize) -> impl ExactSizeIterator<Item = RowValues<'_>> {
        if position.is_multiple_of(Self::FETCHED_TOGETHER) {
            self.fetch_from(position);
        }
        self.groups.rows(self.group_of[position] as usize)
    }

    /// Brings the next keys' groups into the processor's cache. They lie in the order of the
    /// digests, and a caller who goes through the keys would wait for memory twice at each.
    fn fetch_from(&self, position: usize) {
        let RowGroups { bytes, starts, .. } = &self.groups;
        let groups = self.group_of[position..].iter().take(Self::FETCHED_TOGETHER);
        let ends = groups.map(|group| {
            let end = starts.get(*group as usize + 1).map_or(bytes.len(), |next| *next);
            bytes[starts[*group as usize]] ^ bytes[end - 1]
        });
        std::hint::black_box(ends.fold(0, |all, byte| all ^ byte));
    }

    /// A copy of [`Self::rows`] for each given key.
    pub fn to_vecs(&self) -> Vec<Vec<JoinedRow>> {
        self.group_of.iter().map(|group| self.groups.copied(*group as usize)).collect()
    }
}

/// Whatever the order of the groups.
impl PartialEq for Joined {
    fn eq(&self, other: &Self) -> bool {
        self.to_vecs() == other.to_vecs()
    }
}

impl RowGroups {
    /// The rows of all groups.
    pub fn all_rows(&self) -> impl Iterator<Item = RowValues<'_>> {
        (0..self.starts.len()).flat_map(|group| self.rows(group))
    }

    /// A copy of each group's rows.
    pub fn to_vecs(&self) -> Vec<Vec<JoinedRow>> {
        (0..self.starts.len()).map(|group| self.copied(group)).collect()
    }

    #[inline]
    pub fn rows(&self, group: usize) -> impl ExactSizeIterator<Item = RowValues<'_>> {
        let mut reader = Reader::message(&self.bytes[self.starts[group]..]);
        let count = reader.count(usize::MAX).expect(WRITTEN_HERE);
        (0..count).map(move |number| {
            // The row before is passed over only now, since most keys have but one.
            for _ in 0..if number > 0 { self.columns } else { 0 } {
                payload::next_value(&mut reader).expect(WRITTEN_HERE);
            }
            RowValues { reader: reader.clone(), left: self.columns }
        })
    }

    fn copied(&self, group: usize) -> Vec<JoinedRow> {
        self.rows(group).map(|row| row.map(|value| value.map(Vec::from)).collect()).collect()
    }

    /// Sorts a group's rows, so that every protocol gives the same order.
    fn sort(&mut self, group: usize) {
        if self.columns == 0 || self.rows(group).len() < 2 {
            return;
        }
        let mut rows: Vec<_> = self.rows(group).collect();
        rows.sort_unstable_by(|a, b| a.clone().cmp(b.clone()));
        let mut sorted = Writer::new();
        sorted.count(rows.len());
        rows.into_iter().flatten().for_each(|value| payload::write_value(value, &mut sorted));
        self.bytes[self.starts[group]..][..sorted.0.len()].copy_from_slice(&sorted.0);
    }
}

impl<'a> Iterator for RowValues<'a> {
    type Item = Option<&'a [u8]>;

    #[inline]
    fn next(&mut self) -> Option<Self::Item> {
        self.left = self.left.checked_sub(1)?;
        Some(payload::next_value(&mut self.reader).expect(WRITTEN_HERE).expect(WRITTEN_HERE))
    }

    fn size_hint(&self) -> (usize, Option<usize>) {
        (self.left, Some(self.left))
    }
}

impl FoundRows {
    /// For the columns of these names.
    pub fn new(names: Vec<String>) -> Self {
        let groups = RowGroups { columns: names.len(), bytes: vec![0], starts: vec![0] };
        Self { names, groups, keys: Vec::new(), room: Room::default(), bare_rows: 0 }
    }

    /// Adds the rows of the distinct key at this position, from the decrypted content of each of
    /// the task's payloads. Keys may come in any order.
    pub fn push(&mut self, key: usize, contents: &[impl AsRef<[u8]>]) -> Result<()> {
        let mut count = None;
        for (position, content) in contents.iter().enumerate() {
            if let Some(refusal) = payload::refusal(content.as_ref()) {
                // The one payload of a join without columns has no name, and is never refused.
                return Err(refused(self.names.get(position).map_or("", |name| name), refusal));
            }
            let (mut reader, mut rows, mut bytes) = (Reader::message(content.as_ref()), 0, 0);
            while let Some(value) = payload::next_value(&mut reader)? {
                (rows, bytes) = (rows + 1, bytes + value.map_or(0, <[u8]>::len));
            }
            self.room.take(rows, bytes)?;
            if rows == 0 || *count.get_or_insert(rows) != rows {
                return Err(Error::malformed("a key's columns differ in their rows"));
            }
        }
        let first_value = |position: usize| {
            payload::next_value(&mut Reader::message(contents[position].as_ref()))
        };
        if self.names.is_empty() {
            let count = Reader::message(first_value(0)?.flatten().unwrap_or_default()).u64()?;
            return self.push_count(key, count);
        }
        let count = count.expect("a payload for each column");
        let mut out = self.start_group(key, count as u64);
        if count == 1 {
            for position in 0..contents.len() {
                payload::write_value(first_value(position)?.flatten(), &mut out);
            }
        } else {
            let mut columns: Vec<_> =
                contents.iter().map(|c| Reader::message(c.as_ref())).collect();
            for _ in 0..count {
                for column in &mut columns {
                    payload::write_value(payload::next_value(column)?.flatten(), &mut out);
                }
            }
        }
        self.groups.bytes = out.finish();
        Ok(())
    }

    /// In a join without columns, adds a key with so many rows.
    pub fn push_count(&mut self, key: usize, count: u64) -> Result<()> {
        self.count_bare_rows(count.saturating_sub(1))?;
        self.groups.bytes = self.start_group(key, count).finish();
        Ok(())
    }

    fn count_bare_rows(&mut self, rows: u64) -> Result<()> {
        self.bare_rows = self.bare_rows.saturating_add(rows);
        if self.bare_rows > MOST_BARE_ROWS {
            return Err(too_many_rows()
                .with_detail(format!("The limit is {MOST_BARE_ROWS}, besides one for each key.")));
        }
        Ok(())
    }

    /// Adds the rows that another part found, whose keys start at that position among the distinct.
    pub fn append(&mut self, other: Self, first_key: usize) -> Result<()> {
        self.room.take(0, other.room.0 + Room::FREE_BYTES)?;
        self.count_bare_rows(other.bare_rows)?;
        let (RowGroups { bytes, starts, .. }, offset) = (other.groups, self.groups.bytes.len());
        self.groups.starts.extend(starts[1..].iter().map(|start| start + offset - 1));
        self.groups.bytes.extend(&bytes[1..]);
        self.keys.extend(other.keys.iter().map(|key| key + first_key as u32));
        Ok(())
    }

    /// The answer. `positions` says, from 1, which of the `distinct` keys each given key is.
    pub fn finish(mut self, mut positions: Vec<u32>, distinct: usize) -> Joined {
        (0..self.groups.starts.len()).for_each(|group| self.groups.sort(group));
        let mut group_of = vec![0; distinct + 1];
        (1..).zip(self.keys).for_each(|(group, key)| group_of[key as usize + 1] = group);
        positions.iter_mut().for_each(|position| *position = group_of[*position as usize]);
        Joined { group_of: positions, groups: self.groups }
    }

    /// The rows of each of so many distinct keys, in the order in which they were decrypted.
    #[cfg(test)]
    pub fn unsorted(&self, distinct: usize) -> Vec<Vec<JoinedRow>> {
        let mut rows = vec![Vec::new(); distinct];
        for (group, key) in (1..).zip(&self.keys) {
            rows[*key as usize] = self.groups.copied(group);
        }
        rows
    }

    /// Lends out the bytes, for the group's values to be added.
    fn start_group(&mut self, key: usize, count: u64) -> Writer {
        self.keys.push(key as u32);
        self.groups.starts.push(self.groups.bytes.len());
        let mut out = Writer(std::mem::take(&mut self.groups.bytes));
        out.varint(count);
        out
    }
}

impl Room {
    /// About what a value takes besides its bytes, with its share of a row.
    const VALUE_BYTES: usize = 96;
    /// A key may take this much in each column without counting as large.
    const FREE_BYTES: usize = 32 << 10;
    const MOST_BYTES: usize = 1 << 30;

    /// Counts one column of one key.
    fn take(&mut self, rows: usize, bytes: usize) -> Result<()> {
        self.0 += (bytes + rows * Self::VALUE_BYTES).saturating_sub(Self::FREE_BYTES);
        if self.0 <= Self::MOST_BYTES {
            return Ok(());
        }
        Err(too_many_rows()
            .with_detail("The rows of large keys may take 1 GB of memory in one answer.")
            .with_hint("Ask about fewer keys at a time, or for fewer columns."))
    }
}

fn too_many_rows() -> Error {
    Error::new(ErrorKind::Limit, "the matching keys have too many rows to join")
}

fn refused(column: &str, refusal: Refusal) -> Error {
    match refusal {
        Refusal::TooLarge => Error::new(
            ErrorKind::Limit,
            format!("cannot join column \"{column}\": a matching key is too large"),
        )
        .with_detail(format!(
            "All rows of one key may take {} MB in a column.",
            Layout::MAX_KEY_BYTES >> 20
        ))
        .with_hint("Leave out that column, or that key."),
        Refusal::Lost => Error::damaged("it has lost the rows of a matching key"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn content(values: &[Option<&str>]) -> Vec<u8> {
        let mut out = Writer::new();
        values.iter().for_each(|value| payload::write_value(value.map(str::as_bytes), &mut out));
        out.raw(&[0; 3]);
        out.finish()
    }

    #[test]
    fn keys_come_in_any_order_and_their_rows_are_sorted() {
        let mut found = FoundRows::new(vec!["a".into(), "b".into()]);
        let columns = [[Some("z"), None, Some("z")], [Some("2"), Some(""), Some("1")]];
        found.push(2, &columns.map(|values| content(&values))).unwrap();
        found.push(0, &[content(&[Some("only")]), content(&[None])]).unwrap();
        let row = |values: [Option<&str>; 2]| values.map(|value| value.map(Vec::from)).to_vec();
        let several = [[None, Some("")], [Some("z"), Some("1")], [Some("z"), Some("2")]].map(row);
        let one = vec![row([Some("only"), None])];
        let expected = [several.to_vec(), vec![], one, vec![], several.to_vec()];
        assert_eq!(found.finish(vec![3, 0, 1, 2, 3], 3).to_vecs(), expected);
    }

    #[test]
    fn columns_of_unequal_or_no_rows_are_refused() {
        for contents in [[content(&[None]), content(&[None, None])], [content(&[]), content(&[])]] {
            let mut found = FoundRows::new(vec!["a".into(), "b".into()]);
            assert!(found.push(0, &contents).is_err());
        }
    }

    #[test]
    fn large_keys_fill_an_answers_room_and_small_ones_do_not() {
        let mut room = Room::default();
        assert!((0..100_000).all(|_| room.take(256, 0).is_ok()));
        assert_eq!((0..100).take_while(|_| room.take(1 << 20, 0).is_ok()).count(), 10);
    }
}
