//! Planning the scans of foreign tables, and the batches that feed them.
//!
//! A scan without keys is offered too, at a cost that no other plan reaches, so that the planner
//! always finds some plan. It is refused only if it is the one chosen.

use std::cell::{OnceCell, RefCell};
use std::collections::BTreeSet;

use pgpsi_core::{Error, ErrorKind, Result};

use super::key_source::{KeySource, Recipe, Subject};
use super::lookup::Origin;
use super::obstacle::Obstacle;
use super::plan_sets::{self, Listing};
use super::scan::{Feed, Interest, Repeats, ScanPlan};
use super::table::RemoteTable;
use crate::pg::planner::callbacks::PlannedScan;
use crate::pg::planner::{Aggregate, Expr, Join, NestedLoop, Path, Planner, Rel, Relids, Use};
use crate::pg::{Oid, catalog};

/// Far above what the `enable_*` settings add.
pub const REFUSED_COST: f64 = 1e30;
/// As much as one of those settings adds.
pub const EARLY_COST: f64 = 1e10;
const QUERY_COST: f64 = 1000.0;
/// Enough that local conditions are applied first, so that fewer keys are asked about.
const KEY_COST: f64 = 1.0;
/// The table's size is not known without connecting, and has no bearing on a look-up.
const ASSUMED_ROWS: f64 = 1000.0;
const MAX_OUTER_SETS: usize = 64;

/// What the planner keeps about a foreign table.
pub struct Foreign {
    pub table: RemoteTable,
    /// The numbers of the columns, other than keys, that the query reads.
    pub columns: Vec<i16>,
    pub interest: Interest,
    /// The columns whose comparisons the query relies on.
    pub compared: Vec<(i16, Use)>,
    /// Why the owner cannot compute the query's aggregates, if it has any.
    pub obstacle: RefCell<Option<Obstacle>>,
    /// The local tables that its keys could come from.
    local_sources: RefCell<Relids>,
    /// If it is to take its keys from the other arms of a set operation, their columns there.
    pub listed_keys: OnceCell<Vec<usize>>,
    pub listing: RefCell<Option<Listing>>,
    /// Where the scan finds its batch at run time.
    slot: u32,
    /// The columns of that batch, once the chosen plan is known to have one.
    batched: RefCell<Option<Vec<Expr>>>,
}

/// Gives a relation of the planner's what the wrapper keeps with it.
pub trait WrapperTable {
    /// `None` unless it is one of the wrapper's tables.
    fn foreign(&self) -> Option<&Foreign>;
}

impl WrapperTable for Rel {
    fn foreign(&self) -> Option<&Foreign> {
        self.wrapper_state()?.downcast_ref()
    }
}

impl Foreign {
    pub fn new(planner: Planner, rel: Rel, table: Oid) -> Result<Self> {
        let table = RemoteTable::get(table)?;
        let exprs = [rel.outputs(), rel.conditions(planner, &Relids::new())].concat();
        let read: BTreeSet<i16> = exprs.iter().flat_map(|e| e.columns_of(rel.place())).collect();
        let reads_all = read.contains(&0) && !rel.whole_row_is_only_kept(planner);
        let numbers = table.values.iter().map(|column| column.number);
        let columns: Vec<_> = numbers.filter(|number| reads_all || read.contains(number)).collect();
        let returned = table.keys.iter().map(|key| &key.number).chain(&columns);
        let uses = returned.map(|number| (*number, planner.use_of(rel, *number)));
        rel.set_rows(ASSUMED_ROWS);
        Ok(Self {
            compared: uses.filter(|(_, used)| *used != Use::Output).collect(),
            columns,
            obstacle: RefCell::new(None),
            local_sources: RefCell::default(),
            listed_keys: OnceCell::new(),
            listing: RefCell::new(None),
            interest: interest(planner, rel),
            slot: planner.new_slot(),
            batched: RefCell::new(None),
            table,
        })
    }

    pub fn subject(&self, planner: Planner, rel: Rel) -> Subject<'_> {
        Subject { planner, rel, table: &self.table }
    }
}

fn interest(planner: Planner, rel: Rel) -> Interest {
    let named = rel.named_relids();
    let ignores_repeats = |aggregate: &Aggregate| {
        aggregate.is_distinct || [Some(c"min"), Some(c"max")].contains(&aggregate.builtin)
    };
    let is_tested = planner.existences().iter().any(|test| named.is_subset(&test.inside));
    let is_set = match planner.has_aggregates() || planner.has_group_by() {
        true => planner.aggregates().iter().all(ignores_repeats),
        false => planner.is_plain_distinct() || planner.wants_one_row(),
    };
    match (is_tested, is_set && !planner.has_volatile_functions()) {
        (true, _) => Interest::Existence,
        (_, true) => Interest::DistinctRows,
        _ => Interest::AllRows,
    }
}

/// Offers a scan for each set of relations that the keys could come from.
pub fn add_scans(planner: Planner, rel: Rel) {
    let foreign = rel.foreign().expect("a table of this wrapper");
    let (subject, lateral) = (foreign.subject(planner, rel), rel.lateral_relids());
    if let Some(columns) = plan_sets::listed_keys(subject)
        && subject.key_source(&lateral).is_none()
    {
        foreign.listed_keys.get_or_init(|| columns);
        let costs = [QUERY_COST, QUERY_COST + ASSUMED_ROWS * KEY_COST];
        return rel.scan(planner, &lateral, ASSUMED_ROWS, costs).offer();
    }
    rel.scan(planner, &lateral, ASSUMED_ROWS, [0.0; 2]).price_out(REFUSED_COST).offer();
    let foreign_relids = foreign_relids(planner);
    for outer in outer_sets(subject) {
        let Some(source) = subject.key_source(&outer).filter(|s| !s.is_per_row(planner)) else {
            continue;
        };
        foreign.local_sources.borrow_mut().extend(&source.relids - &foreign_relids);
        rel.scan(planner, &outer, source.estimated_keys(), costs(&source)).offer();
    }
}

/// Before the first row, and in all.
fn costs(source: &KeySource) -> [f64; 2] {
    let start = if source.relids.is_empty() { QUERY_COST } else { 0.0 };
    [start, start + source.estimated_keys() * KEY_COST]
}

/// No relation, those of each join condition on a key column, and unions of these.
fn outer_sets(subject: Subject) -> Vec<Relids> {
    let Subject { planner, rel, table } = subject;
    let is_key = |place| move |expr| subject.key_place(expr) == Some(place);
    let tests: Vec<_> = (0..table.keys.len()).map(is_key).collect();
    let tests: Vec<&dyn Fn(Expr) -> bool> = tests.iter().map(|test| test as _).collect();
    let mut conditions = rel.movable_conditions(planner, &tests);
    conditions.retain(|condition| {
        condition.columns_of(rel.place()).iter().any(|number| table.key_place(*number).is_some())
    });
    let others = |condition| &planner.relids_in(condition) - &rel.relids();
    let singles: BTreeSet<Relids> = conditions.into_iter().map(others).collect();
    let mut sets = BTreeSet::from([rel.lateral_relids()]);
    for _ in &table.keys {
        if sets.len() < MAX_OUTER_SETS {
            let unions = sets.iter().flat_map(|set| singles.iter().map(move |more| set | more));
            sets.extend(unions.collect::<Vec<_>>());
        }
    }
    sets.into_iter().collect()
}

/// Prices out the joins that would run a private query for each row of some other table.
pub fn joined(planner: Planner, join: &Join) {
    if !has_foreign_table(planner) {
        return;
    }
    if join.is_irreversible_semi_join() {
        reverse(planner, join);
    }
    let is_early = is_early(planner, &join.rel.relids());
    for path in join.rel.paths().into_iter().filter(|path| path.cost() < REFUSED_COST) {
        if path.nested_loop().is_some_and(|join| fed_scans(planner, join).is_none()) {
            path.price_out(REFUSED_COST);
        } else if is_early && path.cost() < EARLY_COST {
            path.add_cost(EARLY_COST);
        }
    }
}

/// Whether a join has one foreign table, but not yet the local tables that give another its keys.
///
/// Those are better joined first. Otherwise the first answer picks their rows, and the second
/// owner must be asked about all of them.
fn is_early(planner: Planner, joined: &Relids) -> bool {
    let waits = |rel: &Rel| {
        rel.foreign().is_some_and(|foreign| !foreign.local_sources.borrow().is_subset(joined))
            && rel.named_relids().is_disjoint(joined)
    };
    !foreign_relids(planner).is_disjoint(joined) && planner.tables().iter().any(waits)
}

/// Plans `foreign_table WHERE EXISTS (... key = local.key AND a > local.b)`, which PostgreSQL
/// would only run from the foreign table outwards.
fn reverse(planner: Planner, join: &Join) -> Option<()> {
    let (foreign, local) = (join.outer.foreign()?, join.inner.relids());
    let rows = join.inner.cheapest_path().filter(|path| path.outer_relids().is_empty())?;
    if !join.outer.lateral_relids().is_empty() {
        return None;
    }
    let source = foreign.subject(planner, join.outer).key_source(&local)?;
    if !source.relids.is_empty() {
        let scan = join.outer.scan(planner, &local, source.estimated_keys(), costs(&source));
        join.add_reversed(planner, rows, scan);
    }
    Some(())
}

/// Gives a batch to every nested loop that feeds keys to a scan.
///
/// This waits for the finished paths, because PostgreSQL does not call the join hook for a join
/// that has a condition without columns.
pub fn add_batches(planner: Planner, result: Rel) {
    if !has_foreign_table(planner) {
        return;
    }
    let paths = result.paths().into_iter().flat_map(Path::tree);
    for join in paths.filter_map(Path::nested_loop).filter(|join| !join.has_batch()) {
        let (mut columns, mut slots) = (join.outer().outputs(), Vec::new());
        for (slot, source) in fed_scans(planner, join).unwrap_or_default() {
            slots.push(slot);
            for value in source.values {
                if !columns.contains(&value) {
                    columns.push(value);
                }
            }
        }
        if !slots.is_empty() {
            join.batch_outer(planner, &columns, &slots);
        }
    }
}

/// Notes that the chosen plan has a batch of these columns for the scans with these slots.
pub fn batch_planned(planner: Planner, slots: &[u32], columns: &[Expr]) {
    for rel in planner.tables() {
        if let Some(foreign) = rel.foreign().filter(|foreign| slots.contains(&foreign.slot)) {
            foreign.batched.replace(Some(columns.into()));
        }
    }
}

/// The chosen scan.
pub fn scan(planner: Planner, path: Path) -> Result<PlannedScan> {
    let (rel, outer) = (path.rel(), &path.outer_relids());
    let foreign = rel.foreign().expect("a table of this wrapper");
    let (subject, table) = (foreign.subject(planner, rel), &foreign.table);
    let plan = |recipe, interest, feeds, repeats| ScanPlan {
        origin: Origin { table: table.oid, checked_as: rel.checked_as(), recipe },
        columns: foreign.columns.clone(),
        compared: foreign.compared.clone(),
        obstacle: foreign.obstacle.take(),
        interest,
        feeds,
        repeats,
    };
    if let Some(Listing { feeds, interest }) = foreign.listing.take() {
        let recipe = Recipe::in_order(table.keys.iter().map(|_| false));
        let data = plan(recipe, interest, feeds, Repeats::Listed).encode();
        return Ok(PlannedScan { values: Vec::new(), enforced: Vec::new(), data });
    }
    let source =
        subject.key_source(outer).ok_or_else(|| with_join_order(subject, no_keys(table)))?;
    if path.cost() >= REFUSED_COST {
        return Err(per_row(table));
    }
    let (mut feeds, mut repeats) = (Vec::new(), Repeats::Always);
    if !source.relids.is_empty() {
        let stored =
            foreign.batched.take().ok_or_else(|| with_join_order(subject, per_row(table)))?;
        let column = |value| stored.iter().position(|stored| stored == value);
        let columns = source.values.iter().map(column).collect::<Option<_>>();
        let columns = columns.expect("a batch stores the values of its scans");
        feeds.push(Feed { slot: foreign.slot, columns });
        if path.is_reversed_scan() {
            repeats = Repeats::Never;
        } else if is_tested_by(subject, &source.relids) {
            repeats = Repeats::InOneSpelling;
        }
    }
    let data = plan(source.recipe, foreign.interest, feeds, repeats).encode();
    Ok(PlannedScan { values: source.values, enforced: source.enforced, data })
}

/// Whether these relations are in a subquery that only tests the table's rows, as in
/// `WHERE key IN (SELECT ...)`, and no other join has a say in that test or uses the key.
fn is_tested_by(subject: Subject, relids: &Relids) -> bool {
    let sources = outer_sets(subject);
    subject.planner.existences().iter().any(|test| {
        !test.is_negated
            && test.outside == subject.rel.named_relids()
            && sources.iter().chain([relids]).all(|source| source.is_subset(&test.inside))
    })
}

fn has_foreign_table(planner: Planner) -> bool {
    planner.tables().iter().any(|rel| rel.foreign().is_some())
}

fn foreign_relids(planner: Planner) -> Relids {
    let tables = planner.tables().into_iter().filter(|rel| rel.foreign().is_some());
    tables.flat_map(Rel::named_relids).collect()
}

/// The scans whose keys come from the loop's outer side, by their slots; `None` if that side
/// does not hold all of a scan's keys at once.
fn fed_scans(planner: Planner, join: NestedLoop) -> Option<Vec<(u32, KeySource)>> {
    let (outer, mut fed) = (join.outer().rel().relids(), Vec::new());
    if join.inner().outer_relids().is_disjoint(&outer) {
        return Some(fed);
    }
    for path in join.inner().tree().into_iter().filter(|path| path.is_foreign_scan()) {
        let rel = path.rel();
        let Some(foreign) = rel.foreign() else { continue };
        let source = foreign.subject(planner, rel).key_source(&path.outer_relids());
        let Some(source) = source.filter(|source| !source.relids.is_disjoint(&outer)) else {
            continue;
        };
        if !source.relids.is_subset(&outer) || !join.outer().outer_relids().is_empty() {
            return None;
        }
        fed.push((foreign.slot, source));
    }
    Some(fed)
}

/// Adds to a refusal that the planner may not have tried the order of joins that would work.
fn with_join_order(subject: Subject, refusal: Error) -> Error {
    let is_joined =
        |outer: &Relids| subject.key_source(outer).is_some_and(|s| !s.relids.is_empty());
    match subject.planner.tables_beyond_collapse_limit() {
        Some(tables) if outer_sets(subject).iter().any(is_joined) => refusal
            .with_detail("The query has more tables than the planner tries in every order.")
            .with_hint(format!(
                "Join {} after the table that gives its key, or raise join_collapse_limit and \
                 from_collapse_limit to {tables}.",
                catalog::quoted(&subject.table.name)
            )),
        _ => refusal,
    }
}

fn no_keys(table: &RemoteTable) -> Error {
    let message = format!("cannot scan foreign table \"{}\" without its keys", table.name);
    let types: Vec<_> =
        table.keys.iter().map(|key| format!("{} {}", key.name, key.ty.name())).collect();
    Error::new(ErrorKind::Unsupported, message)
        .with_detail(format!(
            "Its rows can only be looked up, by = on the whole key ({}) with values of the same \
             kind that the query supplies.",
            types.join(", ")
        ))
        .with_hint(format!(
            "Write JOIN {table} USING ({key}), or WHERE {row} IN (SELECT ...) on it. \
             In place of NOT IN, use NOT EXISTS.",
            table = catalog::quoted(&table.name),
            key = table.key_names(),
            row = table.key_row(),
        ))
}

fn per_row(table: &RemoteTable) -> Error {
    let message = format!("cannot ask foreign table \"{}\" once for each row", table.name);
    Error::new(ErrorKind::Unsupported, message)
        .with_detail("Its keys come from outside the subquery or join that it is in.")
        .with_hint(format!(
            "Write LEFT JOIN {} USING ({}), which asks about all rows together. For a report, \
             leave out LEFT, and GROUP BY your own columns.",
            catalog::quoted(&table.name),
            table.key_names()
        ))
}
