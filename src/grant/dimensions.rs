//! Dimensions: which columns can be some, their labels under `epsilon`, and the reports that a
//! grant allows by them.

use std::collections::{BTreeMap, BTreeSet};

use super::{Description, PublicLabels, Rights};
use crate::error::{Error, ErrorKind, Result};
use crate::host::Host;
use crate::names::listed;
use crate::query::layers::{Layers, MOST_LABEL_BYTES, MOST_LAYERS};
use crate::query::{
    Breakdown, Column, IndexInfo, MAX_OWN_GROUPS, MOST_SEATS, Measure, NoiseTerms, Sieve, Task,
};
use crate::store::entry::row_value;
use crate::store::{Source, StoredIndex, Stores, ViewState};

/// A label is public if so many keys have it.
const LEAST_KEYS: u64 = 50;
/// The most different values of a dimension under `epsilon`. They are all counted in memory.
const MOST_VALUES: usize = 1 << 20;
/// Noise that is so many times a key's bounds would drown any table.
const MOST_NOISE: f64 = (1u64 << 36) as f64;

impl Rights {
    /// Fails unless the index can group and filter by all the dimensions.
    pub fn require_fitting_dimensions(&self, index: &IndexInfo) -> Result<()> {
        self.dimensions.iter().try_for_each(|name| {
            index.value_columns[index.position(name)?].dimension_kind()?;
            index.require_rows("dimensions")
        })
    }
}

/// For each dimension but dates and timestamps. It reads every row once for each.
pub fn public_labels(
    dimensions: &[String],
    info: &IndexInfo,
    index: &StoredIndex,
    source: &mut dyn Source,
    host: &dyn Host,
) -> Result<Vec<PublicLabels>> {
    let mut all = Vec::new();
    for name in dimensions {
        let position = info.position(name)?;
        let column = &info.value_columns[position];
        let labels = match column.dimension_kind()? {
            kind if kind.is_time() => continue,
            kind => kind.labels(),
        };
        let labels =
            labels.map_or_else(|| common_values(column, position, index, source, host), Ok)?;
        all.push(PublicLabels { column: name.clone(), labels });
    }
    Ok(all)
}

/// In their order, each as most briefly written: `1.0` and `1.00` are one value, and which of them
/// a single row has must not show.
fn common_values(
    column: &Column,
    position: usize,
    index: &StoredIndex,
    source: &mut dyn Source,
    host: &dyn Host,
) -> Result<Vec<String>> {
    let (kind, mut keys) = (column.dimension_kind()?, BTreeMap::<_, (String, u64)>::new());
    let mut state = ViewState::open(index, source, Stores::NONE, false, host)?;
    state.on(index, &[], source, host).for_each_in(0..=u64::MAX, |entry, source| {
        let mut rows = BTreeMap::<String, i64>::new();
        entry.for_each_row(index, source, host, |row, copies| {
            let text = row_value(row, position).filter(|text| text.len() <= MOST_LABEL_BYTES);
            if let Some(Ok(text)) = text.map(str::from_utf8) {
                *rows.entry(kind.shortest(text).into()).or_default() += copies;
            }
            Ok(())
        })?;
        for (text, _) in rows.into_iter().filter(|(_, rows)| *rows > 0) {
            if let Some(datum) = kind.read(&text).map(|datum| datum.into_owned()) {
                keys.entry(datum).or_insert((text, 0)).1 += 1;
            }
        }
        if keys.len() > MOST_VALUES {
            let message = format!("column \"{}\" has too many values for a dimension", column.name);
            return Err(Error::new(ErrorKind::Limit, message)
                .with_detail(format!("Under epsilon it may have {MOST_VALUES}.")));
        }
        Ok(())
    })?;
    Ok(keys.into_values().filter(|(_, keys)| *keys >= LEAST_KEYS).map(|(text, _)| text).collect())
}

impl Description {
    pub(super) fn require_dimension(&self, name: &String) -> Result<()> {
        let dimensions = &self.rights.dimensions;
        if dimensions.contains(name) {
            return Ok(());
        }
        let remedy = match dimensions.is_empty() {
            true => "Group and filter by your own columns".into(),
            false => format!("Group and filter by your own columns, or by: {}", listed(dimensions)),
        };
        Err(self
            .denied(format!("grouping or filtering by column \"{name}\""))
            .with_detail("It is not among the grant's dimensions.")
            .with_hint(format!("{remedy}. The table's owner can add it with psi.alter_grant.")))
    }

    /// The owner's groups under `epsilon`; otherwise 1, since only the table knows.
    pub(super) fn known_layers(&self, task: &Task) -> Result<usize> {
        let (Some(privacy), Some(breakdown)) = (&self.rights.privacy, task.wanted.breakdown())
        else {
            return Ok(1);
        };
        let sieve = Sieve::new(breakdown, &self.index.value_columns, &self.index.layout)?;
        Ok(Layers::public(&sieve, &privacy.terms(&self.index))?.count())
    }

    /// The checks of a task's groups, conditions and window, and of the columns that it counts.
    pub(super) fn authorize_report(&self, task: &Task) -> Result<()> {
        let (wanted, index) = (task.named(&self.index)?, &self.index);
        let Some(breakdown) = task.wanted.breakdown() else { return Ok(()) };
        wanted.dimensions().try_for_each(|name| self.require_dimension(name))?;
        if let Some(name) = wanted.counted().find(|name| !self.rights.may_count(name)) {
            return Err(self.denied(format!("column \"{name}\"")));
        }
        if wanted.reads_rows() {
            index.require_rows(match breakdown.is_empty() {
                true => "counting or averaging a column that may be NULL",
                false => "dimensions",
            })?;
        }
        require_within_limits(task, breakdown)?;
        Sieve::new(breakdown, &index.value_columns, &index.layout)?;
        let Some(privacy) = &self.rights.privacy else { return Ok(()) };
        if task.seats > privacy.groups_per_key {
            let limit = format!("The grant's groups_per_key is {}.", privacy.groups_per_key);
            return Err(self.denied("a key in so many groups".into()).with_detail(limit));
        }
        let (noise, layers) = (privacy.terms(index), self.known_layers(task)?);
        task.require_room(layers)?;
        require_bearable_noise(task, &noise, layers)
    }
}

fn require_within_limits(task: &Task, breakdown: &Breakdown<usize>) -> Result<()> {
    type Limits = Breakdown<usize>;
    let values = || breakdown.conditions.iter().flat_map(|each| each.comparison.values());
    let groupings = BTreeSet::from_iter(breakdown.groupings.iter().map(|by| (by.column, by.unit)));
    if groupings.len() < breakdown.groupings.len() {
        return Err(Error::new(ErrorKind::InvalidArgument, "a grouping is named twice"));
    }
    if [task.own_groups, task.seats, task.window_days().unwrap_or(1)].contains(&0) {
        return Err(Error::malformed("a size is out of range"));
    }
    let limits = [
        ("conditions", breakdown.conditions.len(), Limits::MOST_CONDITIONS),
        ("groupings", breakdown.groupings.len(), Limits::MOST_GROUPINGS),
        ("values in its conditions", values().count(), Limits::MOST_VALUES),
        ("bytes in its conditions", values().map(String::len).sum(), Limits::MOST_VALUE_BYTES),
        ("groups of your own", task.own_groups as usize, MAX_OWN_GROUPS as usize),
        ("groups with one key in common", task.seats as usize, MOST_SEATS as usize),
        ("days in its window", task.window_days().unwrap_or(1) as usize, MOST_LAYERS / 2),
    ];
    if let Some((what, given, most)) = limits.into_iter().find(|(_, given, most)| given > most) {
        return Err(Error::new(ErrorKind::Limit, format!("the report has too many {what}"))
            .with_detail(format!("It has {given}, and the limit is {most}."))
            .with_hint(format!("Ask with fewer {what}, in several reports if need be.")));
    }
    // PostgreSQL's text cannot hold it, and the audit keeps the values as text.
    if values().any(|value| value.contains('\0')) {
        let message = "a value in a condition has a NUL character";
        return Err(Error::new(ErrorKind::InvalidArgument, message));
    }
    task.require_room(1)
}

fn require_bearable_noise(task: &Task, noise: &NoiseTerms, layers: usize) -> Result<()> {
    let parts =
        task.wanted.measures().len() as u64 * task.terms_per_key(Measure::Rows, noise, layers);
    if task.epsilon.is_none_or(|epsilon| parts as f64 / epsilon.to_f64() <= MOST_NOISE) {
        return Ok(());
    }
    Err(Error::new(ErrorKind::Limit, "epsilon is too small for so many figures, groups and days")
        .with_hint("Spend more epsilon, or ask for fewer figures."))
}
