//! `pgpsi describe`: an index as the connected role sees it.

use std::fmt::{self, Write};

use pgpsi_core::key::{Hash, Rule};
use pgpsi_core::protocol::Protocol;
use pgpsi_core::query::{Column, Measure, QueryKind};
use pgpsi_driver::IndexHandle;

use crate::escape::for_terminal;

/// With `only`, the costs of other protocols are left out.
pub fn text(index: &IndexHandle, keys: u64, only: Option<Protocol>) -> String {
    let mut text = String::new();
    write(&mut text, index, keys, only).expect("a string takes any text");
    text
}

fn write(
    out: &mut impl Write,
    index: &IndexHandle,
    keys: u64,
    only: Option<Protocol>,
) -> fmt::Result {
    let description = index.description();
    let (layout, rights) = (&description.index.layout, &description.rights);
    let readings = layout.key.columns().iter().zip(layout.key.hashes());
    let key = index.key_columns().iter().zip(readings).map(|(column, (key, hash))| {
        let region = layout.key.phone_region().filter(|_| key.rule.is_phone());
        let steps = [
            (key.rule != Rule::None).then(|| key.rule.to_string()),
            region.map(|region| format!("region {region}")),
            (*hash != Hash::None).then(|| hash.to_string()),
        ];
        match listed(steps.into_iter().flatten()) {
            steps if steps.is_empty() => typed(column),
            steps => format!("{} ({steps})", typed(column)),
        }
    });
    let privacy = rights.privacy.as_ref();
    let bounds = index.bounds().map(|(name, low, high)| format!("{name} {low} to {high}"));
    let margins = description.margins();
    let margins = margins.iter().map(|(measure, margin)| format!("{} ± {margin}", measure.label()));
    let keys_line = match privacy {
        None => ("keys", format!("{}, as of the last merge", description.index.sizes.keys)),
        Some(privacy) => ("capacity", privacy.capacity.to_string()),
    };
    let facts = [
        ("index", index.name().into()),
        ("key", listed(key)),
        ("columns", listed(index.columns().map(typed))),
        ("dimensions", listed(index.dimensions().map(typed))),
        keys_line,
        ("store", layout.stores.to_string()),
        ("curve", layout.curve.to_string()),
        ("false_match_bits", layout.false_match_bits.to_string()),
        ("bin_encoding", layout.bin_encoding.to_string()),
        ("queries", listed(index.queries().iter().map(QueryKind::to_string))),
        ("min_count", if_any(Some(rights.min_count).filter(|least| *least > 0))),
        ("sample_size", if_any(index.sample_size())),
        ("keys_per_day", if_any(rights.keys_per_day)),
        ("keys_left", if_any(index.keys_left())),
        ("epsilon", if_any(index.epsilon())),
        ("epsilon_per_month", if_any(privacy.map(|privacy| privacy.epsilon_per_month))),
        ("epsilon_left", if_any(index.epsilon_left())),
        ("bounds", listed(bounds)),
        ("margins", listed(margins)),
        ("groups_per_key", if_any(privacy.map(|privacy| privacy.groups_per_key))),
        ("days_per_key", if_any(privacy.map(|privacy| privacy.days_per_key))),
    ];
    let labels = index.labels().map(|(name, labels)| match labels {
        [] => ("labels", format!("{name}: none, so all its rows are under NULL")),
        _ => ("labels", format!("{name}: {}", listed(labels.iter().map(|label| quoted(label))))),
    });
    for (name, value) in facts.into_iter().chain(labels).filter(|(_, value)| !value.is_empty()) {
        writeln!(out, "{name:<18}{}", for_terminal(&value))?;
    }

    writeln!(out, "\nEstimates for {keys} keys at 100 Mbit/s, cheapest first:\n")?;
    writeln!(out, "{:<14}{:<13}{:>11}{:>10}  columns", "query", "protocol", "bytes", "seconds")?;
    for &kind in index.queries() {
        let columns = example_columns(index, kind);
        let mut choices = match index.choices(kind, keys, &columns) {
            Ok(choices) => choices,
            Err(refusal) => {
                writeln!(out, "{kind:<14}({})", for_terminal(refusal.message()))?;
                continue;
            }
        };
        choices.retain(|choice| only.is_none_or(|protocol| protocol == choice.protocol));
        for choice in choices {
            let (protocol, bytes, seconds) = (choice.protocol, choice.bytes, choice.seconds);
            let columns = columns.join(",");
            let line = format!("{kind:<14}{protocol:<13}{bytes:>11}{seconds:>10.2}  {columns}");
            writeln!(out, "{}", for_terminal(line.trim_end()))?;
        }
    }
    Ok(())
}

/// All granted columns for a join, and for a sum the first that can be summed.
fn example_columns<'a>(index: &'a IndexHandle, kind: QueryKind) -> Vec<&'a str> {
    let mut granted = index.columns().map(|column| column.name.as_str());
    match kind {
        QueryKind::Join => granted.collect(),
        QueryKind::Sum | QueryKind::WeightedSum => {
            vec![
                granted
                    .find(|name| index.choices(kind, 0, &[name]).is_ok())
                    .unwrap_or(Measure::ROWS),
            ]
        }
        _ => Vec::new(),
    }
}

fn if_any(fact: Option<impl ToString>) -> String {
    fact.map_or(String::new(), |fact| fact.to_string())
}

/// As `--where` takes it.
fn quoted(label: &str) -> String {
    format!("'{}'", label.replace('\'', "''"))
}

fn typed(column: &Column) -> String {
    format!("{} {}", column.name, column.sql_type)
}

fn listed(items: impl Iterator<Item = String>) -> String {
    items.collect::<Vec<_>>().join(", ")
}
