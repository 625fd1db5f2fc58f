//! What an owner can learn of an index: `psi.verify`, `psi.indexes` and `psi.normalize`.

use pgpsi_core::key::{self, Hash, Rule};
use pgpsi_core::store::{self, Sign, StoredIndex, Verifier};
use pgpsi_core::{ErrorKind, Result};

use super::build::Source;
use crate::host::Work;
use crate::index::definition::{self, Definition};
use crate::index::storage::Storage;
use crate::index::{Metadata, OpenIndex};
use crate::pg::call::Row;
use crate::pg::{Call, Lock, Snapshot, Value, encoding, inheritance};

/// `psi.verify`
pub fn verify(call: &Call) -> Result<Vec<Row>> {
    let open = OpenIndex::lock_as_owner(call.required(0, "index")?.oid())?;
    open.require_settled()?;
    if open.leaves().is_some() {
        inheritance::lock_tree(open.table.oid(), Lock::AccessShare);
    }
    let fault = |kind: &str, detail: &str| vec![Some(kind.into()), Some(detail.into())];
    // Judged first, since REINDEX CONCURRENTLY may retire the index during any wait.
    let defect = open.metadata().ok().and_then(|metadata| open.defect(&metadata.index));
    let (index, snapshot) = match readable(&open) {
        Ok(readable) => readable,
        Err(error) if error.kind() == ErrorKind::Changed => return Err(error),
        Err(error) => {
            let why = defect.or(error.detail()).unwrap_or(error.message());
            return Ok(vec![fault("unusable", why)]);
        }
    };
    let mut verifier = Verifier::new(&index, &Work::Maintenance);
    for source in Source::all(&open, &snapshot) {
        source.scan(&index.layout, Sign::Insert, &snapshot, |_, row| verifier.push(row))?;
    }
    let found = verifier.finish(&mut open.storage(&snapshot))?;
    Ok(defect
        .map(|defect| fault("unusable", defect))
        .into_iter()
        .chain(found.iter().map(|found| fault(found.kind, &found.detail)))
        .collect())
}

/// `psi.index_options`: the options in force, and whether a rebuild would change anything.
pub fn options(call: &Call) -> Result<Vec<Row>> {
    let Some(open) = listed_index(call)? else { return Ok(Vec::new()) };
    let Ok(Metadata { index, scale }) = open.metadata() else {
        return Ok(vec![[&[None; 8][..], &[Some(true.into())]].concat()]);
    };
    let layout = &index.layout;
    let is_current = open.defect(&index).is_none()
        && open
            .check_snapshot(&index, &Snapshot::latest())
            .err()
            .is_none_or(|e| e.kind() == ErrorKind::Changed)
        && Definition::of(&open.relation)
            .is_ok_and(|now| now.layout == *layout && now.scale == scale);
    let rules: Vec<_> = layout.key.columns().iter().map(|column| column.rule.to_string()).collect();
    Ok(vec![vec![
        Some(rules.join(",").as_str().into()),
        layout.key.phone_region().map(Value::from),
        Some(layout.stores.to_string().as_str().into()),
        Some(layout.curve.to_string().as_str().into()),
        Some(i32::from(layout.false_match_bits).into()),
        Some(layout.bin_encoding.to_string().as_str().into()),
        Some(i32::from(layout.max_join_bytes).into()),
        scale.map(|scale| i32::from(scale).into()),
        Some((!is_current).into()),
    ]])
}

/// `psi.index_keys`
pub fn keys(call: &Call) -> Result<Option<Value>> {
    figure(call, |index, storage| Ok(store::current_summary(index, storage, &Work::Query)?.keys))
}

/// `psi.index_skipped`
pub fn skipped(call: &Call) -> Result<Option<Value>> {
    figure(call, |index, storage| store::current_skipped(index, storage))
}

/// `psi.index_oversized_keys`
pub fn oversized_keys(call: &Call) -> Result<Option<Value>> {
    figure(call, |index, storage| store::oversized_keys(index, storage, &Work::Query))
}

/// `psi.index_pending`
pub fn pending(call: &Call) -> Result<Option<Value>> {
    figure(call, |_, storage| storage.pending())
}

/// `psi.index_bytes`
pub fn bytes(call: &Call) -> Result<Option<Value>> {
    figure(call, |_, storage| storage.bytes())
}

/// `psi.normalize`, with a hash as its fourth argument or without.
pub fn normalize(call: &Call) -> Result<Option<Value>> {
    let Some(rule) = call.argument(1) else { return Ok(None) };
    let rule: Rule = rule.text().parse()?;
    let hash = (call.argument_count() > 3).then(|| call.argument(3)).flatten();
    let normalize = match hash.map(|hash| hash.text().parse()).transpose()? {
        Some(Hash::Sha256) => key::normalize_to_sha256,
        _ => key::normalize,
    };
    let (value, region) = (call.argument(0), call.argument(2));
    let Some(Ok(value)) = value.as_ref().map(|value| encoding::to_utf8(value.bytes())) else {
        return Ok(None);
    };
    let key = normalize(&value, rule, region.as_ref().map(Value::text).as_deref())?;
    Ok(key.as_deref().map(Value::from))
}

/// `psi.index_key_options`: the hash in force for each key column, and its name.
pub fn key_options(call: &Call) -> Result<Vec<Row>> {
    let Some(open) = listed_index(call)? else { return Ok(Vec::new()) };
    let listed = |items: Vec<String>| Value::from(items.join(",").as_str());
    let hashes = open.metadata().ok().map(|metadata| {
        listed(metadata.index.layout.key.hashes().iter().map(Hash::to_string).collect())
    });
    Ok(vec![vec![hashes, Some(listed(definition::key_names(&open.relation)))]])
}

/// A column of `psi.indexes`. It is NULL where the storage cannot be read, so that one broken
/// index does not hide the others.
fn figure(
    call: &Call,
    count: impl FnOnce(&StoredIndex, &mut Storage) -> Result<u64>,
) -> Result<Option<Value>> {
    let Some(open) = listed_index(call)? else { return Ok(None) };
    let Ok((index, snapshot)) = readable(&open) else { return Ok(None) };
    match count(&index, &mut open.storage(&snapshot)) {
        Err(error) if error.kind() == ErrorKind::Damaged => Ok(None),
        counted => Ok(Some((counted? as i64).into())),
    }
}

fn listed_index(call: &Call) -> Result<Option<OpenIndex>> {
    OpenIndex::lock_listed(call.required(0, "index")?.oid())
}

fn readable(open: &OpenIndex) -> Result<(StoredIndex, Snapshot)> {
    let index = open.metadata()?.index;
    open.statement_snapshot(&index).map(|snapshot| (index, snapshot))
}
