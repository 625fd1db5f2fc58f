//! Each row's key and weight, and a count of the keys that will not match as they were meant.

use pgpsi::key::{Digest, KeyColumn, KeySchema, KeyType, Rule};
use pgpsi::{Decimal, Error, ErrorKind, Result};

use super::csv::DELIMITERS;
use super::spelling::Speller;
use super::{Name, Source, Table, counted, invalid};
use crate::arguments::Reading;
use crate::record::{Field, Kind, Record};
use crate::{progress, report};

/// What comes along unseen when text is copied from a page: no-break spaces, the soft hyphen, the
/// zero-width space, marks of direction, the word joiner and the byte-order mark.
const INVISIBLE: [char; 8] =
    ['\u{a0}', '\u{202f}', '\u{ad}', '\u{200b}', '\u{200e}', '\u{200f}', '\u{2060}', '\u{feff}'];

/// One of each for every row; no weights unless they were asked for.
#[derive(Default)]
pub struct Keys {
    pub digests: Vec<Option<Digest>>,
    pub weights: Vec<Option<Decimal>>,
}

struct KeyReader<'a> {
    schema: &'a KeySchema,
    file: Name,
    parts: Vec<(usize, Speller)>,
    weight: Option<(usize, Speller)>,
    doubts: Doubts,
}

#[derive(Default)]
struct Doubts {
    unreadable: Tally,
    first_cause: Option<Error>,
    unnormalised: Tally,
    empty: Tally,
    padded: Tally,
    invisible: Tally,
    numeric: Tally,
    delimited: Tally,
}

#[derive(Default)]
struct Tally {
    count: u64,
    first_line: u64,
}

impl Keys {
    /// Reads them, and gives any warnings.
    pub fn read(
        table: &mut Table,
        schema: &KeySchema,
        weight: Option<&str>,
        options: &Reading,
    ) -> Result<Self> {
        let file = table.input.name.clone();
        let favours_point = match &table.input.source {
            Source::Csv(csv) => {
                csv.delimiter == b',' || table.header().is_some_and(|h| h.width() == 1)
            }
            Source::Json(_) => true,
            Source::Workbook(_) => false,
        };
        let speller = |key_type| Speller::new(key_type, options, favours_point);
        let types = schema.columns().iter().map(|column| speller(Some(column.key_type)));
        let weight = weight.map(|name| table.columns.positions(&[name], "--weight", &file));
        let mut reader = KeyReader {
            schema,
            parts: table.key.iter().copied().zip(types).collect(),
            weight: weight.transpose()?.map(|positions| (positions[0], speller(None))),
            file,
            doubts: Doubts::default(),
        };
        loop {
            let mut keys = Self::default();
            progress::begin("reading", table.size());
            table.rows(&mut |row| reader.read(row, &mut keys))?;
            if !reader.must_read_again()? {
                reader.warn(table, keys.digests.len() as u64);
                return Ok(keys);
            }
        }
    }
}

impl KeyReader<'_> {
    fn read(&mut self, row: &Record, keys: &mut Keys) -> Result<()> {
        let digest = self.digest(row)?;
        keys.digests.push(digest);
        let Some((position, speller)) = &mut self.weight else { return Ok(()) };
        let field = row.field(*position);
        // A row without a key adds nothing, and may be one of units or totals.
        if digest.is_none() || field.is_blank() {
            keys.weights.push(None);
            return Ok(());
        }
        let spelled = speller.spell(field, row.line, &self.file)?;
        let weight = spelled.ok().and_then(|text| text.parse().ok()).ok_or_else(|| {
            invalid(format!("the weight on {} is not a number", self.file.at(row.line))).with_hint(
                "Write a finite number of at most 70 digits, with no unit or per cent sign, or \
                 leave the field empty. --decimal-mark says how to read it.",
            )
        })?;
        keys.weights.push(Some(weight));
        Ok(())
    }

    fn digest(&mut self, row: &Record) -> Result<Option<Digest>> {
        let (doubts, line) = (&mut self.doubts, row.line);
        let mut parts = Vec::with_capacity(self.parts.len());
        for ((position, speller), column) in self.parts.iter_mut().zip(self.schema.columns()) {
            let field = row.field(*position);
            let is_text = matches!(column.key_type, KeyType::Text | KeyType::Char);
            let may_be_blank = is_text || column.key_type == KeyType::Bytea;
            if field.kind == Kind::Null || !may_be_blank && field.is_blank() {
                doubts.empty.note(true, line);
                return Ok(None);
            }
            match speller.spell(field, line, &self.file)? {
                Ok(text) => {
                    if is_text {
                        doubts.note_text(Field { text: &text, ..field }, column, row);
                    }
                    parts.push(text);
                }
                Err(hint) => {
                    let message = format!("invalid key for type {}", column.key_type);
                    doubts.note_unreadable(invalid(message).with_hint(hint), line);
                    return Ok(None);
                }
            }
        }
        let digest = match &parts[..] {
            [only] => self.schema.digest_text(&[Some(only)]),
            _ => self.schema.digest_text(&parts.iter().map(|p| Some(&**p)).collect::<Vec<_>>()),
        };
        doubts.unnormalised.note(matches!(digest, Ok(None)), line);
        Ok(digest.unwrap_or_else(|cause| {
            doubts.note_unreadable(cause, line);
            None
        }))
    }

    fn must_read_again(&mut self) -> Result<bool> {
        let mut again = false;
        for (_, speller) in self.parts.iter_mut().chain(&mut self.weight) {
            again |= speller.settle(&self.file)?;
        }
        if again {
            self.doubts = Doubts::default();
        }
        Ok(again)
    }

    fn warn(self, table: &Table, rows: u64) {
        let Self { doubts, file, .. } = self;
        let unreadable = doubts.first_cause.and_then(|cause| {
            let warning = doubts.unreadable.warning(&file, "could not be read and cannot match")?;
            let warning = warning.with_detail(format!("That {} has an {cause}.", file.line));
            Some(cause.hint().into_iter().fold(warning, Error::with_hint))
        });
        let hinted = |warning: Option<Error>, hint: &str| Some(warning?.with_hint(hint));
        let warnings = [
            (rows == 0).then(|| invalid(format!("{file} has no keys"))),
            table.footer.map(|line| {
                invalid(format!("{} and what follows are taken for notes, not rows", file.at(line)))
            }),
            unreadable,
            doubts.unnormalised.warning(&file, "could not be normalized and cannot match"),
            doubts.empty.warning(&file, "left empty"),
            hinted(
                doubts.padded.warning(&file, "with space at an end"),
                "This index compares keys exactly as they are. --trim removes the space.",
            ),
            hinted(
                doubts.invisible.warning(&file, "with a no-break space or an invisible mark"),
                "It counts as part of the key. Remove it, unless the owner's key has it too.",
            ),
            hinted(
                doubts.numeric.warning(&file, "stored as a number"),
                "This index compares text, and a number has lost any leading zero or plus sign.",
            ),
            hinted(
                doubts.delimited.warning(&file, "with a semicolon, tab or bar"),
                "If those separate columns, name the key's column with --key.",
            )
            .filter(|_| doubts.delimited.count > rows / 2),
        ];
        warnings.iter().flatten().for_each(report::warning);
    }
}

impl Doubts {
    fn note_unreadable(&mut self, cause: Error, line: u64) {
        self.unreadable.note(true, line);
        self.first_cause.get_or_insert(cause);
    }

    fn note_text(&mut self, Field { text, kind }: Field, column: &KeyColumn, row: &Record) {
        let is_exact = column.key_type == KeyType::Text && column.rule == Rule::None;
        self.padded.note(is_exact && text.trim() != text, row.line);
        let is_invisible = !text.is_ascii() && text.trim().contains(INVISIBLE);
        self.invisible.note(is_invisible && column.rule != Rule::Phone, row.line);
        self.numeric.note(kind == Kind::Number, row.line);
        let has_delimiter = || text.bytes().any(|byte| DELIMITERS[1..].contains(&byte));
        self.delimited.note(row.width() == 1 && kind == Kind::Bare && has_delimiter(), row.line);
    }
}

impl Tally {
    fn note(&mut self, applies: bool, line: u64) {
        if applies && self.count == 0 {
            self.first_line = line;
        }
        self.count += u64::from(applies);
    }

    fn warning(&self, file: &Name, what: &str) -> Option<Error> {
        (self.count > 0).then(|| {
            let (keys, place) = (counted(self.count, "key"), file.at(self.first_line));
            Error::new(ErrorKind::InvalidKey, format!("{keys} {what}, first on {place}"))
        })
    }
}
