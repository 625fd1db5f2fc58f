//! Recognising the aggregate calls that the owner can compute.

use pgpsi_core::query::Statistic;

use super::plan::Pairing;
use crate::fdw::key_source::{KeySource, Subject};
use crate::fdw::obstacle::Obstacle;
use crate::pg::Class;
use crate::pg::planner::{Expr, Shape};

#[derive(Default)]
pub struct Statistics {
    /// One for each call, or without any the count of keys.
    pub all: Vec<Statistic>,
    /// Whether some call is not over distinct values.
    pub counts_rows: bool,
    /// Whether one counts the distinct local values that give the key.
    pub counts_local_keys: bool,
}

impl Statistics {
    pub fn of(
        subject: Subject,
        source: &KeySource,
        pairing: Pairing,
        calls: &[Expr],
    ) -> Result<Self, Obstacle> {
        let mut found = Self::default();
        for call in calls {
            let statistic = found.read(subject, source, *call);
            let statistic = statistic.map_err(|part| Obstacle::figure(part, subject.table))?;
            found.counts_rows |= statistic != Statistic::Keys;
            // Local rows with a key each, and none twice, are as many as their keys.
            found.all.push(match pairing {
                Pairing::Counts if source.one_key().is_some() => Statistic::Keys,
                Pairing::Counts => {
                    let remedy = "Give each local row one key, as unnest does.";
                    return Err(Obstacle::new("several keys for one local row", remedy));
                }
                _ => statistic,
            });
        }
        // The planner drops the figures that an enclosing query does not use, but not the groups.
        if found.all.is_empty() {
            found.all.push(Statistic::Keys);
        }
        Ok(found)
    }

    /// The error is the part that is in the way.
    fn read(
        &mut self,
        subject: Subject,
        source: &KeySource,
        call: Expr,
    ) -> Result<Statistic, String> {
        let Shape::Aggregate(aggregate) = call.shape() else { return Err(call.construct()) };
        let name = match aggregate.builtin.map(|name| name.to_bytes()) {
            Some(b"count" | b"sum" | b"avg") => aggregate.name.as_str(),
            _ => return Err(format!("the aggregate {}", aggregate.name)),
        };
        if aggregate.has_filter {
            return Err(format!("FILTER on {name}"));
        }
        let Some(&argument) = aggregate.arguments.first() else { return Ok(Statistic::Rows) };
        let local_key = source.one_key().unwrap_or_default();
        let local_place = |part: Expr| local_key.iter().position(|value| is_same(part, *value));
        if aggregate.is_distinct {
            let keys = subject.table.keys.len();
            let own_place = |part: Expr| subject.key_place(part).filter(|_| part.is_plain());
            return match name {
                "count" if is_whole_key(argument, keys, own_place) => Ok(Statistic::Keys),
                "count" if is_whole_key(argument, keys, local_place) => {
                    self.counts_local_keys = true;
                    Ok(Statistic::Keys)
                }
                "count" => Err("count(DISTINCT ...) of anything but its whole key".into()),
                _ => Err(format!("{name}(DISTINCT ...)")),
            };
        }
        // No part of a key that matches is NULL.
        let is_never_null = argument.constant().is_some()
            || subject.key_place(argument).or_else(|| local_place(argument)).is_some();
        let column = subject.column(argument).and_then(|number| subject.table.value(number));
        match (name, column) {
            ("count", _) if is_never_null => Ok(Statistic::Rows),
            ("count", Some(column)) => Ok(Statistic::Values(column.remote_name.clone())),
            (_, Some(column)) if !is_number(column.ty.class()) => {
                Err(format!("{name} of type {}", column.ty.name()))
            }
            ("sum", Some(column)) => Ok(Statistic::Sum(column.remote_name.clone())),
            (_, Some(column)) => Ok(Statistic::Average(column.remote_name.clone())),
            _ if subject.key_place(argument).is_some() => Err(format!("{name} of its key")),
            _ if subject.is_in(argument) => Err(format!("{} inside {name}", argument.construct())),
            _ => Err(format!("{name} of a local value")),
        }
    }
}

fn is_number(class: Class) -> bool {
    class.is_integer() || matches!(class, Class::Numeric | Class::Float4 | Class::Float8)
}

fn is_whole_key(expr: Expr, keys: usize, place: impl Fn(Expr) -> Option<usize>) -> bool {
    let parts = if let Shape::Row(fields) = expr.shape() { fields } else { vec![expr] };
    let places: Option<Vec<_>> = parts.into_iter().map(place).collect();
    places.is_some_and(|places| (0..keys).all(|key| places.contains(&key)))
}

/// Whether `part` is the value that gives a key column, and is distinct where that is.
fn is_same(part: Expr, value: Expr) -> bool {
    part.bare() == value.bare()
        && part.ty().class() == value.ty().class()
        && part.has_strict_collation()
}
