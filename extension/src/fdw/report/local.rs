//! The local rows of a report: their keys, with each one's group and date.

use std::collections::HashMap;

use pgpsi_core::key::Digest;
use pgpsi_core::query::MAX_OWN_GROUPS;
use pgpsi_core::{Error, ErrorKind, Result};

use super::plan::{Pairing, ReportPlan};
use crate::fdw::lookup::{Padding, RemoteIndex};
use crate::index::keys::spelling;
use crate::pg::Value;
use crate::pg::executor::Keeper;
use crate::pg::executor::aggregate::Input;
use crate::pg::operator::Sorter;

/// How many entries may be gathered between two searches for repeats, beyond the distinct ones.
const SLACK: usize = 1 << 16;

pub struct LocalRows {
    pub digests: Vec<Option<Digest>>,
    /// One for each digest, if the report has local groups.
    pub group_numbers: Vec<u32>,
    /// One for each digest, if it has a window.
    pub dates: Vec<Option<i32>>,
    /// By each group's number, the local columns of its rows in the report.
    pub groups: Vec<Vec<Option<Value>>>,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Entry {
    digest: Digest,
    group: u32,
    date: Option<i32>,
}

/// Numbers groups as they come up.
struct Groups {
    /// One for each column that tells groups apart. Those come first.
    sorters: Vec<Sorter>,
    keeper: Keeper,
    columns: Vec<Vec<Option<Value>>>,
    /// The numbers, in the order of their groups.
    sorted: Vec<u32>,
}

impl LocalRows {
    pub fn read(
        plan: &ReportPlan,
        index: &RemoteIndex,
        input: Input,
        padding: Option<Padding>,
    ) -> Result<Self> {
        let (mut survey, mut groups) = (index.gather(), Groups::new(plan, input));
        let (mut entries, mut distinct) = (Vec::new(), 0);
        let mut spellings = (plan.counts_local_keys && index.normalizes()).then(HashMap::new);
        let mut keys = Vec::new();
        let add_row = |row: &[Option<Value>]| {
            let (dated, gates) = row[plan.shown().end..].split_at(plan.window.len().min(1));
            if !gates.iter().all(|gate| gate.is_some_and(Value::boolean)) {
                return Ok(());
            }
            plan.origin.recipe.for_each_key(row, |parts| {
                let spelled = spellings.is_some().then(|| spelling(parts));
                keys.extend(survey.digest(parts).map(|digest| (digest, spelled)));
            })?;
            if keys.is_empty() {
                return Ok(());
            }
            // One row pairs with each of the owner's once, however often it lists the key.
            keys.sort_unstable();
            keys.dedup_by_key(|(digest, _)| *digest);
            let group = groups.number(&row[plan.shown()])?;
            let date = dated.first().copied().flatten();
            let date = date.map(|date| date.day().ok_or_else(infinite_date)).transpose()?;
            for (digest, spelled) in keys.drain(..) {
                if let Some((known, spelled)) = spellings.as_mut().zip(spelled)
                    && *known.entry((digest.0, group)).or_insert_with(|| spelled.clone()) != spelled
                {
                    return Err(two_spellings());
                }
                entries.push(Entry { digest, group, date });
            }
            if plan.pairing == Pairing::Once && entries.len() > 2 * distinct + SLACK {
                distinct = drop_repeats(&mut entries);
            }
            Ok(())
        };
        if padding.is_none_or(|padding| !padding.is_alone) {
            input.for_each(add_row)?;
        }
        match plan.pairing {
            Pairing::Once => _ = drop_repeats(&mut entries),
            Pairing::Counts => require_one_row_each(&mut entries)?,
            Pairing::Multiplies => {}
        }
        let mut digests = entries.iter().map(|entry| Some(entry.digest)).collect();
        match padding {
            // Keys that come from an answer have been checked among the local rows.
            Some(padding) => padding.fill(&mut digests)?,
            None => drop(survey.checked()?),
        }
        let entries_if = |is_needed: bool| entries.iter().filter(move |_| is_needed);
        Ok(Self {
            digests,
            group_numbers: entries_if(plan.input.groups > 0).map(|entry| entry.group).collect(),
            dates: entries_if(!plan.window.is_empty()).map(|entry| entry.date).collect(),
            groups: groups.columns,
        })
    }
}

/// Returns how many are left.
fn drop_repeats(entries: &mut Vec<Entry>) -> usize {
    entries.sort_unstable();
    entries.dedup();
    entries.len()
}

/// Local rows are counted by their keys, so no group may have one twice.
fn require_one_row_each(entries: &mut [Entry]) -> Result<()> {
    entries.sort_unstable();
    if entries.chunk_by(|a, b| (a.digest, a.group) == (b.digest, b.group)).all(|it| it.len() == 1) {
        return Ok(());
    }
    Err(Error::new(ErrorKind::Denied, "cannot count local rows that have the same key")
        .with_detail("The owner counts each key once in a group, in whatever spelling.")
        .with_hint("Count the keys, with count(DISTINCT key), or keep one local row for each."))
}

impl Groups {
    /// Without local groups, all rows are in one, which is there even if they are none.
    fn new(plan: &ReportPlan, input: Input) -> Self {
        let columns = input.columns();
        let sorters = columns[plan.shown()][..plan.input.groups].iter().map(|column| {
            Sorter::new(column.ty(), column.collation()).expect("the planner has found its order")
        });
        let ungrouped = usize::from(plan.input.groups == 0);
        Self {
            sorters: sorters.collect(),
            keeper: input.keeper(),
            columns: vec![Vec::new(); ungrouped],
            sorted: vec![0; ungrouped],
        }
    }

    fn number(&mut self, columns: &[Option<Value>]) -> Result<u32> {
        let found = self.sorted.binary_search_by(|number| {
            let pairs = self.columns[*number as usize].iter().zip(columns);
            let mut orders = self.sorters.iter().zip(pairs).map(|(by, (a, b))| by.compare(*a, *b));
            orders.find(|order| order.is_ne()).unwrap_or(std::cmp::Ordering::Equal)
        });
        let number = self.columns.len() as u32;
        match found {
            Ok(at) => return Ok(self.sorted[at]),
            Err(_) if number == MAX_OWN_GROUPS => return Err(too_many_groups()),
            Err(at) => self.sorted.insert(at, number),
        }
        let kept = columns.iter().map(|column| column.map(|value| self.keeper.keep(value)));
        self.columns.push(kept.collect());
        Ok(number)
    }
}

fn too_many_groups() -> Error {
    Error::new(ErrorKind::Limit, "too many local groups in one report")
        .with_detail(format!("The limit is {MAX_OWN_GROUPS}."))
        .with_hint("Group by fewer or coarser columns of your own.")
}

fn infinite_date() -> Error {
    Error::new(ErrorKind::InvalidArgument, "cannot count a window from an infinite date")
        .with_hint("Leave those local rows out, with isfinite.")
}

fn two_spellings() -> Error {
    Error::new(ErrorKind::Unsupported, "cannot count the spellings of a key in a report")
        .with_detail("Two local values in one group are the same key to the owner's index.")
        .with_hint("Count the foreign table's key column, which counts each key once.")
}
