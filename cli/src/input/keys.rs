//! Each row's key and weight, and a count of the keys that will not match as they were meant.

use std::ops::Range;

use pgpsi_core::host::ProcessHost;
use pgpsi_core::key::{
    CanonicalKey, GivenKeys, KeyColumn, KeyList, KeySchema, KeyType, Rule, SortedKeys, Survey,
};
use pgpsi_core::query::WeightList;
use pgpsi_core::{Decimal, Error, ErrorKind, Result};

use super::csv::DELIMITERS;
use super::limits::Limit;
use super::spelling::Speller;
use super::{Beside, InputTable, Name, Source, counted, invalid, several};
use crate::arguments::Reading;
use crate::marks::has_any;
use crate::progress;
use crate::record::{Field, Kind, Record};

/// What comes along unseen when text is copied from a page: no-break spaces, the soft hyphen, the
/// zero-width space, marks of direction, the word joiner and the byte-order mark.
const INVISIBLE: [char; 8] =
    ['\u{a0}', '\u{202f}', '\u{ad}', '\u{200b}', '\u{200e}', '\u{200f}', '\u{2060}', '\u{feff}'];

/// A file's keys for one index, in the order of the rows. A row without any has one that
/// matches nothing.
pub struct Keys {
    pub sorted: SortedKeys,
    /// One for each key, if they were asked for.
    pub weights: WeightList,
    pub places: Places,
}

/// Which of the [`Keys`] are whose.
#[derive(Default)]
pub struct Places {
    rows: usize,
    /// The row of each key that is not its row's first, in rising order.
    further: Vec<usize>,
}

/// The keys, and the warnings about them or else the error that most are unreadable.
pub type Surveyed = (Keys, Result<Vec<Error>>);

struct KeyReader<'a> {
    schema: &'a KeySchema,
    file: Name,
    /// For each key that a row may have, each part's column.
    keys: Vec<Vec<Column>>,
    weight: Option<Column>,
    survey: Survey,
    doubts: Doubts,
}

/// The keys so far, of which the last belong to the row that is being read.
struct Gathered<'h> {
    list: KeyList<'h>,
    /// How many distinct keys that row has.
    in_row: usize,
    /// Those keys, if it may have several.
    of_row: Vec<CanonicalKey>,
}

type Column = (usize, Speller);

#[derive(Default)]
struct Doubts {
    empty: Tally,
    padded: Tally,
    invisible: Tally,
    numeric: Tally,
    delimited: Tally,
    several: Tally,
}

#[derive(Default)]
struct Tally {
    count: u64,
    first_line: u64,
}

impl Keys {
    /// Reads those for the table's index of this number. Unless the rows `are_printed`, nothing
    /// else of them has to be readable, apart from what stands `beside` the keys for a report.
    pub fn read(
        table: &mut InputTable,
        (number, schema): (usize, &KeySchema),
        weight: Option<&str>,
        mut beside: Option<&mut Beside>,
        are_printed: bool,
        options: &Reading,
    ) -> Result<Surveyed> {
        let file = table.input.name.clone();
        let favours_point = match &table.input.source {
            Source::Csv(csv) => {
                csv.delimiter == b',' || table.header().is_some_and(|h| h.width() == 1)
            }
            Source::Json(_) | Source::Parquet(_) => true,
            Source::Workbook(_) => false,
        };
        let speller = |key_type| Speller::new(key_type, options, favours_point);
        let spellers = || schema.columns().iter().map(|column| speller(Some(column.key_type)));
        let survey = || Survey::new(schema).with_country_codes(options.country_codes);
        let weight = weight.map(|name| table.columns.position(name, "--weight", &file));
        let (keys, weight) = (&table.keys[number], weight.transpose()?);
        let others = beside.iter().flat_map(|beside| beside.positions()).chain(weight);
        let needed = keys.iter().flatten().copied().chain(others).collect();
        let mut reader = KeyReader {
            schema,
            keys: keys.iter().map(|key| key.iter().copied().zip(spellers()).collect()).collect(),
            weight: weight.map(|position| (position, speller(None))),
            file,
            survey: survey(),
            doubts: Doubts::default(),
        };
        if !are_printed {
            table.narrow(needed);
        }
        loop {
            let keys = reader.read(table, beside.as_deref_mut())?;
            let mut again = reader.must_read_again()?;
            if let Some(beside) = &mut beside {
                again |= beside.must_read_again()?;
            }
            if !again {
                let findings = reader.findings(table, number, keys.places.rows as u64);
                return Ok((keys, findings));
            }
            (reader.survey, reader.doubts) = (survey(), Doubts::default());
        }
    }

    pub fn has_key(&self, row: usize) -> bool {
        self.sorted.has_key(self.places.of_row(row).start)
    }
}

impl Places {
    /// The positions of a row's keys, in the order in which the row has them.
    #[inline]
    pub fn of_row(&self, row: usize) -> Range<usize> {
        let start =
            |row: usize| row.min(self.rows) + self.further.partition_point(|other| *other < row);
        start(row)..start(row + 1)
    }

    pub fn rows(&self) -> usize {
        self.rows
    }
}

impl KeyReader<'_> {
    fn read(&mut self, table: &mut InputTable, mut beside: Option<&mut Beside>) -> Result<Keys> {
        let (host, mut weights, mut places) =
            (ProcessHost::new(1), WeightList::default(), Places::default());
        let mut found = Gathered { list: KeyList::new(&host), in_row: 0, of_row: Vec::new() };
        beside.iter_mut().for_each(|beside| beside.begin());
        progress::begin("reading", table.size());
        table.rows(&mut |row| {
            self.find_keys(row, &mut found)?;
            let count = found.end_row()?;
            if let Some(weight) = self.weight(row, count > 0)? {
                (0..count.max(1)).for_each(|_| weights.push(weight));
            }
            if let Some(beside) = &mut beside {
                beside.take(row, count)?;
            }
            (1..count).for_each(|_| places.further.push(places.rows));
            places.rows += 1;
            Ok(())
        })?;
        progress::begin("sorting", None);
        Ok(Keys { sorted: found.list.sorted()?, weights, places })
    }

    /// `None` unless weights were asked for.
    fn weight(&mut self, row: &Record, has_key: bool) -> Result<Option<Option<Decimal>>> {
        let Some((position, speller)) = &mut self.weight else { return Ok(None) };
        let field = row.field(*position);
        // A row without a key adds nothing, and may be one of units or totals.
        if !has_key || field.is_blank() {
            return Ok(Some(None));
        }
        let spelled = speller.spell(field, row.line, &self.file)?;
        let weight = spelled.ok().and_then(|text| text.parse().ok()).ok_or_else(|| {
            invalid(format!("the weight on {} is not a number", self.file.at(row.line))).with_hint(
                "Write a finite number of at most 70 digits, with no unit or per cent sign, or \
                 leave the field empty. --decimal-mark says how to read it.",
            )
        })?;
        Ok(Some(Some(weight)))
    }

    /// Adds the row's distinct keys to `found`.
    fn find_keys(&mut self, row: &Record, found: &mut Gathered) -> Result<()> {
        let Self { schema, file, keys, survey, doubts, .. } = self;
        let (mut is_empty, has_several) = (true, keys.len() > 1);
        'keys: for key in keys {
            let fields = key.iter().map(|(position, _)| row.field(*position));
            if fields.zip(schema.columns()).any(|(field, column)| is_missing(field, column)) {
                continue;
            }
            // Most keys have one part, for which nothing is allocated.
            let (mut last, mut earlier) = (None, Vec::new());
            for ((position, speller), column) in key.iter_mut().zip(schema.columns()) {
                let field = row.field(*position);
                match speller.spell(field, row.line, file)? {
                    Ok(text) => {
                        doubts.note_part(Field { text: &text, ..field }, column, row);
                        if let Some(before) = last.replace(text) {
                            earlier.push(before);
                        }
                    }
                    Err(hint) => {
                        survey.at(row.line);
                        survey.note_invalid(column.key_type, field.text, hint);
                        is_empty = false;
                        continue 'keys;
                    }
                }
            }
            let mut add = |parts: &[Option<&str>], has_several: bool| {
                let empty_so_far = survey.empty();
                survey.at(row.line);
                // The survey keeps count of the errors.
                if let Ok(Some(key)) = survey.read_text(parts) {
                    found.add(key, has_several)?;
                }
                is_empty &= survey.empty() != empty_so_far;
                let is_within = found.in_row as u64 <= Limit::Keys.most();
                is_within.then_some(()).ok_or_else(|| Limit::Keys.passed(file.at(row.line)))
            };
            match &last {
                Some(only) if earlier.is_empty() => {
                    match several::split(only, schema.columns()[0].rule) {
                        Some(mut values) => {
                            values.try_for_each(|value| add(&[Some(value)], true))?
                        }
                        None => add(&[Some(only)], has_several)?,
                    }
                }
                _ => {
                    let parts = earlier.iter().chain(&last).map(|part| Some(&**part));
                    add(&parts.collect::<Vec<_>>(), has_several)?;
                }
            }
        }
        doubts.empty.note(is_empty, row.line);
        Ok(())
    }

    fn must_read_again(&mut self) -> Result<bool> {
        let mut again = false;
        for (_, speller) in self.keys.iter_mut().flatten().chain(&mut self.weight) {
            again |= speller.settle(&self.file)?;
        }
        Ok(again)
    }

    fn findings(self, table: &InputTable, number: usize, rows: u64) -> Result<Vec<Error>> {
        let Self { doubts, file, survey, .. } = self;
        let place = |line| Some(format!("on {}", file.at(line)));
        let unreadable = survey.findings(place, "Give --country-codes.")?;
        let about_file = [
            (rows == 0).then(|| invalid(format!("{file} has no keys"))),
            table.footer.map(|line| {
                invalid(format!("{} and what follows are taken for notes, not rows", file.at(line)))
            }),
        ];
        let hinted = |warning: Option<Error>, hint: &str| Some(warning?.with_hint(hint));
        let about_keys = [
            // With several indexes, a row is expected to lack some of its keys.
            (doubts.empty.warning(&file, "left empty"))
                .filter(|_| table.keys.len() == 1 || doubts.empty.count == rows),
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
                doubts.several.warning(&file, "with several values in one field"),
                "This index takes the field whole. Give each value a column, all of one name.",
            ),
            hinted(
                doubts.delimited.warning(&file, "with a semicolon, tab or bar"),
                "If those separate columns, name the key's column with --key.",
            )
            .filter(|_| doubts.delimited.count > rows / 2),
        ];
        let about_file = about_file.into_iter().flatten().filter(|_| number == 0);
        Ok(about_file.chain(unreadable).chain(about_keys.into_iter().flatten()).collect())
    }
}

impl Gathered<'_> {
    /// Adds a key, unless its row has had it, which can only be if the row `has_several`.
    #[inline]
    fn add(&mut self, key: &CanonicalKey, has_several: bool) -> Result<()> {
        if has_several {
            if self.of_row.contains(key) {
                return Ok(());
            }
            self.of_row.push(key.clone());
        }
        self.in_row += 1;
        self.list.push(Some(key))
    }

    /// Returns the number of the row's keys.
    fn end_row(&mut self) -> Result<usize> {
        if self.in_row == 0 {
            self.list.push(None)?;
        }
        self.of_row.clear();
        Ok(std::mem::take(&mut self.in_row))
    }
}

fn is_missing(field: Field, column: &KeyColumn) -> bool {
    let may_be_blank = matches!(column.key_type, KeyType::Text | KeyType::Char | KeyType::Bytea);
    field.kind == Kind::Null || !may_be_blank && field.is_blank()
}

impl Doubts {
    fn note_part(&mut self, Field { text, kind }: Field, column: &KeyColumn, row: &Record) {
        if !matches!(column.key_type, KeyType::Text | KeyType::Char) {
            return;
        }
        self.numeric.note(kind == Kind::Number, row.line);
        // These rules refuse what is not one identifier, and the survey says why.
        if column.rule.is_email() || column.rule.is_phone() {
            return;
        }
        let is_exact = column.rule == Rule::None;
        let is_padded = column.key_type == KeyType::Text && text.trim() != text;
        self.padded.note(is_exact && is_padded, row.line);
        let is_invisible = !text.is_ascii() && text.trim().contains(INVISIBLE);
        self.invisible.note(is_exact && is_invisible, row.line);
        // Searches for single bytes are far quicker, and most keys have none of these.
        if !has_any(text, *b":;\t|") {
            return;
        }
        self.several.note(text.contains(several::CONTACTS_MARK), row.line);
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
