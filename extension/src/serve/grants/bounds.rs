//! A grant's bounds as `jsonb`, such as `{"spend": [0, 500], "*": [0, 20]}`.
//!
//! An argument has the columns' names. `psi.rights` has their places in the INCLUDE list instead.

use std::collections::BTreeMap;

use pgpsi_core::grant::ColumnBounds;
use pgpsi_core::query::Measure;
use pgpsi_core::{Error, ErrorKind, Result};
use serde_json::value::RawValue;

use super::{name_at, place_of};
use crate::pg::Value;

pub fn read(json: Value) -> Result<Vec<ColumnBounds>> {
    let invalid = || {
        Error::new(ErrorKind::InvalidArgument, "argument \"bounds\" is not valid")
            .with_detail("It must give each column two numbers, of at most 70 digits.")
            .with_hint("Write it as in '{\"spend\": [0, 500], \"*\": [0, 20]}'.")
    };
    let text = json.json_text();
    // Raw, so that no number passes through floating point.
    let pairs: BTreeMap<String, [&RawValue; 2]> =
        serde_json::from_str(&text).map_err(|_| invalid())?;
    let number = |raw: &RawValue| raw.get().parse().map_err(|_| invalid());
    let bounds = pairs.into_iter().map(|(name, [low, high])| {
        Ok(ColumnBounds { measure: Measure::named(&name), low: number(low)?, high: number(high)? })
    });
    bounds.collect()
}

pub fn text(bounds: &[ColumnBounds]) -> String {
    let pairs = bounds.iter().map(|each| {
        format!("{}: [{}, {}]", serde_json::Value::from(each.name()), each.low, each.high)
    });
    format!("{{{}}}", pairs.collect::<Vec<_>>().join(", "))
}

pub fn read_stored(json: Value, included: &[String]) -> Result<Vec<ColumnBounds>> {
    Ok(renamed(read(json)?, |place| name_at(place, included)))
}

pub fn stored(bounds: &[ColumnBounds], included: &[String]) -> Value {
    Value::jsonb(&text(&renamed(bounds.to_vec(), |name| place_of(name, included))))
}

fn renamed(
    mut bounds: Vec<ColumnBounds>,
    rename: impl Fn(&str) -> Option<String>,
) -> Vec<ColumnBounds> {
    bounds.retain_mut(|each| match &mut each.measure {
        Measure::Sum(name) => rename(name).map(|new| *name = new).is_some(),
        _ => true,
    });
    bounds
}
