//! The totals that a report's statistics are made of, and how.

use ethnum::I256;

use crate::error::{Condition, Error, Result};
use crate::grant::Description;
use crate::key::Decimal;
use crate::protocol::{GroupTotals, Grouped};
use crate::query::{Figure, IndexInfo, Measure, Report, ReportAnswer, ReportRow, Statistic};
use crate::run::questions::figures;

#[derive(Clone)]
pub(super) struct Recipe {
    /// No two are the same.
    pub measures: Vec<Measure>,
    /// One for each statistic.
    formulas: Vec<Formula>,
    is_grouped: bool,
    pub own_groups: u32,
    pub findings: Vec<Error>,
}

/// Each number is a place among the measures.
#[derive(Clone)]
enum Formula {
    Total(usize),
    /// It is NULL if the count is 0. With `may_be_null`, it may also be so if the sum is 0.
    Sum {
        sum: usize,
        count: Option<usize>,
        may_be_null: bool,
    },
    Average {
        sum: usize,
        count: usize,
    },
}

impl Recipe {
    /// Without `counts_values`, it does without a count of a column that is only summed.
    pub fn new(report: &Report, description: &Description, counts_values: bool) -> Self {
        let (mut measures, is_noisy) = (Vec::new(), description.rights.privacy.is_some());
        let mut place = |measure: Measure| {
            measures.iter().position(|other| *other == measure).unwrap_or_else(|| {
                measures.push(measure);
                measures.len() - 1
            })
        };
        let has_nulls = |name: &String| {
            let column = description.index.value_columns.iter().find(|column| column.name == *name);
            column.is_none_or(|column| column.has_nulls != Some(false))
        };
        let values = |name: &String| {
            if has_nulls(name) { Measure::Values(name.clone()) } else { Measure::Rows }
        };
        let counts_keys = report.statistics.contains(&Statistic::Keys);
        let formula = |statistic: &Statistic| match statistic {
            Statistic::Keys => Formula::Total(place(Measure::Keys)),
            Statistic::Rows => Formula::Total(place(Measure::Rows)),
            Statistic::Values(name) => Formula::Total(place(values(name))),
            Statistic::Average(name) => Formula::Average {
                sum: place(Measure::Sum(name.clone())),
                count: place(values(name)),
            },
            Statistic::Sum(name) if is_noisy => Formula::Total(place(Measure::Sum(name.clone()))),
            Statistic::Sum(name) => {
                let sum = place(Measure::Sum(name.clone()));
                let count = match has_nulls(name) && counts_values {
                    true => Some(values(name)),
                    // A group that is listed with its figures has rows.
                    false if report.is_grouped() => None,
                    false => Some(if counts_keys { Measure::Keys } else { Measure::Rows }),
                };
                let may_be_null = has_nulls(name) && !counts_values;
                Formula::Sum { sum, count: count.map(&mut place), may_be_null }
            }
        };
        let formulas = report.statistics.iter().map(formula).collect();
        let is_grouped = report.is_grouped();
        let findings = Vec::from_iter(days_are_drawn(report, description));
        Self { measures, formulas, is_grouped, own_groups: 1, findings }
    }

    /// That of each measure.
    pub fn scales(&self, index: &IndexInfo) -> Result<Vec<i16>> {
        self.measures
            .iter()
            .map(|measure| Ok(index.sum_type(index.place(measure)?)?.scale))
            .collect()
    }

    /// `scales` are from [`Self::scales`].
    pub fn answer(mut self, grouped: Grouped, scales: &[i16]) -> ReportAnswer {
        let Grouped { mut groups, margins, min_count } = grouped;
        groups.retain(|group| group.own_group < self.own_groups);
        let zeros = vec![I256::ZERO; scales.len()];
        if !self.is_grouped && groups.is_empty() {
            groups.push(GroupTotals {
                own_group: 0,
                labels: Vec::new(),
                totals: Some(zeros.clone()),
            });
        }
        let (mut rows, mut doubted) = (Vec::new(), Vec::new());
        for GroupTotals { own_group, labels, totals } in groups {
            let totals = totals.map(|totals| figures(&totals, margins.as_deref(), scales));
            let figure = |formula: &Formula| formula.figure(totals.as_ref()?, &mut doubted);
            let figures = self.formulas.iter().map(figure).collect();
            rows.push(ReportRow { own_group, labels, figures, is_withheld: totals.is_none() });
        }
        self.findings
            .extend(withheld(rows.iter().filter(|row| row.is_withheld).count(), min_count));
        let names = doubted.into_iter().filter_map(|sum| self.measures[sum].column());
        self.findings.extend(names.map(|name| zero_or_null(name)));
        let margins = self.measures.into_iter().zip(figures(&zeros, margins.as_deref(), scales));
        ReportAnswer { rows, margins: margins.collect(), findings: self.findings }
    }
}

impl Formula {
    /// It adds to `doubted` the place of a sum that is given as 0, and may be NULL.
    fn figure(&self, totals: &[Figure], doubted: &mut Vec<usize>) -> Option<Figure> {
        match *self {
            Self::Total(place) => Some(totals[place]),
            Self::Sum { sum, count, may_be_null } => {
                if count.is_some_and(|count| totals[count].value.units == 0) {
                    return None;
                }
                if may_be_null && totals[sum].value.units == 0 && !doubted.contains(&sum) {
                    doubted.push(sum);
                }
                Some(totals[sum])
            }
            Self::Average { sum, count } => average(totals[sum], totals[count]),
        }
    }
}

/// `None` if the count is 0, or could be within its margin.
fn average(sum: Figure, count: Figure) -> Option<Figure> {
    let least_count =
        count.value.units.saturating_sub(count.margin.map_or(I256::ZERO, |of| of.units));
    if least_count <= 0 {
        return None;
    }
    let (Some(of_sum), Some(of_count)) = (sum.margin, count.margin) else {
        let scale = scale_of_quotient(sum.value, count.value.units);
        return Some(Figure::exact(divide(sum.value, count.value.units, scale)));
    };
    // The error is the sum's noise less the average times the count's noise, over the true count.
    // Such a sum of two Laplace noises is within the sum of their margins at least as often.
    let scale = sum.value.scale.max(0).saturating_add(2);
    let value = divide(sum.value, count.value.units, scale);
    let by_count = value.units.saturating_abs().saturating_mul(of_count.units);
    let error = divide(of_sum, I256::ONE, scale).units.saturating_add(by_count);
    let margin = Decimal { units: (error / least_count).saturating_add(I256::ONE), scale };
    Some(Figure { value, margin: Some(margin) })
}

/// Rounded half away from zero. `scale` is at least the dividend's, and `divisor` is positive.
fn divide(dividend: Decimal, divisor: I256, scale: i16) -> Decimal {
    let size = dividend.units.saturating_abs();
    let (mut units, mut rest) = (size / divisor, size % divisor);
    // Digit by digit, so that nothing overflows unless the quotient does.
    for _ in dividend.scale..scale {
        rest = rest.saturating_mul(10.into());
        (units, rest) =
            (units.saturating_mul(10.into()).saturating_add(rest / divisor), rest % divisor);
    }
    let units = units.saturating_add((rest >= divisor - rest).into());
    Decimal { units: units * dividend.units.signum(), scale }
}

/// The decimal places of PostgreSQL's `avg`: 16 digits or more, counted in fours from the point.
fn scale_of_quotient(dividend: Decimal, divisor: I256) -> i16 {
    // The place of a number's first four digits, and their value.
    let leading = |Decimal { units, scale }: Decimal| {
        let digits = units.unsigned_abs().to_string();
        let highest = digits.len() as i32 - 1 - i32::from(scale);
        let first = format!("{digits}000")[..highest.rem_euclid(4) as usize + 1].parse::<u32>();
        if units == 0 { (0, 0) } else { (highest.div_euclid(4), first.expect("digits")) }
    };
    let [above, below] = [dividend, Decimal { units: divisor, scale: 0 }].map(leading);
    let place = above.0 - below.0 - i32::from(above.1 <= below.1);
    ((16 - 4 * place).clamp(0, 1000) as i16).max(dividend.scale)
}

fn withheld(groups: usize, min_count: u32) -> Option<Error> {
    let subject = if groups == 1 { "1 group is".into() } else { format!("{groups} groups are") };
    let notice = Condition::Notice
        .error(format!("the figures of {subject} withheld: too few keys match"))
        .with_detail(format!(
            "The grant's min_count is {min_count}. Such a group's figures are NULL, also if no key \
             matches in it."
        ));
    (groups > 0).then_some(notice)
}

/// The owner cannot see which of a key's days are in its window, so all compete for its few places.
fn days_are_drawn(report: &Report, description: &Description) -> Option<Error> {
    let (column, days) =
        (&report.window.as_ref()?.column, description.rights.privacy.as_ref()?.days_per_key);
    let notice = Condition::Notice
        .error(format!("a key counts on at most {days} of its days, in the window or not"))
        .with_detail("They are drawn at random from all its days, so a key with more may be missed. The margins do not cover that.")
        .with_hint(format!("Add a condition that keeps {column} to the time that the windows span."));
    report.conditions.iter().all(|condition| condition.column != *column).then_some(notice)
}

fn zero_or_null(name: &str) -> Error {
    Condition::Warning
        .error(format!("the sum of column \"{name}\" is 0 or NULL"))
        .with_detail("It is given as 0, but is NULL in SQL if every matching value is NULL.")
        .with_hint(
            "The protocol vole can tell, unless the index's max_join_bytes is 0. Or the table's \
             owner can declare the column NOT NULL.",
        )
}

#[cfg(test)]
mod tests {
    use super::*;

    fn figure(value: &str, margin: Option<&str>) -> Figure {
        Figure { value: value.parse().unwrap(), margin: margin.map(|of| of.parse().unwrap()) }
    }

    #[test]
    fn an_exact_average_has_the_digits_that_postgresql_gives_it() {
        for (sum, count, expected) in [
            ("10", "4", "2.5000000000000000"),
            ("2", "3", "0.66666666666666666667"),
            ("-200000.50", "3", "-66666.833333333333"),
            ("0.00", "7", "0.00000000000000000000"),
            ("0.01", "30000", "0.000000333333333333333333"),
        ] {
            let average = average(figure(sum, None), figure(count, None)).unwrap();
            assert_eq!(average.value.to_string(), expected);
        }
        assert!(average(figure("0", None), figure("0", None)).is_none());
    }

    #[test]
    fn a_noisy_average_has_both_margins_in_its_own_and_is_null_near_no_rows() {
        let of = |count| average(figure("1000.0", Some("100.0")), figure(count, Some("10")));
        assert_eq!(of("50"), Some(figure("20", Some("7.501"))));
        assert_eq!([of("10"), of("-40")], [None; 2]);
    }
}
