//! Reports on a [dated](super::SampleIndex::dated) sample index, and their right answers.

use std::collections::BTreeMap;

use super::sample::{ASKED, PRESENT};
use crate::key::Decimal;
use crate::query::{
    Comparison, Grouping, Report, ReportAnswer, ReportRow, RowCondition, Statistic, Window,
    print_day,
};

/// A group of the client's and its labels, with its count and its sum.
type Totals = BTreeMap<(u32, Vec<Option<String>>), [Decimal; 2]>;

const OWN_GROUPS: [u32; 5] = [2, 0, 0, 1, 1];
const DATES: [Option<i32>; 5] = [Some(0), Some(1), Some(0), Some(9), None];
const LAST_DAY: i32 = 5;
const WINDOW_DAYS: i32 = 3;

/// The parts that a report has, besides a count, a sum and the client's groups.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Shape {
    is_filtered: bool,
    is_by_day: bool,
    has_window: bool,
}

pub(crate) fn day_of(key: i64) -> i32 {
    key as i32 % (LAST_DAY + 1)
}

impl Shape {
    pub const ALL: [Self; 3] = [
        Self { is_filtered: false, is_by_day: false, has_window: false },
        Self { is_filtered: true, is_by_day: true, has_window: false },
        Self { is_filtered: false, is_by_day: false, has_window: true },
    ];

    pub fn report(self) -> Report {
        let mut report = Report::of(vec![Statistic::Keys, Statistic::Sum("number".into())]);
        report.own_groups = Some(OWN_GROUPS.into());
        if self.is_filtered {
            let conditions = [
                ("number", Comparison::NotIn(vec!["7".into(), "20".into()])),
                ("day", Comparison::Greater(print_day(0))),
                ("day", Comparison::AtMost(print_day(LAST_DAY))),
            ];
            let on = |(column, comparison): (&str, _)| RowCondition {
                column: column.into(),
                comparison,
            };
            report.conditions = conditions.map(on).into();
        }
        report
            .groupings
            .extend(self.is_by_day.then(|| Grouping { column: "day".into(), unit: None }));
        report.window = self.has_window.then(|| Window {
            column: "day".into(),
            from: 0,
            to: WINDOW_DAYS - 1,
            dates: DATES.into(),
        });
        report
    }

    /// It goes by the groups that have matches and are not withheld.
    pub fn is_right(self, answer: &ReportAnswer, min_count: u32) -> bool {
        let totals = |row: &ReportRow| match &row.figures[..] {
            [Some(count), Some(sum)] if count.value != 0.into() => {
                Some(((row.own_group, row.labels.clone()), [count.value, sum.value]))
            }
            _ => None,
        };
        answer.rows.iter().filter_map(totals).collect::<Totals>() == self.expected(min_count)
    }

    fn expected(self, min_count: u32) -> Totals {
        let mut groups = BTreeMap::<_, Vec<i64>>::new();
        for ((key, group), date) in ASKED.into_iter().zip(OWN_GROUPS).zip(DATES) {
            let day = day_of(key);
            let passes = !self.is_filtered || ![7, 20].contains(&key) && day > 0;
            let is_in_window = date.is_some_and(|date| (date..date + WINDOW_DAYS).contains(&day));
            if PRESENT.contains(&key) && passes && (!self.has_window || is_in_window) {
                let labels = Vec::from_iter(self.is_by_day.then(|| Some(print_day(day))));
                groups.entry((group, labels)).or_default().push(key);
            }
        }
        groups.retain(|_, keys| keys.len() >= min_count as usize);
        let totals = |keys: Vec<i64>| [keys.len() as i64, keys.iter().sum()].map(Decimal::from);
        groups.into_iter().map(|(group, keys)| (group, totals(keys))).collect()
    }
}
