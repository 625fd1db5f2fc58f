//! The rows of a join, put together from the payloads of their columns.

use crate::codec::Reader;
use crate::error::{Error, ErrorKind, Result};
use crate::store::Layout;
use crate::store::payload::{Opened, Refusal};

/// The most rows in the answer to a join without columns. A server need only name their number.
const MOST_BARE_ROWS: u64 = 1 << 26;

/// One server row: for each column asked, its text (or a `bytea`'s bytes) or NULL.
pub type JoinedRow = Vec<Option<Vec<u8>>>;

/// The answer to a join. `groups[group_of[i]]` are the server's rows for the key that was given at
/// position `i`, and group 0 is empty.
#[derive(Clone, Debug, PartialEq)]
pub struct Joined {
    pub group_of: Vec<usize>,
    pub groups: Vec<Vec<JoinedRow>>,
}

/// The memory that an answer's large keys have taken. A byte of a payload can stand for a row.
#[derive(Default)]
pub(crate) struct Room(usize);

impl Room {
    /// About what a value takes besides its bytes, with its share of a row.
    const VALUE_BYTES: usize = 96;
    /// A key may take this much in each column without counting as large.
    const FREE_BYTES: usize = 32 << 10;
    const MOST_BYTES: usize = 1 << 30;

    fn take(&mut self, column: &[Option<Vec<u8>>]) -> Result<()> {
        let bytes = column.iter().flatten().map(Vec::len).sum::<usize>();
        self.0 += (bytes + column.len() * Self::VALUE_BYTES).saturating_sub(Self::FREE_BYTES);
        if self.0 <= Self::MOST_BYTES {
            return Ok(());
        }
        Err(Error::new(ErrorKind::Limit, "the matching keys have too many rows to join")
            .with_detail("The rows of large keys may take 1 GB of memory in one answer.")
            .with_hint("Ask about fewer keys at a time, or for fewer columns."))
    }
}

/// One key's rows, from the payload of each column in turn.
pub(crate) fn rows_of_columns(
    names: &[String],
    columns: impl Iterator<Item = Result<Opened>>,
    room: &mut Room,
) -> Result<Vec<JoinedRow>> {
    let columns = columns.enumerate().map(|(position, column)| {
        // The one payload of a join without columns has no name, and is never refused.
        let name = names.get(position).map_or("", |name| name);
        let column = column?.map_err(|refusal| refused(name, refusal))?;
        room.take(&column).map(|()| column)
    });
    let columns = columns.collect::<Result<Vec<_>>>()?;
    let count = columns.first().map_or(0, Vec::len);
    let mut rows: Vec<_> = (0..count).map(|_| Vec::with_capacity(columns.len())).collect();
    for column in columns {
        if column.len() != rows.len() || rows.is_empty() {
            return Err(Error::malformed("a key's columns differ in their rows"));
        }
        rows.iter_mut().zip(column).for_each(|(row, value)| row.push(value));
    }
    Ok(rows)
}

/// Sorts each key's rows, so that every protocol gives the same order. In a join without
/// columns, which `is_bare`, a key's one value is its number of rows.
pub(crate) fn finish_rows(groups: &mut [Vec<JoinedRow>], is_bare: bool) -> Result<()> {
    if !is_bare {
        groups.iter_mut().for_each(|rows| rows.sort_unstable());
        return Ok(());
    }
    let count = |rows: &Vec<JoinedRow>| match rows.first() {
        Some(row) => Reader::message(row[0].as_deref().unwrap_or_default()).u64(),
        None => Ok(0),
    };
    let counts = groups.iter().map(count).collect::<Result<Vec<_>>>()?;
    let beyond_first = counts.iter().map(|count| count.saturating_sub(1));
    if beyond_first.fold(0, u64::saturating_add) > MOST_BARE_ROWS {
        return Err(Error::new(ErrorKind::Limit, "the matching keys have too many rows to join")
            .with_detail(format!("The limit is {MOST_BARE_ROWS}, besides one for each key.")));
    }
    for (rows, count) in groups.iter_mut().zip(counts) {
        *rows = vec![Vec::new(); count as usize];
    }
    Ok(())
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

    #[test]
    fn large_keys_fill_an_answers_room_and_small_ones_do_not() {
        let (mut room, small, large) = (Room::default(), vec![None; 256], vec![None; 1 << 20]);
        assert!((0..100_000).all(|_| room.take(&small).is_ok()));
        assert_eq!((0..100).take_while(|_| room.take(&large).is_ok()).count(), 10);
    }
}
