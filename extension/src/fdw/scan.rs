//! Running a scan: one private query about all keys, and then look-ups in its answer.

use std::collections::{HashMap, HashSet};
use std::mem;
use std::rc::Rc;

use pgpsi_core::codec::{Reader, Writer};
use pgpsi_core::grant::{Description, Rights};
use pgpsi_core::key::Digest;
use pgpsi_core::query::{Intersect, Join, Joined, JoinedRow, QueryKind, Wanted};
use pgpsi_core::{Error, ErrorKind, Result};

use super::lookup::{Lookup, Origin, RemoteIndex, unstable_key};
use super::obstacle::{Obstacle, may_aggregate};
use super::table::{Column, RemoteTable};
use super::{order, types};
use crate::index::keys::spelling;
use crate::pg::executor::batch::{Batch, Slots};
use crate::pg::executor::{Explain, Keeper};
use crate::pg::planner::Use;
use crate::pg::text_form::{self, Printer};
use crate::pg::{Class, Type, Value, catalog};

/// What the planner decided about a scan.
pub struct ScanPlan {
    pub origin: Origin,
    /// The numbers of the columns to fetch.
    pub columns: Vec<i16>,
    /// The columns whose comparisons the query relies on.
    pub compared: Vec<(i16, Use)>,
    /// Why the owner cannot compute the query's aggregates, if it has any.
    pub obstacle: Option<Obstacle>,
    pub interest: Interest,
    /// None if its keys are not those of rows, and several only if they are [`Repeats::Listed`].
    pub feeds: Vec<Feed>,
    pub repeats: Repeats,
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
    /// The batches are the other arms of a set operation, and one look-up lists all their keys.
    Listed,
}

/// A batch that holds the values of a scan's look-ups.
pub struct Feed {
    pub slot: u32,
    /// The batch's column for each value.
    pub columns: Vec<usize>,
}

pub struct Scan {
    plan: ScanPlan,
    lookup: Lookup,
    slots: Slots,
    /// Whether it has asked about every key that can come up.
    has_asked_once: bool,
    /// The version of the batch that `known` covers.
    batch_version: Option<u64>,
    /// The pass over the batch that `claims` is about.
    batch_pass: u64,
    known: Option<Known>,
    /// The keys of the current look-up that have rows left, the next one last.
    pending: Vec<Match>,
    /// Whether a row whose key is NULL is left too.
    has_pending_null: bool,
    /// The spelling that each row, by its key and its place, was first returned under. Two spellings
    /// of a key in one list must not find its rows twice. `None` where there cannot be two.
    claims: Option<HashMap<(usize, usize), Vec<u8>>>,
}

/// The answer to the latest query.
struct Known {
    /// The keys asked about, in order.
    digests: Vec<Option<Digest>>,
    /// For each of them, its rows' place in `groups`.
    group_of: Vec<u32>,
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
        writer.list(&self.compared, |writer, (number, used)| {
            writer.u16(*number as u16).u8(*used as u8);
        });
        writer.option(self.obstacle.as_ref(), |writer, obstacle| obstacle.encode(writer));
        writer.u8(self.interest as u8).list(&self.feeds, |writer, feed| {
            writer.u32(feed.slot).list(&feed.columns, |writer, at| _ = writer.count(*at));
        });
        writer.u8(self.repeats as u8);
        writer.finish()
    }

    fn decode(reader: &mut Reader) -> Result<Self> {
        let feed = |reader: &mut Reader| {
            let slot = reader.u32()?;
            Ok(Feed { slot, columns: reader.list(usize::MAX, |reader| reader.count(usize::MAX))? })
        };
        let compared =
            |reader: &mut Reader| Ok((reader.u16()? as i16, Use::ALL[usize::from(reader.u8()?)]));
        Ok(Self {
            origin: Origin::decode(reader)?,
            columns: reader.list(usize::MAX, |reader| Ok(reader.u16()? as i16))?,
            compared: reader.list(usize::MAX, compared)?,
            obstacle: reader.option(Obstacle::decode)?,
            interest: [Interest::Existence, Interest::DistinctRows, Interest::AllRows]
                [usize::from(reader.u8()?)],
            feeds: reader.list(usize::MAX, feed)?,
            repeats: [Repeats::Always, Repeats::InOneSpelling, Repeats::Never, Repeats::Listed]
                [usize::from(reader.u8()?)],
        })
    }
}

/// The least that tells a scan what it needs. A join of no columns tells each key's rows.
pub fn question(
    table: &RemoteTable,
    columns: &[i16],
    interest: Interest,
    rights: &Rights,
) -> Wanted {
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
    if needs_join { Wanted::Rows(Join::of(&names).columns) } else { Wanted::Matches }
}

impl Scan {
    pub fn begin(data: &[u8], slots: Slots) -> Result<Self> {
        let plan = ScanPlan::decode(&mut Reader::stored(data))?;
        Ok(Self {
            lookup: Lookup::new(&plan.origin)?,
            slots,
            has_asked_once: false,
            batch_version: None,
            batch_pass: 0,
            known: None,
            pending: Vec::new(),
            has_pending_null: false,
            claims: None,
            plan,
        })
    }

    pub fn plan(&self) -> &ScanPlan {
        &self.plan
    }

    pub fn table(&self) -> &RemoteTable {
        &self.lookup.table
    }

    pub fn index(&mut self) -> Result<Rc<RemoteIndex>> {
        self.lookup.index()
    }

    /// One for each of its feeds.
    pub fn batches(&self) -> Vec<Batch> {
        self.plan.feeds.iter().map(|feed| self.batch(feed)).collect()
    }

    pub fn lacks_a_batch(&self) -> bool {
        self.plan.feeds.iter().any(|feed| self.slots.batch(feed.slot).is_none())
    }

    /// Fails unless the grant and the index allow what it will ask.
    pub fn require(&mut self) -> Result<()> {
        let question = self.question()?;
        self.lookup.require(&question)
    }

    /// Asks about these keys, which are in order, and never again.
    pub fn ask_once(&mut self, digests: Vec<Option<Digest>>) -> Result<()> {
        self.has_asked_once = true;
        self.learn(digests)
    }

    /// Starts a look-up of the keys that these values make, which must last until the next.
    pub fn start(&mut self, values: &[Option<Value>]) -> Result<()> {
        let index = self.lookup.index()?;
        if self.plan.repeats == Repeats::Listed {
            return self.start_listing(&index);
        }
        let (mut keys, mut seen) = (Vec::new(), HashSet::new());
        self.plan.origin.recipe.for_each_key(values, |parts| {
            if let Some(digest) = index.digest(parts)
                && seen.insert((digest, spelling(parts)))
            {
                keys.push((Some(digest), parts.to_vec()));
            }
        })?;
        drop(seen);
        let batch = self.plan.feeds.first().map(|feed| self.batch(feed));
        match batch {
            _ if self.has_asked_once => {}
            Some(batch) if self.batch_version == Some(batch.version()) => {}
            Some(batch) => {
                self.learn_batches(&index)?;
                self.batch_version = Some(batch.version());
            }
            None => {
                let mut given = index.gather();
                self.plan.origin.recipe.for_each_key(values, |parts| given.add(parts))?;
                self.learn(if given.is_lone_value() {
                    given.unchecked()
                } else {
                    given.checked()?
                })?;
            }
        }
        let (repeats, pass) = (self.plan.repeats, batch.map_or(0, Batch::pass));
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

    /// Starts a look-up of all keys of its batches.
    fn start_listing(&mut self, index: &RemoteIndex) -> Result<()> {
        self.has_pending_null = self.has_null_row(index)?;
        if !mem::replace(&mut self.has_asked_once, true) {
            self.learn_batches(index)?;
        }
        let known = self.known.as_ref().expect("the keys have been asked about");
        let (mut pending, mut seen, keeper) = (Vec::new(), HashSet::new(), Keeper::current());
        self.for_each_fed_row(|parts| {
            let Some(digest) = index.digest(parts) else { return Ok(()) };
            let key = known.digests.binary_search(&Some(digest)).map_err(|_| unstable_key())?;
            // Spellings that the column's own type takes for equal are one value.
            let columns = parts.iter().zip(&self.lookup.table.keys);
            let exact = columns.map(|(part, key)| part.filter(|_| key.ty.class() == Class::Text));
            if !known.rows(key).is_empty()
                && seen.insert((key, spelling(&exact.collect::<Vec<_>>())))
            {
                let parts = parts.iter().map(|part| part.map(|part| keeper.keep(part))).collect();
                pending.push(Match { parts, key, next_row: 0 });
            }
            Ok(())
        })?;
        self.pending = pending;
        Ok(())
    }

    /// To a set operation NULL equals NULL, but the index has no key for such a row. So this goes
    /// by the description, and fails if that does not tell enough.
    fn has_null_row(&self, index: &RemoteIndex) -> Result<bool> {
        let RemoteTable { keys, name, .. } = &self.lookup.table;
        let has_nulls: Vec<_> =
            (0..keys.len()).map(|key| index.key_column(key).has_nulls).collect();
        if has_nulls.iter().all(|has_nulls| *has_nulls == Some(false)) {
            return Ok(false);
        }
        let mut may_match = None;
        self.for_each_fed_row(|parts| {
            let nulls = || (0..parts.len()).filter(|place| parts[*place].is_none());
            if nulls().all(|place| has_nulls[place] != Some(false)) {
                may_match = may_match.or(nulls().next());
            }
            Ok(())
        })?;
        let Some(place) = may_match else { return Ok(false) };
        let ScanPlan { columns, interest, .. } = &self.plan;
        if has_nulls == [Some(true)] && columns.is_empty() && *interest != Interest::AllRows {
            return Ok(true);
        }
        let message = format!("cannot look up a NULL key in foreign table \"{name}\"");
        Err(Error::new(ErrorKind::Unsupported, message)
            .with_detail(
                "INTERSECT and EXCEPT match NULL with NULL, and the owner may have such rows.",
            )
            .with_hint(format!(
                "Add WHERE {} IS NOT NULL to the other side.",
                catalog::quoted(&keys[place].name)
            )))
    }

    /// Offers rows, by column number, until `accept` takes one; false if it takes none.
    pub fn next(&mut self, mut accept: impl FnMut(&[(i16, Value)]) -> bool) -> Result<bool> {
        let known = self.known.as_ref().expect("the scan has started");
        let never_repeats = self.plan.repeats == Repeats::Never;
        if mem::take(&mut self.has_pending_null) && accept(&[]) {
            return Ok(true);
        }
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
            question = Some(self.question()?);
        }
        let batches = self.plan.feeds.iter().filter_map(|feed| self.slots.batch(feed.slot));
        let stored = batches.map(Batch::estimated_rows).reduce(|a, b| a + b).unwrap_or(1.0);
        let keys = if self.plan.repeats == Repeats::Listed { stored } else { rows * stored };
        self.lookup.explain(lines, question.as_slice(), keys)
    }

    fn batch(&self, feed: &Feed) -> Batch {
        self.slots.batch(feed.slot).expect("the plan has the scan's batch")
    }

    /// Fails if the grant gives figures and not these rows, if a column would not compare as at
    /// the owner, or if a query that reads no column lacks the right to join.
    fn question(&mut self) -> Result<Wanted> {
        let (remote, table) = (self.lookup.index()?, &self.lookup.table);
        let ScanPlan { columns, compared, obstacle, interest, .. } = &self.plan;
        let Description { index, rights, .. } = &remote.description;
        let question = question(table, columns, *interest, rights);
        let may = |kind| rights.queries.contains(&kind);
        let is_granted = |name: &String| rights.columns.contains(name);
        if may_aggregate(rights) && !(may(question.kind()) && question.columns().all(is_granted)) {
            if let Some(obstacle) = obstacle {
                return Err(obstacle.error(table, rights));
            }
            let column = columns.first().and_then(|number| table.value(*number));
            if !may(QueryKind::Join) && (column.is_some() || !may(QueryKind::Intersect)) {
                return Err(Obstacle::bare(table, column).error(table, rights));
            }
        }
        order::require_all_same(table, &remote, compared)?;
        if question != Wanted::Rows(Vec::new()) || may(QueryKind::Join) {
            return Ok(question);
        }
        let message = format!("permission denied for join on index {}", index.name);
        Err(Error::new(ErrorKind::Denied, message)
            .with_detail("The result depends on how many rows each key has, which only join tells.")
            .with_hint(
                "Test the keys with IN or EXISTS, or use DISTINCT; those need only intersect.",
            ))
    }

    /// Calls `each` with the values of every row of its batches.
    fn for_each_fed_row(&self, mut each: impl FnMut(&[Option<Value>]) -> Result<()>) -> Result<()> {
        self.plan.feeds.iter().try_for_each(|feed| {
            let values = |row: &[_]| feed.columns.iter().map(|at| row[*at]).collect::<Vec<_>>();
            self.batch(feed).for_each(|row| each(&values(row)))
        })
    }

    fn learn_batches(&mut self, index: &RemoteIndex) -> Result<()> {
        let (recipe, mut keys) = (&self.plan.origin.recipe, index.gather());
        self.for_each_fed_row(|values| recipe.for_each_key(values, |parts| keys.add(parts)))?;
        self.learn(keys.checked()?)
    }

    /// Asks about the keys, unless the latest answer covers them.
    fn learn(&mut self, digests: Vec<Option<Digest>>) -> Result<()> {
        let covers =
            |known: &Known| digests.iter().all(|key| known.digests.binary_search(key).is_ok());
        if self.known.as_ref().is_some_and(covers) {
            return Ok(());
        }
        self.known = None;
        let (index, question) = (self.index()?, &self.question()?);
        let (described, columns) = (&index.description.index, question.names());
        let (group_of, groups) = if *question == Wanted::Matches {
            // A key that matches has one row, of no columns.
            let group_of = self.lookup.ask(&Intersect, &digests)?.into_iter().map(u32::from);
            (group_of.collect(), vec![vec![], vec![JoinedRow::new()]])
        } else {
            let Joined { group_of, groups } = self.lookup.ask(&Join::of(&columns), &digests)?;
            (group_of, groups.to_vecs())
        };
        let cell = |number: &i16| {
            let column = self.lookup.table.value(*number)?;
            let name = &column.remote_name;
            let stored = described.value_columns.iter().position(|value| value.name == *name)?;
            let at = columns.iter().position(|asked| asked == name)?;
            Some((column.clone(), at, described.layout.values[stored].binary))
        };
        let cells = self.plan.columns.iter().map(cell).collect::<Option<_>>();
        let cells = cells.expect("the answer has every column that was asked for");
        self.known = Some(Known { digests, group_of, groups, cells });
        Ok(())
    }
}

impl Known {
    fn rows(&self, key: usize) -> &[JoinedRow] {
        &self.groups[self.group_of[key] as usize]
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
