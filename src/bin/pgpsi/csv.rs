//! CSV as `COPY` means it: an empty field is NULL, and `""` the empty string.

use std::borrow::Cow;
use std::io::{self, Write};

use csv_core::{ReadFieldResult, ReaderBuilder};

pub type Field<'a> = Option<Cow<'a, str>>;

pub struct Record<'a> {
    /// Where in the text the record starts.
    pub offset: usize,
    pub fields: Vec<Field<'a>>,
}

/// A quoted field, starting at this offset, that does not end where its quotes do.
pub struct StrayQuote(pub usize);

/// The records of a text; empty lines are none.
pub struct Records<'a> {
    text: &'a str,
    position: usize,
    delimiter: u8,
    parser: csv_core::Reader,
    scratch: [u8; 256],
}

impl<'a> Records<'a> {
    pub fn new(text: &'a str, delimiter: u8) -> Self {
        let parser = ReaderBuilder::new().delimiter(delimiter).build();
        Self { text, position: 0, delimiter, parser, scratch: [0; _] }
    }

    /// Reads again a record that was read before.
    pub fn at(&mut self, offset: usize) -> Vec<Field<'a>> {
        self.parser.reset();
        self.position = offset;
        self.next().and_then(Result::ok).expect("it was a record before").fields
    }

    /// The next field as it is written, and whether it is its record's last.
    ///
    /// The parser only finds the field's end, as its copy loses the quoting.
    fn raw_field(&mut self) -> (&'a str, bool) {
        let start = self.position;
        loop {
            let rest = &self.text.as_bytes()[self.position..];
            let (result, read, _) = self.parser.read_field(rest, &mut self.scratch);
            self.position += read;
            let is_last = match result {
                ReadFieldResult::InputEmpty | ReadFieldResult::OutputFull => continue,
                ReadFieldResult::Field { record_end } => record_end,
                ReadFieldResult::End => true,
            };
            let raw = &self.text[start..self.position];
            let raw = if is_last { raw } else { raw.trim_end_matches(char::from(self.delimiter)) };
            return (raw.trim_matches(LINE_ENDS), is_last);
        }
    }
}

const LINE_ENDS: [char; 2] = ['\r', '\n'];

impl<'a> Iterator for Records<'a> {
    type Item = Result<Record<'a>, StrayQuote>;

    fn next(&mut self) -> Option<Self::Item> {
        let rest = self.text[self.position..].trim_start_matches(LINE_ENDS);
        if rest.is_empty() {
            return None;
        }
        self.position = self.text.len() - rest.len();
        let mut record = Record { offset: self.position, fields: Vec::new() };
        loop {
            let start = self.position;
            let (raw, is_last) = self.raw_field();
            match unquote(raw) {
                Some(field) => record.fields.push(field),
                None => return Some(Err(StrayQuote(start))),
            }
            if is_last {
                return Some(Ok(record));
            }
        }
    }
}

/// `None` if the quotes do not pair up: a lenient reading would swallow later rows.
fn unquote(raw: &str) -> Option<Field<'_>> {
    let Some(opened) = raw.strip_prefix('"') else {
        return Some((!raw.is_empty()).then_some(raw.into()));
    };
    let inner = opened.strip_suffix('"')?;
    if !inner.contains('"') {
        return Some(Some(inner.into()));
    }
    let paired = inner.split("\"\"").all(|run| !run.contains('"'));
    paired.then(|| Some(inner.replace("\"\"", "\"").into()))
}

pub fn write_record<'a>(
    out: &mut impl Write,
    fields: impl IntoIterator<Item = Option<&'a str>>,
) -> io::Result<()> {
    for (position, field) in fields.into_iter().enumerate() {
        if position > 0 {
            out.write_all(b",")?;
        }
        match field {
            None => {}
            // Unquoted, `\.` would end a COPY.
            Some(text) if matches!(text, "" | "\\.") || text.contains([',', '"', '\r', '\n']) => {
                write!(out, "\"{}\"", text.replace('"', "\"\""))?;
            }
            Some(text) => out.write_all(text.as_bytes())?,
        }
    }
    out.write_all(b"\n")
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec;
    use proptest::prelude::*;
    use proptest::test_runner::{Config, RngSeed};

    use super::*;

    fn read(text: &str) -> Result<Vec<Vec<Option<String>>>, usize> {
        let owned =
            |record: Record| record.fields.into_iter().map(|f| f.map(Cow::into_owned)).collect();
        Records::new(text, b',').map(|record| record.map(owned).map_err(|stray| stray.0)).collect()
    }

    #[test]
    fn null_and_the_empty_string_differ() {
        let expected = vec![vec![None, Some(String::new()), None]; 3];
        assert_eq!(read(",\"\",\r\n\r\n,\"\",\r,\"\",").unwrap(), expected);
    }

    #[test]
    fn quotes_that_do_not_pair_up_are_refused() {
        assert_eq!(read("a\nb,\"c\nd\n"), Err(4));
        assert_eq!(read("\"a\nb,\"c\"\n"), Err(0));
        assert_eq!(read("\"a\"b"), Err(0));
        assert_eq!(read("\"a\"\""), Err(0));
        assert_eq!(read("5\" disk").unwrap(), [[Some("5\" disk".into())]]);
    }

    proptest! {
        #![proptest_config(Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

        #[test]
        fn written_records_read_back(
            rows in vec(vec(proptest::option::of("[aé,\"\r\n ]{0,5}|é{200}"), 2..4), 0..4),
        ) {
            let mut text = Vec::new();
            for row in &rows {
                write_record(&mut text, row.iter().map(Option::as_deref)).unwrap();
            }
            prop_assert_eq!(read(str::from_utf8(&text).unwrap()), Ok(rows));
        }
    }
}
