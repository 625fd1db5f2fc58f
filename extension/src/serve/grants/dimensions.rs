//! A grant's dimensions, and what DDL does to them.
//!
//! Under `epsilon` their public labels are `jsonb` in `psi.rights`, by places in the INCLUDE list:
//! `{"2": ["north", "south"]}`.

use std::collections::BTreeMap;

use pgpsi_core::grant::{PublicLabels, Rights};
use pgpsi_core::query::DimensionKind;
use pgpsi_core::{Condition, Error, Result};

use super::{LABELS, change_lock, name_at, of_index, place_of};
use crate::index::{OpenIndex, storage};
use crate::pg::{Oid, Snapshot, Type, Value, call, catalog, dimension, session};
use crate::schema::Schema;

type ByPlace = BTreeMap<String, Vec<String>>;

/// For each included column, what kind of dimension it can be.
pub fn kinds(open: &OpenIndex) -> Vec<Option<DimensionKind>> {
    let columns = (open.relation.key_count()..).zip(open.included());
    let collation = |position| open.relation.declared(&open.table, position).collation;
    columns.map(|(position, column)| dimension::kind(column.ty, collation(position))).collect()
}

pub fn read_labels(json: Value, included: &[String]) -> Result<Vec<PublicLabels>> {
    let mut by_place = parse(json)?.into_iter().collect::<Vec<_>>();
    by_place.sort_by_key(|(place, _)| place.len());
    let named = |(place, labels): (String, _)| {
        Some(PublicLabels { column: name_at(&place, included)?, labels })
    };
    Ok(by_place.into_iter().filter_map(named).collect())
}

pub fn stored_labels(all: &[PublicLabels], included: &[String]) -> Value {
    let placed = |of: &PublicLabels| Some((place_of(&of.column, included)?, of.labels.clone()));
    print(&all.iter().filter_map(placed).collect())
}

fn parse(json: Value) -> Result<ByPlace> {
    serde_json::from_str(&json.json_text()).map_err(|_| {
        Condition::NotReady
            .error("the labels of a psi grant are not valid")
            .with_hint("The table's owner can make the grant again with psi.grant.")
    })
}

fn print(by_place: &ByPlace) -> Value {
    Value::jsonb(&serde_json::to_string(by_place).expect("its keys are strings"))
}

/// After `ALTER TYPE ... RENAME VALUE`: a public label stays public under its new name.
pub fn follow_label(schema: Schema, ty: Oid, old: &str, new: &str) -> Result<()> {
    let is_renamed = |column: Type| column.is_like(Type::new(ty, -1));
    let mut indexes = storage::built_indexes(schema);
    indexes.retain(|index| catalog::column_types(*index).into_iter().any(is_renamed));
    for open in indexes.into_iter().filter_map(|index| OpenIndex::lock(schema, index)) {
        let (table, included) = (open.table.oid(), open.included());
        change_lock(table).acquire();
        let grants = of_index(table, &open.relation.name());
        schema.rights().write().for_each(&Snapshot::latest(), &grants, |row| {
            let Some(json) = row.get_if_added(LABELS) else { return Ok(()) };
            let mut by_place = parse(json)?;
            for (place, _) in (1..).zip(&included).filter(|(_, column)| is_renamed(column.ty)) {
                let labels = by_place.get_mut(&place.to_string()).into_iter().flatten();
                labels.filter(|label| *label == old).for_each(|label| *label = new.into());
            }
            row.set(LABELS, print(&by_place));
            Ok(())
        })?;
        session::next_command();
    }
    Ok(())
}

/// After `ALTER COLUMN TYPE`: warns of each dimension that no longer works as it was granted.
pub fn review(open: &OpenIndex) {
    let (included, index) = (open.included_names(), open.relation.name());
    let grants = of_index(open.table.oid(), &index);
    let read = open.schema.rights().read();
    let grants = read.collect(&Snapshot::latest(), &grants, |row| super::read(row, &included));
    for grant in grants.into_iter().flatten() {
        let Some(role) = catalog::role_name(grant.role) else { continue };
        for (name, kind) in included.iter().zip(kinds(open)) {
            if let Some(warning) = unfitness(&grant.rights, name, kind) {
                call::warn(&warning.with_hint(format!(
                    "Name the dimensions again with psi.alter_grant({}, {}, dimensions => ...).",
                    catalog::literal(&catalog::quoted(&index)),
                    catalog::literal(&role)
                )));
            }
        }
    }
}

fn unfitness(rights: &Rights, name: &String, kind: Option<DimensionKind>) -> Option<Error> {
    if !rights.dimensions.contains(name) {
        return None;
    }
    let Some(kind) = kind else {
        let message = format!("column \"{name}\" can no longer be a dimension");
        let warning = Condition::Warning.error(message);
        return Some(warning.with_detail("Queries that group or filter by it are refused."));
    };
    let public = rights.privacy.as_ref()?.labels.iter().find(|of| of.column == *name);
    let fits = kind.is_time()
        || public.is_some_and(|public| public.labels.iter().all(|label| kind.accepts(label)));
    (!fits).then(|| {
        Condition::Warning
            .error(format!("the labels of dimension \"{name}\" do not suit its type"))
            .with_detail("Rows that have none of the grant's labels are grouped under NULL.")
    })
}
