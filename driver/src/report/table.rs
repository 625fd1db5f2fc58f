//! From the core's answer to a table: its columns' names, and its rows in order.

use std::cmp::Ordering;
use std::collections::{HashMap, HashSet};

use pgpsi_core::Error;
use pgpsi_core::query::{Figure, Report, ReportAnswer, Statistic};

use super::names::{By, Side};

type Labels = Vec<Option<String>>;

/// What the caller keeps of a report while it is asked.
#[derive(Clone)]
pub(crate) struct ReportLayout {
    by: Vec<By>,
    statistics: Vec<Statistic>,
    has_margins: bool,
    /// For each of the caller's groups, the position of its first key, and its labels.
    pub(super) own_groups: Vec<(usize, Labels)>,
}

pub struct ReportTable {
    /// The labels, and then each figure, followed by its margin if the grant has `epsilon`.
    pub columns: Vec<ReportColumn>,
    pub groups: Vec<ReportGroup>,
    /// What the caller is to be told beside it, as of noise or of groups that were withheld.
    pub notices: Vec<Error>,
    labels: usize,
    has_margins: bool,
}

pub struct ReportColumn {
    /// No two are the same.
    pub name: String,
    pub values: ReportValues,
}

pub enum ReportValues {
    /// As they are in the caller's column at this position.
    Own(usize),
    /// Of this SQL type.
    Typed(String),
}

/// One row of a report.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct ReportGroup {
    /// One for each column that the report is grouped by; `None` is NULL.
    pub labels: Vec<Option<String>>,
    /// One for each count, sum and average; `None` is NULL.
    pub figures: Vec<Option<Figure>>,
    /// Fewer of its keys match than the grant's `min_count`, so it has no figures.
    pub is_withheld: bool,
    /// The number of the caller's group that it is part of, and the position of that one's first key.
    #[doc(hidden)]
    pub own: (usize, usize),
}

impl ReportLayout {
    pub(super) fn new(by: Vec<By>, report: &Report, has_margins: bool) -> Self {
        Self { by, statistics: report.statistics.clone(), has_margins, own_groups: Vec::new() }
    }

    pub fn table(self, answer: ReportAnswer) -> ReportTable {
        let is_by_own = self.by.iter().any(|by| matches!(by.side, Side::Own(..)));
        let notices = answer.notices("±");
        let ungrouped = (0, Labels::new());
        let groups = answer.rows.into_iter().filter_map(|row| {
            let number = row.own_group as usize;
            // Without a key there is no group, though there may be noise for one.
            let (first, own) = if is_by_own { self.own_groups.get(number)? } else { &ungrouped };
            let (mut own, mut owners) = (own.iter().cloned(), row.labels.into_iter());
            let labels = self.by.iter().map(|by| match by.side {
                Side::Own(..) => own.next().flatten(),
                Side::Owner(_) => owners.next().flatten(),
            });
            let (figures, is_withheld) = (row.figures, row.is_withheld);
            Some(ReportGroup {
                labels: labels.collect(),
                figures,
                is_withheld,
                own: (number, *first),
            })
        });
        let groups = self.in_order(groups.collect());
        ReportTable {
            columns: self.columns(),
            groups,
            notices,
            labels: self.by.len(),
            has_margins: self.has_margins,
        }
    }

    /// By the first column's labels, then by the second's, and so on.
    fn in_order(&self, groups: Vec<ReportGroup>) -> Vec<ReportGroup> {
        let mut places = vec![Vec::new(); groups.len()];
        for (column, by) in self.by.iter().enumerate() {
            let labels = || groups.iter().map(|group| group.labels[column].as_deref());
            let ranks = ranks(labels().flatten().collect(), &by.side);
            for (place, label) in places.iter_mut().zip(labels()) {
                place.push(label.map_or(usize::MAX, |label| ranks[label]));
            }
        }
        let mut placed = Vec::from_iter(places.into_iter().zip(groups));
        placed.sort_by(|(one, _), (other, _)| one.cmp(other));
        placed.into_iter().map(|(_, group)| group).collect()
    }

    /// A figure always has its name. A label whose name is taken gets a prefix, and of two labels
    /// that is the owner's.
    fn columns(&self) -> Vec<ReportColumn> {
        let mut taken = HashSet::new();
        let mut unused = |mut name: String, prefix: &str| {
            while !taken.insert(name.clone()) {
                name.insert_str(0, prefix);
            }
            name
        };
        let mut figures = Vec::new();
        for statistic in &self.statistics {
            let sql_type = match statistic {
                Statistic::Sum(_) => "numeric",
                Statistic::Average(_) => "double precision",
                _ => "bigint",
            };
            let margin = self.has_margins.then(|| format!("{}_margin", statistic.heading()));
            figures.extend([statistic.heading().to_string()].into_iter().chain(margin).map(
                |name| ReportColumn {
                    name: unused(name, "_"),
                    values: ReportValues::Typed(sql_type.into()),
                },
            ));
        }
        let own_names =
            Vec::from_iter(self.by.iter().map(|by| {
                matches!(by.side, Side::Own(..)).then(|| unused(by.heading.clone(), "my_"))
            }));
        let labels = self.by.iter().zip(own_names).map(|(by, own_name)| ReportColumn {
            name: own_name.unwrap_or_else(|| unused(by.heading.clone(), "their_")),
            values: match (&by.side, by.unit) {
                (Side::Own(_, position), None) => ReportValues::Own(*position),
                (Side::Own(..), Some(_)) => ReportValues::Typed("date".into()),
                (Side::Owner(column), _) => ReportValues::Typed(column.sql_type.clone()),
            },
        });
        labels.chain(figures).collect()
    }
}

impl ReportTable {
    /// Those of a group's labels, and those of its figures.
    pub fn names(&self) -> (Vec<String>, Vec<String>) {
        let mut names = self.columns.iter().map(|column| column.name.clone());
        let labels = names.by_ref().take(self.labels).collect();
        (labels, names.step_by(1 + usize::from(self.has_margins)).collect())
    }

    /// A group's text for each of [`Self::columns`].
    pub fn cells(&self, group: &ReportGroup) -> Vec<Option<String>> {
        let mut cells = group.labels.clone();
        for figure in &group.figures {
            cells.push(figure.map(|figure| figure.value.to_string()));
            if self.has_margins {
                cells.push(figure.and_then(|figure| figure.margin).map(|of| of.to_string()));
            }
        }
        cells
    }
}

/// The owner's labels are in their type's order. The caller's are in that of numbers if all are
/// numbers, and otherwise in that of their characters' codes.
fn ranks<'a>(labels: HashSet<&'a str>, side: &Side) -> HashMap<&'a str, usize> {
    let number = |label: &str| label.trim().parse::<f64>().ok();
    let are_numbers = labels.iter().all(|label| number(label).is_some());
    let compare = |one: &str, other: &str| match side {
        Side::Owner(column) => column.kind.as_ref().map(|kind| kind.compare(one, other)),
        Side::Own(..) if are_numbers => Some(number(one)?.total_cmp(&number(other)?)),
        Side::Own(..) => None,
    };
    let mut labels = Vec::from_iter(labels);
    labels
        .sort_by(|one, other| compare(one, other).unwrap_or(Ordering::Equal).then(one.cmp(other)));
    labels.into_iter().zip(0..).collect()
}
