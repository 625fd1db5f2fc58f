//! The owner's groups in one report, numbered as *layers*.
//!
//! They are all the combinations of one entry from each *axis*. Which entries an axis has is all
//! that the partner may learn of the table's labels, so it depends on the grant:
//!
//! | grant | axes | entries |
//! |---|---|---|
//! | `epsilon` | one for each column | the public labels and NULL, or the periods of the range |
//! | `min_count` | one for each column | its values in the table, whatever other columns hold |
//! | exact | one for all | the groups that some row is in; the partner reads only those that match |

use std::collections::HashMap;

use super::calendar::Instant;
use super::dimension::Datum;
use super::sieve::{Labels, Row, Sieve};
use super::{Comparison, DimensionKind, NoiseTerms, TimeUnit};
use crate::codec::{Reader, Writer};
use crate::crypto::random::Generator;
use crate::error::{Error, ErrorKind, Result};

/// The most layers, and the most layers times days of a window times groups that a key is in.
pub(crate) const MOST_LAYERS: usize = 4096;
/// The labels of one group together.
pub(crate) const MOST_LABEL_BYTES: usize = 2048;

#[derive(Default)]
pub(crate) struct Layers {
    axes: Vec<Axis>,
    identity: Writer,
}

#[derive(Default)]
struct Axis {
    /// Their places among the groupings.
    groupings: Vec<usize>,
    entries: Vec<Labels>,
    /// Each entry's number, by its identity. A client has none.
    numbers: HashMap<Vec<u8>, usize>,
    /// The entry of the rows that have no other.
    rest: Option<usize>,
}

/// By their identities, the labels that so many rows have.
type FoundLabels = HashMap<Vec<u8>, (Labels, i64)>;

/// Finds the entries of the axes in a table.
pub(crate) struct Census {
    is_by_column: bool,
    /// For each axis, its groupings and what it has found.
    axes: Vec<(Vec<usize>, FoundLabels)>,
    /// The memory that those take.
    bytes: usize,
    identity: Writer,
}

impl Layers {
    /// Those of a report under `epsilon`, which follow from the grant and the question alone.
    pub fn public(sieve: &Sieve, noise: &NoiseTerms) -> Result<Self> {
        let mut axes = Vec::new();
        for groupings in by_column(sieve) {
            let column = sieve.groupings[groupings[0]].column;
            let mut axis = Axis { groupings, ..Axis::default() };
            if sieve.kind(column).is_time() {
                axis.add_periods(sieve, column)?;
            } else {
                axis.add_labels(sieve, column, noise.labels_of(column));
            }
            axes.push(axis);
        }
        Self::of(axes)
    }

    fn of(axes: Vec<Axis>) -> Result<Self> {
        let count = axes.iter().try_fold(1usize, |all, axis| all.checked_mul(axis.entries.len()));
        if count.is_none_or(|count| count > MOST_LAYERS) {
            return Err(too_many_groups());
        }
        Ok(Self { axes, identity: Writer::new() })
    }

    /// Its length shows the client no more than the longest labels.
    pub fn encode(&self, writer: &mut Writer) {
        writer.list(&self.axes, |writer, Axis { groupings, entries, numbers, rest }| {
            writer.list(groupings, |writer, grouping| _ = writer.count(*grouping));
            write_padded(&Vec::from_iter(entries.iter().map(encode_labels)), writer);
            write_padded(&Vec::from_iter(numbers.keys().cloned()), writer);
            numbers.values().for_each(|entry| _ = writer.count(*entry));
            writer.option(*rest, |writer, entry| _ = writer.count(entry));
        });
    }

    /// Only for what another server has encoded and sealed.
    pub fn decode(reader: &mut Reader) -> Result<Self> {
        let number = |reader: &mut Reader| reader.count(usize::MAX);
        Self::of(reader.list(usize::MAX, |reader| {
            let groupings = reader.list(usize::MAX, number)?;
            let entries = read_padded(reader)?.into_iter();
            let entries = entries.map(|labels| decode_labels(labels, groupings.len()));
            let entries = entries.collect::<Result<_>>()?;
            let numbers = read_padded(reader)?.into_iter();
            let numbers = numbers.map(|identity| Ok((identity.into(), number(reader)?)));
            let numbers = numbers.collect::<Result<_>>()?;
            Ok(Axis { groupings, entries, numbers, rest: reader.option(number)? })
        })?)
    }

    pub fn count(&self) -> usize {
        self.axes.iter().map(|axis| axis.entries.len()).product()
    }

    /// The layer of a row that passes the conditions.
    pub fn of_row<'a>(&mut self, sieve: &Sieve, row: &impl Row<'a>) -> Option<usize> {
        self.axes.iter().try_fold(0, |layer, axis| {
            sieve.identify(row, &axis.groupings, &mut self.identity);
            let entry = axis.numbers.get(&self.identity.0).copied().or(axis.rest)?;
            Some(layer * axis.entries.len() + entry)
        })
    }

    pub fn labels(&self, mut layer: usize) -> Labels {
        let mut labels = vec![None; self.axes.iter().map(|axis| axis.groupings.len()).sum()];
        for Axis { groupings, entries, .. } in self.axes.iter().rev() {
            for (grouping, label) in groupings.iter().zip(&entries[layer % entries.len()]) {
                labels[*grouping].clone_from(label);
            }
            layer /= entries.len();
        }
        labels
    }
}

impl Axis {
    /// Adds the entry of a row whose one column is `text`, unless it is there.
    fn add(&mut self, sieve: &Sieve, text: Option<&str>) -> usize {
        let (row, mut identity) = (|_| text.map(str::as_bytes), Writer::new());
        sieve.identify(&row, &self.groupings, &mut identity);
        *self.numbers.entry(identity.0).or_insert_with(|| {
            self.entries.push(sieve.labels(&row, &self.groupings));
            self.entries.len() - 1
        })
    }

    fn add_labels(&mut self, sieve: &Sieve, column: usize, public: &[String]) {
        let kind = sieve.kind(column);
        let mut data = Vec::new();
        for (label, datum) in public.iter().filter_map(|label| Some((label, kind.read(label)?))) {
            if sieve.passes_on(&|_| Some(label.as_bytes()), column) {
                self.add(sieve, Some(label));
            }
            data.push(datum);
        }
        data.sort();
        let is_public = |datum: &Datum| data.binary_search(datum).is_ok();
        let lists_public_labels = sieve.tests_of(column).any(|test| match test {
            Comparison::In(values) => values.iter().all(is_public),
            _ => false,
        });
        let may_be_null =
            sieve.columns[column].has_nulls != Some(false) && sieve.passes_on(&|_| None, column);
        let has_private_labels = kind.labels().is_none_or(|all| {
            !all.iter().all(|label| kind.read(label).is_some_and(|datum| is_public(&datum)))
        });
        if may_be_null || has_private_labels && !lists_public_labels {
            self.rest = Some(self.add(sieve, None));
        }
    }

    fn add_periods(&mut self, sieve: &Sieve, column: usize) -> Result<()> {
        let (kind, name) = (sieve.kind(column), &sieve.columns[column].name);
        let refused = |cause: &str, remedy: String| {
            let message = format!("cannot group by column \"{name}\" {cause}");
            Error::new(ErrorKind::Unsupported, message)
                .with_detail("Under epsilon the groups must follow from the question alone.")
                .with_hint(remedy)
        };
        let of_date = (*kind == DimensionKind::Date).then_some(TimeUnit::Day);
        let units =
            self.groupings.iter().map(|grouping| sieve.groupings[*grouping].unit.or(of_date));
        let units = units.collect::<Option<Vec<_>>>().ok_or_else(|| {
            let remedy = format!("Group by date_trunc('day', {name}), which is also {name}:day.");
            refused("to the microsecond", remedy)
        })?;
        let (mut next, last) = range(sieve, column).ok_or_else(|| {
            let remedy =
                format!("Give both ends, as in {name} >= '2026-11-01' AND {name} < '2026-12-01'.");
            refused("without a range", remedy)
        })?;
        if of_date.is_some() && TimeUnit::Day.start(next, 0) < next {
            next = TimeUnit::Day.start(next, 1);
        }
        while next <= last {
            // A week can straddle two months, so each step is to the nearest start of any period.
            let starts = units.iter().map(|unit| unit.start(next, 0));
            self.add(sieve, starts.max().map(|start| kind.print(start)).as_deref());
            if self.entries.len() > MOST_LAYERS {
                return Err(too_many_groups());
            }
            next = units.iter().map(|unit| unit.start(next, 1)).min().expect("a grouping");
        }
        Ok(())
    }
}

/// The first and the last instant that the conditions on a column allow, if both are finite.
fn range(sieve: &Sieve, column: usize) -> Option<(Instant, Instant)> {
    let (mut first, mut last) = (i128::MIN, i128::MAX);
    for test in sieve.tests_of(column) {
        let micros = |datum: &Datum| if let Datum::Time(at) = datum { at.0 } else { 0 };
        let (low, high) = match test {
            Comparison::In(values) => {
                (values.first().map_or(1, micros), values.last().map_or(0, micros))
            }
            Comparison::Less(end) => (first, micros(end).saturating_sub(1)),
            Comparison::AtMost(end) => (first, micros(end)),
            Comparison::Greater(start) => (micros(start).saturating_add(1), last),
            Comparison::AtLeast(start) => (micros(start), last),
            Comparison::NotIn(_) | Comparison::IsNull | Comparison::IsNotNull => continue,
        };
        (first, last) = (first.max(low), last.min(high));
    }
    let is_finite = |micros: i128| Instant::of_day(Instant(micros).day()).is_finite();
    (is_finite(first) && is_finite(last)).then_some((Instant(first), Instant(last)))
}

impl Census {
    /// `is_by_column` is for a grant with `min_count`.
    pub fn new(sieve: &Sieve, is_by_column: bool) -> Self {
        let all = || vec![(0..sieve.groupings.len()).collect()];
        let axes = if is_by_column { by_column(sieve) } else { all() };
        let axes = axes.into_iter().map(|groupings| (groupings, HashMap::new())).collect();
        Self { is_by_column, axes, bytes: 0, identity: Writer::new() }
    }

    /// Counts a row so many times, which is negative for one that has gone.
    pub fn add<'a>(&mut self, sieve: &Sieve, row: &impl Row<'a>, copies: i64) -> Result<()> {
        for (groupings, found) in &mut self.axes {
            let passes = match self.is_by_column {
                true => sieve.passes_on(row, sieve.groupings[groupings[0]].column),
                false => sieve.passes(row),
            };
            if !passes {
                continue;
            }
            sieve.identify(row, groupings, &mut self.identity);
            if let Some((_, rows)) = found.get_mut(&self.identity.0) {
                *rows += copies;
                continue;
            }
            let labels = sieve.labels(row, groupings);
            // Labels that are too long are an error unless their rows have gone.
            self.bytes += self.identity.0.len() + encode_labels(&labels).len();
            if self.bytes > 16 * MOST_LAYERS * MOST_LABEL_BYTES {
                return Err(too_long());
            }
            found.insert(self.identity.0.clone(), (labels, copies));
            // A very large key has rows that went later, so there may yet be fewer.
            if found.len() > 8 * MOST_LAYERS {
                return Err(too_many_groups());
            }
        }
        sieve.end_row(0);
        Ok(())
    }

    /// The entries are in a random order, which tells nothing of the rows.
    pub fn finish(self) -> Result<Layers> {
        let mut generator = Generator::fresh();
        let axis = |(groupings, found): (_, HashMap<_, (_, i64)>)| {
            let mut found = Vec::from_iter(found.into_iter().filter(|(_, (_, rows))| *rows > 0));
            found.sort_by_cached_key(|_| generator.u64());
            let mut axis = Axis { groupings, ..Axis::default() };
            for (identity, (labels, _)) in found {
                axis.numbers.insert(identity, axis.entries.len());
                axis.entries.push(labels);
            }
            axis
        };
        let layers = Layers::of(self.axes.into_iter().map(axis).collect())?;
        let is_short = |layer| encode_labels(&layers.labels(layer)).len() <= MOST_LABEL_BYTES;
        if (0..layers.count()).all(is_short) { Ok(layers) } else { Err(too_long()) }
    }
}

pub(crate) fn encode_labels(labels: &Labels) -> Vec<u8> {
    let mut writer = Writer::new();
    for label in labels {
        writer.option(label.as_ref(), |writer, text| _ = writer.str(text));
    }
    writer.finish()
}

/// Any bytes may follow them.
pub(crate) fn decode_labels(bytes: &[u8], groupings: usize) -> Result<Labels> {
    let mut reader = Reader::message(bytes);
    (0..groupings).map(|_| reader.option(|reader| reader.str().map(String::from))).collect()
}

fn too_long() -> Error {
    Error::new(ErrorKind::Limit, "a group's labels are too long")
        .with_detail(format!("Together they may take {MOST_LABEL_BYTES} bytes."))
        .with_hint("Group by other columns, or leave those rows out with a condition.")
}

/// For each column that is grouped by, the places of its groupings.
fn by_column(sieve: &Sieve) -> Vec<Vec<usize>> {
    let mut places = Vec::from_iter(0..sieve.groupings.len());
    let column = |place: &usize| sieve.groupings[*place].column;
    places.sort_by_key(column);
    places.chunk_by(|one, other| column(one) == column(other)).map(Vec::from).collect()
}

fn write_padded(strings: &[Vec<u8>], writer: &mut Writer) {
    let width = strings.iter().map(Vec::len).fold(0, usize::max).next_multiple_of(16);
    writer.count(width).list(strings, |writer, string| {
        writer.u32(string.len() as u32).raw(string).raw(&vec![0; width - string.len()]);
    });
}

fn read_padded<'a>(reader: &mut Reader<'a>) -> Result<Vec<&'a [u8]>> {
    let width = reader.count(usize::MAX)?;
    reader.list(usize::MAX, |reader| {
        let length = reader.u32()? as usize;
        Reader::message(reader.take(width)?).take(length)
    })
}

pub(crate) fn too_many_groups() -> Error {
    Error::new(ErrorKind::Limit, "the report has too many of the owner's groups")
        .with_detail(format!(
            "Their number may be {MOST_LAYERS}. With a window, that is their number times its days \
             times the most of your groups that one key is in."
        ))
        .with_hint(
            "Group by fewer dimensions or by longer periods, shorten the window, or choose among \
             the groups with a condition.",
        )
}
