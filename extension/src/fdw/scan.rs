//! Running a scan: one private query about all keys, and then look-ups in its answer.

use std::collections::{HashMap, HashSet};
use std::mem;

use pgpsi::codec::{Reader, Writer};
use pgpsi::key::Digest;
use pgpsi::protocol::{Answer, Description, JoinedRow, Question, Rights};
use pgpsi::{Error, ErrorKind, QueryKind, Result};

use super::lookup::{DigestSet, Lookup, Origin, RemoteIndex};
use super::table::{Column, Table};
use super::types;
use crate::keys::spelling;
use crate::pg::executor::Explain;
use crate::pg::executor::batch::Batch;
use crate::pg::text_form::{self, Printer};
use crate::pg::{Type, Value};

/// What the planner decided about a scan.
pub struct ScanPlan {
    pub origin: Origin,
    /// The numbers of the columns to fetch.
    pub columns: Vec<i16>,
    pub interest: Interest,
    pub feed: Option<Feed>,
}

/// What the query's result depends on.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Interest {
    /// The table is in the subquery of an `IN` or `EXISTS`.
    Existence,
    /// A row that is there twice counts once.
    DistinctRows,
    AllRows,
}

/// Whether a row that one look-up of a batch has returned is returned by a later one too.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Repeats {
    Always,
    /// The batch is the list of an `IN`, which PostgreSQL has made unique by its own `=`.
    InOneSpelling,
    /// The batch is the subquery of an `EXISTS`, as it comes.
    Never,
}

/// The batch that holds the values of all of a scan's look-ups.
pub struct Feed {
    pub slot: u32,
    /// The batch's column for each value.
    pub columns: Vec<usize>,
    pub repeats: Repeats,
}

pub struct Scan {
    plan: ScanPlan,
    lookup: Lookup,
    batch: Option<Batch>,
    /// The version of the batch that `known` covers.
    batch_version: Option<u64>,
    /// The pass over the batch that `claims` is about.
    batch_pass: u64,
    known: Option<Known>,
    /// The keys of the current look-up that have rows left, the next one last.
    pending: Vec<Match>,
    /// The spelling that each row, by its key and its place, was first returned under. Two spellings
    /// of a key in one list must not find its rows twice. `None` where there cannot be two.
    claims: Option<HashMap<(usize, usize), Vec<u8>>>,
}

/// The answer to the latest query.
struct Known {
    /// The keys asked about, in order.
    digests: Vec<Option<Digest>>,
    /// For each of them, its rows' place in `groups`.
    group_of: Vec<usize>,
    groups: Vec<Vec<JoinedRow>>,
    /// Each column to fetch, its place in a row, and whether it comes as bytes.
    cells: Vec<(Column, usize, bool)>,
}

struct Match {
    parts: Vec<Option<Value>>,
    /// The key's place among those asked about.
    key: usize,
    next_row: usize,
}

impl ScanPlan {
    pub fn encode(&self) -> Vec<u8> {
        let mut writer = Writer::new();
        self.origin.encode(&mut writer);
        writer.list(&self.columns, |writer, number| _ = writer.u16(*number as u16));
        writer.u8(self.interest as u8).option(self.feed.as_ref(), |writer, feed| {
            writer.u32(feed.slot).list(&feed.columns, |writer, at| _ = writer.count(*at));
            writer.u8(feed.repeats as u8);
        });
        writer.finish()
    }

    fn decode(reader: &mut Reader) -> Result<Self> {
        let feed = |reader: &mut Reader| {
            let slot = reader.u32()?;
            let columns = reader.list(usize::MAX, |reader| reader.count(usize::MAX))?;
            let all = [Repeats::Always, Repeats::InOneSpelling, Repeats::Never];
            Ok(Feed { slot, columns, repeats: all[usize::from(reader.u8()?)] })
        };
        Ok(Self {
            origin: Origin::decode(reader)?,
            columns: reader.list(usize::MAX, |reader| Ok(reader.u16()? as i16))?,
            interest: [Interest::Existence, Interest::DistinctRows, Interest::AllRows]
                [usize::from(reader.u8()?)],
            feed: reader.option(feed)?,
        })
    }
}

/// The least that tells a scan what it needs. A join of no columns tells each key's rows.
pub fn question(table: &Table, columns: &[i16], interest: Interest, rights: &Rights) -> Question {
    let mut names: Vec<&str> = Vec::new();
    for column in columns.iter().filter_map(|number| table.value(*number)) {
        if !names.contains(&column.remote_name.as_str()) {
            names.push(&column.remote_name);
        }
    }
    let may = |kind| rights.queries.contains(&kind);
    let needs_join = match interest {
        _ if !names.is_empty() => true,
        Interest::Existence => false,
        Interest::DistinctRows => may(QueryKind::Join) && !may(QueryKind::Intersect),
        Interest::AllRows => true,
    };
    Question::new(if needs_join { QueryKind::Join } else { QueryKind::Intersect }, &names)
}

impl Scan {
    pub fn begin(data: &[u8], batch_in: impl FnOnce(u32) -> Batch) -> Result<Self> {
        let plan = ScanPlan::decode(&mut Reader::stored(data))?;
        Ok(Self {
            lookup: Lookup::new(&plan.origin)?,
            batch: plan.feed.as_ref().map(|feed| batch_in(feed.slot)),
            batch_version: None,
            batch_pass: 0,
            known: None,
            pending: Vec::new(),
            claims: None,
            plan,
        })
    }

    /// Starts a look-up of the keys that these values make, which must last until the next.
    pub fn start(&mut self, values: &[Option<Value>]) -> Result<()> {
        let index = self.lookup.index()?;
        let (mut keys, mut seen) = (Vec::new(), HashSet::new());
        self.plan.origin.recipe.for_each_key(values, |parts| {
            if let Some(digest) = index.digest(parts)
                && seen.insert((digest, spelling(parts)))
            {
                keys.push((Some(digest), parts.to_vec()));
            }
        })?;
        drop(seen);
        match self.batch {
            Some(batch) => self.learn_batch(&index, batch)?,
            None => {
                let mut digests = DigestSet::default();
                keys.iter().for_each(|(digest, _)| digests.insert(*digest));
                self.learn(&index, digests.finish())?;
            }
        }
        let (repeats, pass) = (self.repeats(), self.batch.map_or(0, Batch::pass));
        let spans_batch =
            repeats == Repeats::Never || repeats == Repeats::InOneSpelling && index.normalizes();
        let is_same_pass = mem::replace(&mut self.batch_pass, pass) == pass;
        let kept = self.claims.take().filter(|_| spans_batch && is_same_pass);
        self.claims = (spans_batch || keys.len() > 1).then(|| kept.unwrap_or_default());
        let known = self.known.as_ref().expect("the keys have been asked about");
        self.pending.clear();
        for (digest, parts) in keys.into_iter().rev() {
            let key = known.digests.binary_search(&digest).map_err(|_| unstable_key())?;
            if !known.rows(key).is_empty() {
                self.pending.push(Match { parts, key, next_row: 0 });
            }
        }
        Ok(())
    }

    /// Offers rows, by column number, until `accept` takes one; false if it takes none.
    pub fn next(&mut self, mut accept: impl FnMut(&[(i16, Value)]) -> bool) -> Result<bool> {
        let known = self.known.as_ref().expect("the scan has started");
        let never_repeats = self.repeats() == Repeats::Never;
        while let Some(found) = self.pending.last_mut() {
            let place = (found.key, found.next_row);
            let Some(row) = known.rows(found.key).get(found.next_row) else {
                self.pending.pop();
                continue;
            };
            found.next_row += 1;
            let claim = self.claims.as_mut().map(|claims| (claims, spelling(&found.parts)));
            if let Some((claims, own)) = &claim
                && claims.get(&place).is_some_and(|first| never_repeats || first != own)
            {
                continue;
            }
            let keys = self.lookup.table.keys.iter().zip(found.parts.iter().flatten());
            let mut values: Vec<_> =
                keys.map(|(key, part)| (key.number, convert(*part, key.ty))).collect();
            for (column, at, is_binary) in &known.cells {
                if let Some(cell) = &row[*at] {
                    values.push((column.number, types::read(cell, *is_binary, column.ty)?));
                }
            }
            if accept(&values) {
                if let Some((claims, own)) = claim {
                    claims.insert(place, own);
                }
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// `rows` is the planner's estimate for one look-up.
    pub fn explain(&mut self, lines: &Explain, rows: f64) -> Result<()> {
        let mut question = None;
        if lines.is_plan_only() || self.known.is_some() {
            let index = self.lookup.index()?;
            question = Some(self.question(&index.description)?);
        }
        let keys = rows * self.batch.map_or(1.0, Batch::estimated_rows);
        self.lookup.explain(lines, question.as_slice(), keys)
    }

    fn repeats(&self) -> Repeats {
        self.plan.feed.as_ref().map_or(Repeats::Always, |feed| feed.repeats)
    }

    /// Fails with the reason, if a query that reads no column lacks the right to join.
    fn question(&self, index: &Description) -> Result<Question> {
        let ScanPlan { columns, interest, .. } = &self.plan;
        let question = question(&self.lookup.table, columns, *interest, &index.rights);
        let only_counts = question.kind == QueryKind::Join && question.columns.is_empty();
        if !only_counts || index.rights.queries.contains(&QueryKind::Join) {
            return Ok(question);
        }
        let message = format!("permission denied for join on index {}", index.name);
        Err(Error::new(ErrorKind::Denied, message)
            .with_detail("The result depends on how many rows each key has, which only join tells.")
            .with_hint(
                "Test the keys with IN or EXISTS, or use DISTINCT; those need only intersect. \
                 The table's owner can allow more with psi.grant.",
            ))
    }

    fn learn_batch(&mut self, index: &RemoteIndex, batch: Batch) -> Result<()> {
        if self.batch_version == Some(batch.version()) {
            return Ok(());
        }
        let (ScanPlan { origin, feed, .. }, mut digests) = (&self.plan, DigestSet::default());
        let columns = &feed.as_ref().expect("a batch has its feed").columns;
        batch.for_each(|row| {
            let values: Vec<_> = columns.iter().map(|at| row[*at]).collect();
            origin.recipe.for_each_key(&values, |parts| digests.insert(index.digest(parts)))
        })?;
        self.learn(index, digests.finish())?;
        self.batch_version = Some(batch.version());
        Ok(())
    }

    /// Asks about the keys, unless the latest answer covers them.
    fn learn(&mut self, index: &RemoteIndex, digests: Vec<Option<Digest>>) -> Result<()> {
        let covers =
            |known: &Known| digests.iter().all(|key| known.digests.binary_search(key).is_ok());
        if self.known.as_ref().is_some_and(covers) {
            return Ok(());
        }
        self.known = None;
        let description = &index.description;
        let question = &self.question(description)?;
        let (group_of, groups) = match self.lookup.ask(question, &digests)? {
            Answer::Rows { group_of, groups } => (group_of, groups),
            Answer::Matches(found) => {
                (found.into_iter().map(usize::from).collect(), vec![vec![], vec![JoinedRow::new()]])
            }
            _ => unreachable!("not an answer to intersect or join"),
        };
        let cell = |number: &i16| {
            let column = self.lookup.table.value(*number)?;
            let name = &column.remote_name;
            let stored = description.value_columns.iter().position(|value| value.name == *name)?;
            let at = question.columns.iter().position(|asked| asked == name)?;
            Some((column.clone(), at, description.layout.values[stored].binary))
        };
        let cells = self.plan.columns.iter().map(cell).collect::<Option<_>>();
        let cells = cells.expect("the answer has every column that was asked for");
        self.known = Some(Known { digests, group_of, groups, cells });
        Ok(())
    }
}

impl Known {
    fn rows(&self, key: usize) -> &[JoinedRow] {
        &self.groups[self.group_of[key]]
    }
}

/// A key part that has matched, as a value of its column's type.
fn convert(part: Value, column: Type) -> Value {
    if part.ty().is_like(column) && !column.has_modifier() {
        return part;
    }
    let printer = Printer::new(part.ty());
    let text = printer.print(&part);
    let is_integer = column.class().is_integer();
    let whole = text.split_once('.').filter(|_| is_integer).map(|(whole, _zeros)| whole);
    text_form::parse(column, whole.unwrap_or(&text))
}

fn unstable_key() -> Error {
    Error::new(ErrorKind::Unsupported, "a key changed its value during the query")
        .with_hint("Check that no function in the join's condition is wrongly marked as stable.")
}
