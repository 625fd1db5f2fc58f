//! CSV as `COPY` means it: an empty field is NULL, and `""` the empty string.

use std::io::{self, BufRead};

use csv_core::{ReadFieldResult, ReaderBuilder};
use pgpsi_core::Result;

use super::limits::{self, Limit};
use super::text::{self, Decoded, Lines, Text};
use super::{Name, Visit, invalid};
use crate::arguments::Reading;
use crate::record::{Kind, Record};

pub const DELIMITERS: [u8; 4] = *b",;\t|";

pub struct Csv {
    pub text: Text,
    /// By `--delimiter`, or by a first line such as `sep=;`.
    pub declared: Option<u8>,
    pub delimiter: u8,
    /// Spaces after a delimiter belong to it.
    pub is_padded: bool,
    skipped_lines: u64,
}

impl Csv {
    pub fn new(text: Text, start: &str, options: &Reading) -> Self {
        let first_line = start.split(['\r', '\n']).next().unwrap_or_default();
        let stated = stated_delimiter(first_line);
        let declared = options.delimiter.or(stated);
        let skipped_lines = options.skip.max(stated.is_some().into());
        Self {
            text,
            declared,
            delimiter: declared.unwrap_or(b','),
            is_padded: false,
            skipped_lines,
        }
    }

    pub(super) fn scan(&mut self, name: &Name, visit: Visit) -> Result<()> {
        let mut fields = Fields::new(self.text.reader(name)?, self.delimiter, self.is_padded);
        let failed = |line| move |cause| text::unreadable(cause, name, line);
        while let line = fields.lines.current()
            && line <= self.skipped_lines
            && fields.skip_line().map_err(failed(line))?
        {}
        let mut record = Record::default();
        loop {
            let before = fields.lines.current();
            let next = fields.lines.skip(&mut fields.reader, is_line_end);
            if next.map_err(failed(fields.lines.current()))?.is_none() {
                return Ok(());
            }
            record.line = fields.lines.current();
            record.follows_gap = record.line > before;
            if !fields.plain_record(&mut record) {
                fields.any_record(&mut record, name)?;
            }
            if !visit(&record)? {
                return Ok(());
            }
        }
    }
}

/// The line that tells Excel the delimiter, perhaps quoted or filled up like the other rows.
fn stated_delimiter(line: &str) -> Option<u8> {
    let (word, rest) = line.trim_start_matches('"').split_once('=')?;
    let (&delimiter, rest) = rest.as_bytes().split_first()?;
    let is_filling = |byte: &u8| [delimiter, b'"', b' '].contains(byte);
    let is_mark = delimiter.is_ascii() && !delimiter.is_ascii_alphanumeric() && delimiter != b'"';
    (word.eq_ignore_ascii_case("sep") && is_mark && rest.iter().all(is_filling))
        .then_some(delimiter)
}

struct Fields<R> {
    reader: Decoded<R>,
    lines: Lines,
    parser: csv_core::Reader,
    delimiter: u8,
    is_padded: bool,
    raw: Vec<u8>,
    scratch: [u8; 256],
}

impl<R: BufRead> Fields<R> {
    fn new(reader: Decoded<R>, delimiter: u8, is_padded: bool) -> Self {
        let (mut parser, mut scratch) = (ReaderBuilder::new().delimiter(delimiter).build(), [0; _]);
        // It would look for a byte-order mark in the first record that it gets, wherever that is.
        parser.read_field(b"\n", &mut scratch);
        Self { reader, lines: Lines::default(), parser, delimiter, is_padded, raw: vec![], scratch }
    }

    /// Reads the next record if it is of the usual kind: one line that is in the buffer, with no
    /// quote in a quoted value. Otherwise it reads nothing, and [`Self::any_record`] has to.
    #[inline]
    fn plain_record(&mut self, record: &mut Record) -> bool {
        let text = self.reader.buffered();
        let Some(length) = memchr::memchr3(b'\n', b'\r', 0, text.as_bytes()) else { return false };
        let (mut rest, line_end) = (&text[..length], text.as_bytes()[length]);
        if line_end == 0 {
            return false;
        }
        record.clear();
        loop {
            let after = if let Some(opened) = rest.strip_prefix('"') {
                let Some(end) = memchr::memchr(b'"', opened.as_bytes()) else { return false };
                record.push(&opened[..end], Kind::Quoted);
                &opened[end + 1..]
            } else {
                let end = memchr::memchr(self.delimiter, rest.as_bytes()).unwrap_or(rest.len());
                record.push(&rest[..end], if end == 0 { Kind::Null } else { Kind::Bare });
                &rest[end..]
            };
            rest = match after.as_bytes().first() {
                None => break,
                Some(next) if *next != self.delimiter => return false,
                Some(_) if self.is_padded => after[1..].trim_start_matches(' '),
                Some(_) => &after[1..],
            };
        }
        // A buffer is too short to pass any other limit.
        if record.width() as u64 > Limit::Columns.most() {
            return false;
        }
        self.lines.pass(&[text.as_bytes()[0], line_end]);
        self.reader.consume(length + 1);
        true
    }

    fn any_record(&mut self, record: &mut Record, name: &Name) -> Result<()> {
        record.clear();
        loop {
            let line = self.lines.current();
            let next = self.next().map_err(|cause| text::unreadable(cause, name, line))?;
            let Some((raw, is_last)) = next else {
                let error = Limit::Value.passed(name.at(line));
                return Err(match self.raw[0] {
                    b'"' => error.with_hint("Check that its quote is closed."),
                    _ => error,
                });
            };
            // No SQL text holds a zero byte.
            if raw.contains('\0') {
                return Err(invalid(format!("{} has a zero byte", name.at(line)))
                    .with_hint("Remove it, or name the file's encoding with --encoding."));
            }
            if !push_unquoted(record, raw) {
                return Err(invalid(format!("{} has a quote that is not closed", name.at(line)))
                    .with_hint("Inside a quoted value, write a quote twice."));
            }
            limits::check_growth(record, name)?;
            if is_last {
                return Ok(());
            }
        }
    }

    /// Passes the rest of a line, or else one byte of its end. False at the end of the text.
    fn skip_line(&mut self) -> io::Result<bool> {
        let end = self.lines.skip(&mut self.reader, |byte| !is_line_end(byte))?;
        if let Some(byte) = end {
            self.lines.pass(&[byte]);
            self.reader.consume(1);
        }
        Ok(end.is_some())
    }

    /// The next field as it is written, and whether it is its record's last. `None` if it is too long.
    ///
    /// The parser only finds the field's end, as its copy loses the quoting.
    fn next(&mut self) -> io::Result<Option<(&str, bool)>> {
        self.raw.clear();
        let (is_last, is_ended) = loop {
            let input = self.reader.fill_buf()?;
            let (result, read, _) = self.parser.read_field(input, &mut self.scratch);
            let is_ended = !input.is_empty();
            self.raw.extend(&input[..read]);
            self.reader.consume(read);
            match result {
                ReadFieldResult::Field { record_end } => break (record_end, is_ended),
                ReadFieldResult::End => break (true, false),
                // Its quotes are no part of it.
                _ if self.raw.len() as u64 <= Limit::Value.most() + 2 => {}
                _ => return Ok(None),
            }
        };
        self.lines.pass(&self.raw);
        if self.is_padded && !is_last {
            self.lines.skip(&mut self.reader, |byte| byte == b' ')?;
        }
        let raw = &self.raw[..self.raw.len() - usize::from(is_ended)];
        Ok(Some((str::from_utf8(raw).map_err(io::Error::other)?, is_last)))
    }
}

fn is_line_end(byte: u8) -> bool {
    byte == b'\r' || byte == b'\n'
}

/// False if the quotes do not pair up: a lenient reading would swallow later rows.
fn push_unquoted(record: &mut Record, raw: &str) -> bool {
    let Some(opened) = raw.strip_prefix('"') else {
        record.push(raw, if raw.is_empty() { Kind::Null } else { Kind::Bare });
        return true;
    };
    let Some(inner) = opened.trim_end_matches(' ').strip_suffix('"') else { return false };
    if inner.contains('"') {
        record.push(&inner.replace("\"\"", "\""), Kind::Quoted);
        return inner.split("\"\"").all(|run| !run.contains('"'));
    }
    record.push(inner, Kind::Quoted);
    true
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use proptest::collection::vec;
    use proptest::prelude::*;
    use proptest::test_runner::{Config, RngSeed};

    use super::*;
    use crate::input::{Input, Source};
    use crate::output::csv::write_line;

    type Row = Vec<Option<String>>;

    fn read(text: &[u8]) -> Result<Vec<(u64, Row)>> {
        let mut file = tempfile::NamedTempFile::new().unwrap();
        file.write_all(text).unwrap();
        let mut rows = Vec::new();
        Input::open(file.path(), &Reading::default())?.scan(&mut |record| {
            let values = record.fields().map(|f| (f.kind != Kind::Null).then(|| f.text.into()));
            rows.push((record.line, values.collect()));
            Ok(true)
        })?;
        Ok(rows)
    }

    #[test]
    fn null_and_the_empty_string_differ_under_every_line_end() {
        let expected = [1, 3, 4].map(|line| (line, vec![None, Some(String::new()), None]));
        assert_eq!(read(b",\"\",\r\n\r\n,\"\",\r,\"\",").unwrap(), expected);
    }

    #[test]
    fn quotes_that_do_not_pair_up_are_refused() {
        for (text, line) in
            [("a\nb,\"c\nd\n", 2), ("\"a\nb,\"c\"\n", 1), ("\"a\"b", 1), ("\"a\"\"", 1)]
        {
            let message = read(text.as_bytes()).unwrap_err().to_string();
            assert!(message.starts_with(&format!("line {line} ")) && message.contains("quote"));
        }
        assert_eq!(read(b"5\" disk").unwrap(), [(1, vec![Some("5\" disk".into())])]);
    }

    #[test]
    fn a_byte_that_is_not_text_is_found_on_its_line_past_the_first_buffer() {
        let text = ["é,a\n".repeat(70_000).as_bytes(), b"\xe9,a\n"].concat();
        assert!(read(&text).unwrap_err().to_string().starts_with("line 70001 "));
    }

    #[test]
    fn nothing_is_lost_at_the_edge_of_a_buffer() {
        // A row has 11 bytes, so the edges fall on each of them in turn.
        let rows = read("\"é\r\n\",ab\r\n".repeat(70_000).as_bytes()).unwrap();
        let row = vec![Some("é\r\n".to_owned()), Some("ab".into())];
        assert!(rows.into_iter().eq((0..70_000).map(|number| (2 * number + 1, row.clone()))));
    }

    proptest! {
        #![proptest_config(Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

        #[test]
        fn the_short_way_reads_a_record_as_the_parser_does(
            text in "a[aé,,\"\" \r\n\0\u{feff}]{0,24}",
            is_padded: bool,
        ) {
            let mut file = tempfile::NamedTempFile::new().unwrap();
            file.write_all(text.as_bytes()).unwrap();
            let [short, long] = [true, false].map(|is_short| {
                let Input { name, source } = Input::open(file.path(), &Reading::default()).unwrap();
                let Source::Csv(mut csv) = source else { panic!("it is CSV") };
                let mut fields = Fields::new(csv.text.reader(&name).unwrap(), b',', is_padded);
                let (mut record, mut seen) = (Record::default(), Vec::new());
                while fields.lines.skip(&mut fields.reader, is_line_end).unwrap().is_some() {
                    let line = fields.lines.current();
                    if !(is_short && fields.plain_record(&mut record))
                        && let Err(error) = fields.any_record(&mut record, &name)
                    {
                        return (seen, Some(error.to_string()));
                    }
                    seen.extend(record.fields().map(|field| (line, field.text.to_owned(), field.kind)));
                }
                (seen, None)
            });
            prop_assert_eq!(short, long);
        }

        #[test]
        fn written_records_read_back(
            rows in vec(vec(proptest::option::of("[aé,\"\r\n ]{0,5}|é{200}"), 2..4), 0..4),
        ) {
            let mut text = Vec::new();
            for row in &rows {
                let mut record = Record::default();
                for value in row {
                    let kind = if value.is_some() { Kind::Bare } else { Kind::Null };
                    record.push(value.as_deref().unwrap_or(""), kind);
                }
                write_line(&mut text, &record, b',', |_, text| text.into()).unwrap();
            }
            let read: Vec<Row> = read(&text).unwrap().into_iter().map(|(_, row)| row).collect();
            prop_assert_eq!(read, rows);
        }
    }
}
