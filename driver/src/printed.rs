//! A join's values as text.

use std::borrow::Cow;
use std::fmt::Write;

use pgpsi_core::query::{Joined, RowValues};
use pgpsi_core::{Error, Result};

/// A row of the owner's table: each column asked for, as PostgreSQL prints it, or NULL.
pub type Row = Vec<Option<String>>;

/// The answer to a join, all of whose values can be printed.
pub struct PrintedRows {
    joined: Joined,
    /// For each column, whether it is a `bytea`.
    binary: Vec<bool>,
}

impl PrintedRows {
    pub(crate) fn new(joined: Joined, binary: Vec<bool>) -> Result<Self> {
        let is_text = |value: Option<&[u8]>| {
            value.is_none_or(|bytes| bytes.is_ascii() || str::from_utf8(bytes).is_ok())
        };
        let is_printable =
            |row: RowValues| row.zip(&binary).all(|(value, &binary)| binary || is_text(value));
        if !joined.groups.all_rows().all(is_printable) {
            return Err(Error::malformed("a value is not UTF-8"));
        }
        Ok(Self { joined, binary })
    }

    /// Whether the key that was given at this position has any rows.
    #[inline]
    pub fn has_rows(&self, position: usize) -> bool {
        self.joined.rows(position).len() > 0
    }

    /// That key's rows, each as its values.
    #[inline]
    pub fn of_key(
        &self,
        position: usize,
    ) -> impl Iterator<Item = impl Iterator<Item = Option<Cow<'_, str>>>> {
        self.joined
            .rows(position)
            .map(|row| row.zip(&self.binary).map(|(value, &binary)| Some(printed(value?, binary))))
    }

    /// A copy of every row, after the position of its key, in the order of the given keys.
    pub fn copies(&self) -> impl Iterator<Item = (usize, Row)> {
        (0..self.joined.group_of.len()).flat_map(move |position| {
            let rows = self.of_key(position);
            rows.map(move |row| (position, row.map(|value| value.map(String::from)).collect()))
        })
    }

    /// All values of one column but its NULLs, in any order.
    pub fn column(&self, column: usize) -> impl Iterator<Item = Cow<'_, str>> {
        let values = self.joined.groups.all_rows().filter_map(move |mut row| row.nth(column)?);
        values.map(move |value| printed(value, self.binary[column]))
    }
}

#[inline]
fn printed(bytes: &[u8], is_binary: bool) -> Cow<'_, str> {
    if !is_binary {
        return str::from_utf8(bytes).expect("all text has been checked").into();
    }
    let mut text = String::from("\\x");
    bytes.iter().for_each(|byte| write!(text, "{byte:02x}").expect("a string takes any text"));
    text.into()
}
