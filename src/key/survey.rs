//! Reading a list of keys, and judging whether an answer about them would mean anything.
//!
//! Whoever sees only a count or a total cannot notice that most keys were never asked about. So a
//! list that is mostly unreadable is an error, and a few such keys are a warning. NULLs and blanks
//! count for neither side: many a column is sparse.

use std::collections::BTreeMap;

use super::flaw::Flaw;
use super::phone;
use super::{CanonicalKey, Digest, KeySchema, KeyType, Part};
use crate::codec::{Reader, Writer};
use crate::error::{Error, ErrorKind, Result};

/// So many unreadable keys are "a few" beside any that can be read.
const FEW: u64 = 2;

/// Makes the digests of a list of keys, and keeps count of those that have none.
pub struct Survey {
    schema: KeySchema,
    /// The latest key.
    key: CanonicalKey,
    /// Of the next key.
    place: u64,
    readable: u64,
    empty: Tally,
    /// Not of their column's type.
    invalid: Tally,
    first_invalid: Option<Error>,
    /// Refused by their column's rule.
    unnormalised: Tally,
    /// The columns whose numbers might have a country code that the reader does not expect.
    phones: Vec<(usize, Sample)>,
}

#[derive(Default)]
struct Tally {
    count: u64,
    first_place: u64,
    flaws: BTreeMap<Flaw, u64>,
}

/// Values at even steps through a column of any length.
#[derive(Default)]
struct Sample {
    values: Vec<String>,
    seen: u64,
    /// One value in 2^`thinning` is kept.
    thinning: u32,
    /// The [`Self::fits`] of other lists.
    added: [u64; 5],
}

impl Survey {
    pub fn new(schema: &KeySchema) -> Self {
        let columns = schema.columns().iter().enumerate();
        // Without a region no number is misread, only refused.
        let phones = columns.filter(|(_, c)| c.rule.is_phone() && schema.phone_region().is_some());
        Self {
            schema: schema.clone(),
            key: CanonicalKey::new(),
            place: 0,
            readable: 0,
            empty: Tally::default(),
            invalid: Tally::default(),
            first_invalid: None,
            unnormalised: Tally::default(),
            phones: phones.map(|(column, _)| (column, Sample::default())).collect(),
        }
    }

    /// Says whether telephone numbers begin with their country code even without a plus.
    #[must_use]
    pub fn with_country_codes(mut self, has_country_codes: bool) -> Self {
        self.schema.dialling.has_country_code = has_country_codes;
        self.phones.retain(|_| !has_country_codes);
        self
    }

    pub fn schema(&self) -> &KeySchema {
        &self.schema
    }

    /// Gives the place of the next key, such as its line. By default places count up from 0.
    #[inline]
    pub fn at(&mut self, place: u64) {
        self.place = place;
    }

    /// [`KeySchema::digest`]
    pub fn digest(&mut self, parts: &[Option<Part>]) -> Option<Digest> {
        self.read(parts).map(CanonicalKey::digest)
    }

    /// [`KeySchema::digest_text`]. A key that is not of its type is counted, for a caller who
    /// goes on after the error.
    pub fn digest_text(&mut self, texts: &[Option<&str>]) -> Result<Option<Digest>> {
        Ok(self.read_text(texts)?.map(CanonicalKey::digest))
    }

    /// [`Self::digest`] short of the hashing, which is left to a [`KeyList`](super::KeyList).
    pub fn read(&mut self, parts: &[Option<Part>]) -> Option<&CanonicalKey> {
        for (column, sample) in &mut self.phones {
            if let Some(Part::Text(text)) = parts[*column] {
                sample.offer(text);
            }
        }
        if !self.schema.canonical(parts, &mut self.key) {
            self.note_keyless(parts);
            return None;
        }
        self.note_readable();
        Some(&self.key)
    }

    /// The same for [`Self::digest_text`].
    pub fn read_text(&mut self, texts: &[Option<&str>]) -> Result<Option<&CanonicalKey>> {
        let is_key = self.schema.canonical_text(texts, &mut self.key);
        if texts.len() != self.schema.columns().len() {
            return is_key.map(|_| None);
        }
        for (column, sample) in &mut self.phones {
            texts[*column].into_iter().for_each(|text| sample.offer(text));
        }
        match &is_key {
            Ok(true) => self.note_readable(),
            Ok(false) => {
                let mut bytes = vec![None; texts.len()];
                let parts = texts.iter().zip(&mut bytes).enumerate();
                let parts = parts.map(|(at, (text, bytes))| self.schema.read(at, (*text)?, bytes));
                self.note_keyless(&parts.collect::<Vec<_>>());
            }
            Err(cause) => {
                let mut typed = self.schema.columns().iter().zip(texts);
                let flaw = typed.find_map(|(c, text)| Flaw::of_invalid(c.key_type, (*text)?));
                self.note_cause(flaw, || cause.clone());
            }
        }
        Ok(is_key?.then_some(&self.key))
    }

    /// Counts a key with a part that the caller could not read as its type.
    pub fn note_invalid(&mut self, key_type: KeyType, text: &str, hint: &str) {
        let cause = || invalid(format!("invalid key for type {key_type}")).with_hint(hint);
        self.note_cause(Flaw::of_invalid(key_type, text), cause);
    }

    /// Counts a key with a part that is NULL or blank.
    pub fn note_empty(&mut self) {
        self.empty.note(&mut self.place, None);
    }

    /// How many keys were empty, and the place of the first.
    #[inline]
    pub fn empty(&self) -> Option<(u64, u64)> {
        (self.empty.count > 0).then_some((self.empty.count, self.empty.first_place))
    }

    /// Whether there is at most one key that is not empty, and no digest that the index cannot take.
    ///
    /// To look up such a key and find nothing is no surprise.
    pub fn is_lone_value(&self) -> bool {
        self.readable + self.unreadable() <= 1
            && !self.unnormalised.flaws.contains_key(&Flaw::Digest)
    }

    /// An error if the keys are mostly unreadable, and otherwise any warnings.
    ///
    /// `place` makes a phrase such as "on line 3". `country_codes` is a sentence on how this
    /// caller can say that numbers begin with their country code.
    pub fn findings(
        &self,
        place: impl Fn(u64) -> Option<String>,
        country_codes: &str,
    ) -> Result<Vec<Error>> {
        let first = |tally: &Tally| place(tally.first_place).map(|at| format!(", first {at}"));
        let tallies = [(&self.invalid, "read"), (&self.unnormalised, "normalized")];
        let tallies = tallies.into_iter().filter(|(tally, _)| tally.count > 0);
        let (unreadable, readable) = (self.unreadable(), self.readable);
        let mut warnings = Vec::from_iter(self.misread_numbers(country_codes)?);
        if unreadable > readable && (unreadable > FEW || readable == 0) {
            let (most, _) = tallies.max_by_key(|(tally, _)| tally.count).expect("a key is bad");
            let (all, first) = (counted(unreadable + readable), first(most).unwrap_or_default());
            let error = invalid(format!("{unreadable} of {all} could not be read{first}"));
            return Err(self.explain(error, &[&self.invalid, &self.unnormalised], country_codes));
        }
        for (tally, verb) in tallies {
            let (keys, first) = (counted(tally.count), first(tally).unwrap_or_default());
            let warning = invalid(format!("{keys} could not be {verb} and cannot match{first}"));
            warnings.push(self.explain(warning, &[tally], country_codes));
        }
        Ok(warnings)
    }

    /// The part of the findings that is about a column as a whole, and not a few of its values.
    pub fn doubt(&self, country_codes: &str) -> Option<Error> {
        let findings = self.findings(|_| None, country_codes);
        findings.and_then(|_| self.misread_numbers(country_codes)).unwrap_or_else(Some)
    }

    /// What the findings need of this list, if it is a piece of a longer one and all its keys were
    /// of their type. It holds only counts.
    pub fn summary(&self) -> Vec<u8> {
        let flaws = Flaw::ALL.map(|flaw| self.unnormalised.flaws.get(&flaw).copied().unwrap_or(0));
        let fits = self.phones.iter().flat_map(|(_, sample)| sample.fits(&self.schema));
        let mut writer = Writer::new();
        for count in [self.readable].into_iter().chain(flaws).chain(fits) {
            writer.u64(count);
        }
        writer.finish()
    }

    /// Counts the keys of another list's [`Self::summary`] too. They have no places.
    pub fn add_summary(&mut self, summary: &[u8]) -> Result<()> {
        let mut reader = Reader::message(summary);
        self.readable += reader.u64()?;
        for flaw in Flaw::ALL {
            if let count @ 1.. = reader.u64()? {
                self.unnormalised.count += count;
                *self.unnormalised.flaws.entry(flaw).or_default() += count;
            }
        }
        for count in self.phones.iter_mut().flat_map(|(_, sample)| &mut sample.added) {
            *count += reader.u64()?;
        }
        reader.finish()
    }

    fn unreadable(&self) -> u64 {
        self.invalid.count + self.unnormalised.count
    }

    fn note_readable(&mut self) {
        self.readable += 1;
        self.place += 1;
    }

    fn note_keyless(&mut self, parts: &[Option<Part>]) {
        let flaw = |(column, part): (usize, &Option<Part>)| match *part {
            None => Some(None),
            Some(part) if parts.len() > 1 && self.schema.accepts(column, part) => None,
            Some(part) => Some(Flaw::of(&self.schema, column, part)),
        };
        // An empty part, which sorts first, makes the key empty whatever the others are.
        match parts.iter().enumerate().filter_map(flaw).min().flatten() {
            None => self.note_empty(),
            flaw => self.unnormalised.note(&mut self.place, flaw),
        }
    }

    fn note_cause(&mut self, flaw: Option<Flaw>, cause: impl FnOnce() -> Error) {
        if flaw.is_none() {
            self.first_invalid.get_or_insert_with(cause);
        }
        self.invalid.note(&mut self.place, flaw);
    }

    /// Adds what the keys look like, the commonest first, and what to do about it.
    fn explain(&self, error: Error, tallies: &[&Tally], country_codes: &str) -> Error {
        let mut findings = Vec::new();
        for tally in tallies {
            for (flaw, &count) in &tally.flaws {
                findings.push((count, flaw.describe(count), flaw.hint(country_codes)));
            }
            let others = tally.count - tally.flaws.values().sum::<u64>();
            if let Some(cause) = self.first_invalid.as_ref().filter(|_| others > 0) {
                let which = if others == tally.count { "The first" } else { "Another" };
                findings.push((others, format!("{which} is an {cause}."), cause.hint()));
            }
        }
        findings.sort_by_key(|(count, ..)| std::cmp::Reverse(*count));
        let mut hints: Vec<&str> = findings.iter().filter_map(|(.., hint)| *hint).collect();
        hints.dedup();
        let details: Vec<&str> = findings.iter().map(|(_, detail, _)| detail.as_str()).collect();
        let error = error.with_detail(details.join(" "));
        if hints.is_empty() { error } else { error.with_hint(hints.join(" ")) }
    }

    /// Speaks up if most of a column's numbers fit having a country code, and some fit nothing
    /// else. It is an error if those are most of the column.
    fn misread_numbers(&self, country_codes: &str) -> Result<Option<Error>> {
        for (_, sample) in &self.phones {
            let [values, neither, national, abroad, both] = sample.fits(&self.schema);
            let fitted = neither + national + abroad + both;
            if abroad <= national || 2 * (abroad + both) <= fitted {
                continue;
            }
            let region = self.schema.phone_region().unwrap_or_default();
            let doubt = invalid(
                "the keys look like numbers with a country code and no plus".into(),
            )
            .with_detail(format!(
                "The index reads numbers without a plus as they are dialled in {region}, and \
                     {}% of them are valid only if they begin with a country code.",
                (100 * abroad).div_ceil(fitted)
            ))
            .with_hint(country_codes);
            return if 2 * abroad > values { Err(doubt) } else { Ok(Some(doubt)) };
        }
        Ok(None)
    }
}

impl Tally {
    /// Counts the key at `place`, and moves on to the next.
    fn note(&mut self, place: &mut u64, flaw: Option<Flaw>) {
        if self.count == 0 {
            self.first_place = *place;
        }
        self.count += 1;
        *place += 1;
        if let Some(flaw) = flaw {
            *self.flaws.entry(flaw).or_default() += 1;
        }
    }
}

impl Sample {
    const MOST: usize = 256;

    /// About how many values the column has, and how many of those have each [`phone::Fit`].
    fn fits(&self, schema: &KeySchema) -> [u64; 5] {
        let region = schema.dialling.region;
        let mut counts = self.added;
        for value in &self.values {
            counts[0] += 1 << self.thinning;
            if let Some(fit) = phone::fit(value, region) {
                counts[1 + fit as usize] += 1 << self.thinning;
            }
        }
        counts
    }

    fn offer(&mut self, value: &str) {
        if value.is_empty() || value.len() > phone::MAX_BYTES {
            return;
        }
        if self.seen.trailing_zeros() >= self.thinning {
            self.values.push(value.into());
        }
        self.seen += 1;
        if self.values.len() == Self::MOST {
            self.values = self.values.drain(..).step_by(2).collect();
            self.thinning += 1;
        }
    }
}

fn invalid(message: String) -> Error {
    Error::new(ErrorKind::InvalidKey, message)
}

fn counted(keys: u64) -> String {
    format!("{keys} key{}", if keys == 1 { "" } else { "s" })
}
