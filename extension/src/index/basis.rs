//! What an index's contents rest on besides its table's rows, as rows of `psi.bases`.
//!
//! Removing a row must log what adding it did. That stops being so when a function of the index's
//! definition is replaced, or a type that it prints is changed. So a build records digests of
//! them. DDL that changes one rebuilds the index, and should that not happen, queries refuse it.
//!
//! Rows are only added, until a build replaces them all, so nobody waits to record one.

use std::collections::BTreeSet;

use libsodium_rs::crypto_generichash::generichash;
use pgpsi_core::codec::Writer;

use crate::pg::reach::Reach;
use crate::pg::table::Where;
use crate::pg::{Oid, Snapshot, session};
use crate::schema::Schema;

const INDEX: i16 = 1;
const CLUSTER: i16 = 2;
const DEFINITIONS: i16 = 3;
const LABELS: i16 = 4;

const DIGEST_BYTES: usize = 16;

pub struct Basis {
    /// One digest of them all; empty if there are none.
    definitions: Vec<u8>,
    /// A digest of each, since a label that is added changes no stored value.
    labels: BTreeSet<Vec<u8>>,
}

impl Basis {
    /// As the catalogs have it now.
    pub fn of(index: Oid) -> Self {
        let Reach { definitions, labels, .. } = Reach::of_index(index);
        let definitions = if definitions.is_empty() { Vec::new() } else { digest(&definitions) };
        Self { definitions, labels: labels.iter().map(|label| digest([label])).collect() }
    }

    /// Takes the place of what was recorded. The caller holds the storage's write lock.
    pub fn replace_recorded(&self, schema: Schema, index: Oid) {
        forget(schema, index);
        self.record(schema, index);
    }

    /// Most indexes rest on nothing, and have no row.
    pub fn record(&self, schema: Schema, index: Oid) {
        if let Some(bases) = schema.bases()
            && !(self.definitions.is_empty() && self.labels.is_empty())
        {
            let labels: Vec<u8> = self.labels.iter().flatten().copied().collect();
            let row =
                [index.into(), cluster().into(), self.definitions[..].into(), labels[..].into()];
            bases.write().insert(&row.map(Some));
            session::next_command();
        }
    }

    fn upholds(&self, recorded: &Self) -> bool {
        self.definitions == recorded.definitions && self.labels.is_superset(&recorded.labels)
    }
}

/// Whether something that the index was built on has changed since.
pub fn has_changed(schema: Schema, index: Oid) -> bool {
    let differs = || {
        let recorded = recorded(schema, index);
        !recorded.is_empty() && {
            session::refresh_catalogs();
            let now = Basis::of(index);
            !recorded.iter().all(|then| now.upholds(then))
        }
    };
    // A change and its rebuild may have been committed in the middle of the first look.
    differs() && differs()
}

/// Before DDL: `pg_upgrade` gives functions and types other OIDs, so what the old cluster recorded
/// cannot be compared with anything.
pub fn adopt_from_old_cluster(schema: Schema) {
    let rows = indexes_and_clusters(schema);
    let unknown = rows.iter().filter(|&&(index, _)| !rows.contains(&(index, cluster())));
    for index in unknown.map(|&(index, _)| index.into()) {
        Basis::of(index).record(schema, index);
    }
}

/// After DDL: records the labels that were added, and returns the indexes whose basis has changed.
pub fn review(schema: Schema) -> Vec<Oid> {
    let mut changed = Vec::new();
    let ours = indexes_and_clusters(schema).into_iter().filter(|&(_, of)| of == cluster());
    for index in ours.map(|(index, _)| index.into()).filter(|&index| schema.is_psi_index(index)) {
        let (recorded, mut now) = (recorded(schema, index), Basis::of(index));
        if recorded.iter().all(|then| now.upholds(then)) {
            now.labels.retain(|label| !recorded.iter().any(|then| then.labels.contains(label)));
            if !now.labels.is_empty() {
                now.record(schema, index);
            }
        } else if has_changed(schema, index) {
            changed.push(index);
        }
    }
    changed
}

pub fn forget(schema: Schema, index: Oid) {
    if let Some(bases) = schema.bases() {
        bases.write().delete(&Snapshot::latest(), &[Where::Equal(INDEX, index.into())]);
        session::next_command();
    }
}

fn recorded(schema: Schema, index: Oid) -> Vec<Basis> {
    let Some(bases) = schema.bases() else { return Vec::new() };
    let ours = [Where::Equal(INDEX, index.into()), Where::Equal(CLUSTER, cluster().into())];
    bases.read().collect(&Snapshot::latest(), &ours, |row| Basis {
        definitions: row.value(DEFINITIONS).to_vec(),
        labels: row.value(LABELS).bytes().chunks(DIGEST_BYTES).map(Vec::from).collect(),
    })
}

fn indexes_and_clusters(schema: Schema) -> BTreeSet<(u32, i64)> {
    let Some(bases) = schema.bases() else { return BTreeSet::new() };
    let rows = bases.read().collect(&Snapshot::latest(), &[], |row| {
        (row.value(INDEX).oid().to_u32(), row.value(CLUSTER).integer())
    });
    rows.into_iter().collect()
}

fn cluster() -> i64 {
    session::cluster_and_database().0 as i64
}

fn digest<'a>(descriptions: impl IntoIterator<Item = &'a Vec<u8>>) -> Vec<u8> {
    let mut writer = Writer::new();
    writer.str("psi/v1/basis");
    for description in descriptions {
        writer.bytes(description);
    }
    generichash(&writer.finish(), None, DIGEST_BYTES).expect("a valid BLAKE2b length")
}
