//! Finding the index that a caller names, and describing it as far as the caller may know it.

use libsodium_rs::crypto_generichash::generichash;
use pgpsi_core::codec::Writer;
use pgpsi_core::grant::{Description, Rights};
use pgpsi_core::key::KeyType;
use pgpsi_core::query::{Column, IndexInfo, QueryKind, Sizes};
use pgpsi_core::store::{self, StoredIndex};
use pgpsi_core::{Condition, Error, ErrorKind, Result};

use super::grants::{self, Access};
use crate::host::Work;
use crate::index::{self, OpenIndex, definition};
use crate::pg::order::Order;
use crate::pg::relation::{Declared, IndexColumn};
use crate::pg::{Lock, Oid, Snapshot, catalog, dimension, encoding, session};
use crate::schema::Schema;

/// An index, by what outlasts `REINDEX CONCURRENTLY` and `ALTER COLUMN TYPE`: not its OID.
pub struct Target {
    pub table: Oid,
    pub name: String,
}

/// An index that is locked and fit to answer.
pub struct Ready {
    pub open: OpenIndex,
    pub index: StoredIndex,
    /// The latest, taken while that build was in force.
    pub snapshot: Snapshot,
}

/// Where the keys of a query are.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Caller {
    /// With a partner, who needs a grant.
    Remote,
    /// In this backend, which only the table's owner may trust with them.
    Local,
}

impl Target {
    /// Looks in every schema, among the indexes that the current user may ask. It takes no lock,
    /// and its errors tell no more than the catalogs do.
    pub fn resolve(text: &str, caller: Caller) -> Result<Self> {
        let schema = Schema::get()?;
        let mut parts = catalog::split_name(text).unwrap_or_default();
        let name = parts.pop().filter(|_| parts.len() <= 1).ok_or_else(|| {
            Condition::InvalidName.error(format!("invalid index name \"{text}\"")).with_hint(
                "Write it as in SQL: with its schema or without, in double quotes where needed.",
            )
        })?;
        let mut found = catalog::relations_named(&name);
        found.retain(|relation| {
            parts.iter().all(|given| *given == catalog::schema_name(relation.schema))
        });
        if found.is_empty() {
            return Err(missing(&name));
        }
        found.retain(|relation| schema.is_psi_index(relation.oid));
        if found.is_empty() {
            return Err(index::not_a_psi_index(&name));
        }
        let mut allowed: Vec<_> = found
            .iter()
            .filter_map(|index| Some((index, catalog::table_of_index(index.oid)?)))
            .filter(|(index, table)| {
                session::has_privileges_of(index.owner)
                    || caller == Caller::Remote && grants::is_held(schema, *table, &name)
            })
            .map(|(index, table)| (qualified(index.schema, &name), table))
            .collect();
        allowed.sort_by(|a, b| a.0.cmp(&b.0));
        match allowed[..] {
            [] => Err(denied(&name, caller)),
            [(_, table)] => Ok(Self { table, name }),
            _ => {
                let names: Vec<_> = allowed.into_iter().map(|(name, _)| name).collect();
                Err(Condition::AmbiguousName
                    .error(format!("index name \"{name}\" is ambiguous"))
                    .with_detail(format!("It could be any of: {}.", names.join(", ")))
                    .with_hint("Qualify it with its schema."))
            }
        }
    }

    /// The table's index that has this name now.
    pub fn find(&self) -> Option<Oid> {
        let index = catalog::relation_in(catalog::relation(self.table)?.schema, &self.name)?;
        Some(index).filter(|&index| catalog::table_of_index(index) == Some(self.table))
    }

    /// Locks the table, and only then looks for the index, so that any rebuild has finished.
    pub fn lock(&self) -> Result<Ready> {
        let schema = Schema::get()?;
        Lock::AccessShare.acquire(self.table);
        loop {
            let open = self
                .find()
                .and_then(|index| OpenIndex::lock(schema, index))
                .ok_or_else(|| missing(&self.name))?;
            match open.ready_for_queries() {
                // REINDEX CONCURRENTLY has just put another in its place.
                Err(_) if open.relation.name() != self.name => {}
                Err(error) => return Err(error),
                Ok(index) => {
                    let snapshot = Snapshot::latest();
                    // No lock holds off the rebuild of a partitioned index.
                    if open.has_build(index.build) {
                        return Ok(Ready { open, index, snapshot });
                    }
                }
            }
        }
    }

    /// Whether the current user owns the table.
    pub fn is_own(&self) -> bool {
        catalog::relation(self.table).is_some_and(|table| session::has_privileges_of(table.owner))
    }

    /// What the current user may ask now.
    pub fn grant(&self, open: &OpenIndex) -> Result<Access> {
        let included = open.included_names();
        if session::has_privileges_of(open.table.owner()) {
            return Ok(Access { rights: Rights::all(included), grants: Vec::new() });
        }
        grants::held(open.schema, self.table, &self.name, &included)?
            .ok_or_else(|| denied(&self.name, Caller::Remote))
    }

    /// The index as the holder of these rights sees it.
    pub fn describe(
        &self,
        ready: &Ready,
        rights: Rights,
        snapshot: &Snapshot,
    ) -> Result<Description> {
        let Ready { open, index, .. } = ready;
        open.check_snapshot(index, snapshot)?;
        let key_count = open.relation.key_count();
        let describe = |(position, column): (usize, IndexColumn)| {
            let is_included = position >= key_count;
            let granted = [&rights.columns, &rights.dimensions];
            if is_included && !granted.iter().any(|names| names.contains(&column.name)) {
                return Column::blank();
            }
            let mut described = Column::new(column.name, column.ty.name());
            let Declared { collation, is_nullable } = open.relation.declared(&open.table, position);
            described.order = Some(Order::of(column.ty, collation).encode());
            described.has_nulls = (!is_nullable).then_some(false);
            described.kind = is_included.then(|| dimension::kind(column.ty, collation)).flatten();
            described
        };
        let columns = open.relation.index_columns().into_iter().enumerate();
        let mut key_columns: Vec<_> = columns.map(describe).collect();
        let value_columns = key_columns.split_off(key_count);
        for (column, name) in key_columns.iter_mut().zip(definition::key_names(&open.relation)) {
            column.name = name;
        }
        let index = IndexInfo {
            name: qualified(open.table.schema(), &self.name),
            identity: self.identity(),
            layout: index.layout.clone(),
            key_columns,
            value_columns,
            sizes: Sizes::read(index, &mut open.storage(snapshot))?,
        };
        Ok(Description::new(index, rights))
    }

    fn identity(&self) -> [u8; 16] {
        let (cluster, database) = session::cluster_and_database();
        let mut writer = Writer::new();
        writer.str("psi/v1/index-identity").u64(cluster).u32(database.to_u32());
        writer.u32(self.table.to_u32()).str(&self.name);
        let hash = generichash(&writer.finish(), None, 16).expect("a valid BLAKE2b length");
        hash.try_into().expect("the length asked for")
    }
}

impl Ready {
    /// With the pending changes applied.
    pub fn count_keys(&self) -> Result<u64> {
        let mut storage = self.open.storage(&self.snapshot);
        Ok(store::current_summary(&self.index, &mut storage, &Work::Query)?.keys)
    }

    /// Adds whether some row's key is NULL, which `INTERSECT` and `EXCEPT` take for a value like
    /// any other. Only a role that may see which keys match is told.
    pub fn describe_null_keys(&self, description: &mut Description) -> Result<()> {
        let Description { index: IndexInfo { key_columns, layout, .. }, rights, .. } = description;
        let may = |kind| rights.queries.contains(&kind);
        let is_told = key_columns.iter().all(|column| column.has_nulls.is_some());
        if is_told || !may(QueryKind::Intersect) && !may(QueryKind::Join) {
            return Ok(());
        }
        let mut storage = self.open.storage(&self.snapshot);
        let skipped = store::current_skipped(&self.index, &mut storage)?;
        match (skipped, layout.key.columns()) {
            (0, _) => key_columns.iter_mut().for_each(|column| column.has_nulls = Some(false)),
            // A row is also skipped if its key cannot be normalized, or has no UTF-8 form.
            (_, [only]) if !layout.key.normalizes(0) => {
                let is_text = matches!(only.key_type, KeyType::Text | KeyType::Char);
                if !is_text || encoding::is_utf8() {
                    key_columns[0].has_nulls = Some(true);
                }
            }
            _ => {}
        }
        Ok(())
    }
}

fn qualified(schema: Oid, name: &str) -> String {
    format!("{}.{}", catalog::quoted(&catalog::schema_name(schema)), catalog::quoted(name))
}

fn missing(name: &str) -> Error {
    Condition::UndefinedObject.error(format!("psi index \"{name}\" does not exist"))
}

fn denied(name: &str, caller: Caller) -> Error {
    let error =
        Error::new(ErrorKind::Denied, format!("permission denied for psi index \"{name}\""));
    match caller {
        Caller::Remote => error.with_hint("The table's owner can allow queries with psi.grant."),
        Caller::Local => error
            .with_detail(
                "A query without a server would show your keys to this server, so only the \
                 table's owner may run one.",
            )
            .with_hint(
                "Ask from your own server or with the pgpsi command, once the owner has allowed \
                 it with psi.grant.",
            ),
    }
}
