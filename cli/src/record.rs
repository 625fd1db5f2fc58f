//! A row of values, as it is read from any kind of file and written in any format.

use std::fmt::{Display, Write};

/// How a value was written, which says how to read it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Null,
    /// Text without quotes.
    Bare,
    /// Text in quotes, which may be empty.
    Quoted,
    /// A number of a format that has types, so its point is a decimal point.
    Number,
    /// A JSON array, object or truth value.
    Json,
    /// A truth value of a workbook, a Parquet file or the owner's table.
    Truth,
    /// A date of a format that has types, year first and perhaps with a time.
    Date,
    /// Binary data, as `\x` and hexadecimal digits.
    Bytes,
}

#[derive(Clone, Copy)]
pub struct Field<'a> {
    pub text: &'a str,
    pub kind: Kind,
}

#[derive(Clone, Default)]
pub struct Record {
    /// The line or row on which it starts, from 1.
    pub line: u64,
    /// An empty line stands before it.
    pub follows_gap: bool,
    text: String,
    ends: Vec<(usize, Kind)>,
}

impl Field<'_> {
    #[inline]
    pub fn is_blank(&self) -> bool {
        is_blank(self.text)
    }

    /// Its value, if it is a truth value.
    pub fn truth(&self) -> Option<bool> {
        match (self.kind, self.text) {
            (Kind::Truth | Kind::Json, "true" | "TRUE" | "t") => Some(true),
            (Kind::Truth | Kind::Json, "false" | "FALSE" | "f") => Some(false),
            _ => None,
        }
    }
}

impl Record {
    pub fn of(kind: Kind, texts: impl IntoIterator<Item = impl AsRef<str>>) -> Self {
        let mut record = Self::default();
        texts.into_iter().for_each(|text| record.push(text.as_ref(), kind));
        record
    }

    #[inline]
    pub fn clear(&mut self) {
        self.text.clear();
        self.ends.clear();
    }

    #[inline]
    pub fn push(&mut self, text: &str, kind: Kind) {
        self.text.push_str(text);
        self.ends.push((self.text.len(), kind));
    }

    pub fn push_shown(&mut self, value: &dyn Display, kind: Kind) {
        write!(self.text, "{value}").expect("a string takes any text");
        self.ends.push((self.text.len(), kind));
    }

    /// Of all its values together.
    pub fn bytes(&self) -> usize {
        self.text.len()
    }

    #[inline]
    pub fn width(&self) -> usize {
        self.ends.len()
    }

    /// Past the record's end, NULL.
    #[inline]
    pub fn field(&self, position: usize) -> Field<'_> {
        let Some(&(end, kind)) = self.ends.get(position) else {
            return Field { text: "", kind: Kind::Null };
        };
        let start = position.checked_sub(1).map_or(0, |before| self.ends[before].0);
        Field { text: &self.text[start..end], kind }
    }

    #[inline]
    pub fn fields(&self) -> impl Iterator<Item = Field<'_>> {
        (0..self.width()).map(|position| self.field(position))
    }

    #[inline]
    pub fn is_blank(&self) -> bool {
        is_blank(&self.text)
    }

    /// How many of its fields are not blank.
    pub fn filled(&self) -> usize {
        self.fields().filter(|field| !field.is_blank()).count()
    }

    /// It starts as a comment or a Markdown fence does.
    pub fn is_remark(&self) -> bool {
        ["#", "```"].iter().any(|mark| self.field(0).text.starts_with(mark))
    }
}

#[inline]
fn is_blank(text: &str) -> bool {
    !text.as_bytes().first().is_some_and(u8::is_ascii_graphic) && text.trim_start().is_empty()
}
