//! Seeing through the casts and truncations around a date or a timestamp.

use pgpsi_core::query::TimeUnit;

use crate::pg::planner::{Expr, Shape};
use crate::pg::time::Dated;

/// An expression that has one value for each value of `source`, or for each `unit` of them.
#[derive(Clone, Copy)]
pub struct Reading {
    pub source: Expr,
    pub unit: Option<TimeUnit>,
    /// Whether some step goes by the session's time zone.
    pub is_by_session: bool,
    is_by_utc: bool,
}

impl Reading {
    /// If no step is understood, the expression is its own source.
    pub fn of(expr: Expr) -> Self {
        let plain = Self { source: expr, unit: None, is_by_session: false, is_by_utc: false };
        Self::through_call(expr).unwrap_or(plain)
    }

    /// Whether the owner's days, which are UTC's, are this one's only in a session in UTC. A date
    /// comes back from a zone as it went in, unless the zone skipped that whole day, as Samoa did
    /// 2011-12-30. Then its group is listed beside the next day's, under the same label.
    pub fn needs_utc(self) -> bool {
        self.is_by_session && (self.is_by_utc || self.source.ty().dated() != Some(Dated::Date))
    }

    fn through_call(expr: Expr) -> Option<Self> {
        let Shape::Builtin { name, arguments } = expr.shape() else { return None };
        let (inner, unit, zone) = match (name.as_str(), &arguments[..]) {
            ("date", [inner]) => (inner, Some(TimeUnit::Day), None),
            ("timestamp" | "timestamptz", [inner]) => (inner, None, None),
            ("date_trunc", [unit, inner]) => (inner, Some(unit_of(*unit)?), None),
            ("date_trunc", [unit, inner, zone]) => (inner, Some(unit_of(*unit)?), Some(zone)),
            ("timezone", [zone, inner]) => (inner, None, Some(zone)),
            _ => return None,
        };
        let has_zone = [inner.ty().dated()?, expr.ty().dated()?].contains(&Dated::TimestampTz);
        if zone.is_some_and(|zone| !is_utc(*zone)) {
            return None;
        }
        let below = Self::of(*inner);
        Some(Self {
            source: below.source,
            unit: finer_and_coarser(below.unit, unit)?.1,
            is_by_session: below.is_by_session || has_zone && zone.is_none(),
            is_by_utc: below.is_by_utc || zone.is_some(),
        })
    }
}

/// `None` unless each period of the one lies within one of the other, as a week may not.
pub fn finer_and_coarser(
    a: Option<TimeUnit>,
    b: Option<TimeUnit>,
) -> Option<(Option<TimeUnit>, Option<TimeUnit>)> {
    let (finer, coarser) = (a.min(b), a.max(b));
    (finer != Some(TimeUnit::Week) || finer == coarser).then_some((finer, coarser))
}

fn unit_of(expr: Expr) -> Option<TimeUnit> {
    let name = lower_case(expr)?;
    name.strip_suffix('s').unwrap_or(&name).parse().ok()
}

fn is_utc(zone: Expr) -> bool {
    lower_case(zone).is_some_and(|name| ["utc", "etc/utc", "gmt"].contains(&name.as_str()))
}

fn lower_case(expr: Expr) -> Option<String> {
    let text = expr.constant().filter(|value| value.ty().class().is_text())?;
    Some(text.text().to_ascii_lowercase())
}
