//! The objects of the install script, found in the current database.

use std::ffi::CStr;

use pgpsi_core::{Condition, Result};

use crate::pg::table::DirectTable;
use crate::pg::trigger::Event;
use crate::pg::{Lock, Oid, Relation, catalog};

pub const ACCESS_METHOD: &CStr = c"psi";

/// The installed extension.
#[derive(Clone, Copy)]
pub struct Schema {
    oid: Oid,
    access_method: Oid,
}

/// One of the extension's tables.
#[derive(Clone, Copy)]
pub struct TableId {
    table: Oid,
    /// The index through which it is searched.
    index: Option<Oid>,
}

impl Schema {
    /// `None` in a database without the extension, where the library may still be loaded.
    pub fn find() -> Option<Self> {
        catalog::access_method(ACCESS_METHOD)
            .map(|(access_method, oid)| Self { oid, access_method })
    }

    pub fn get() -> Result<Self> {
        Self::find().ok_or_else(|| {
            Condition::UndefinedObject.error("extension \"pg_psi\" is not installed")
        })
    }

    pub fn is_psi_index(self, relation: Oid) -> bool {
        catalog::access_method_of(relation) == self.access_method
    }

    /// A table's psi indexes, valid or not.
    pub fn indexes_of(self, table: &Relation) -> Vec<Oid> {
        let mut indexes = table.indexes();
        indexes.retain(|&index| self.is_psi_index(index));
        indexes
    }

    /// The triggers that an indexed table may have. Only a table with rows needs the first, and
    /// only one in a tree of partitions the others.
    pub fn triggers(self) -> [(Oid, Event); 3] {
        self.find_triggers().expect("a trigger function of psi is missing")
    }

    /// `None` in the middle of `DROP EXTENSION`.
    pub fn find_triggers(self) -> Option<[(Oid, Event); 3]> {
        let write = catalog::function_in(self.oid, "log_change")?;
        let truncate = catalog::function_in(self.oid, "log_truncate")?;
        Some([
            (write, Event::Write),
            (truncate, Event::BeforeTruncate),
            (truncate, Event::AfterTruncate),
        ])
    }

    pub fn builds(self) -> TableId {
        self.table("builds", Some("builds_pkey"))
    }

    pub fn blocks(self) -> TableId {
        self.table("blocks", Some("blocks_pkey"))
    }

    pub fn log(self) -> TableId {
        // Its index comes with the update from 0.1.0.
        TableId { index: catalog::relation_in(self.oid, "log_index"), ..self.table("log", None) }
    }

    pub fn leaves(self) -> TableId {
        self.table("leaves", Some("leaves_pkey"))
    }

    pub fn rights(self) -> TableId {
        self.table("rights", Some("rights_pkey"))
    }

    pub fn charges(self) -> TableId {
        self.table("charges", Some("charges_pkey"))
    }

    /// Its primary key serves the view and replication, and no search of ours.
    pub fn audit(self) -> TableId {
        self.table("audit_records", None)
    }

    /// `None` until the extension is updated from 0.1.0.
    pub fn bases(self) -> Option<TableId> {
        catalog::relation_in(self.oid, "bases").map(|table| TableId { table, index: None })
    }

    /// Likewise.
    pub fn former_names(self) -> Option<TableId> {
        catalog::relation_in(self.oid, "former_names")
            .map(|_| self.table("former_names", Some("former_names_pkey")))
    }

    /// Likewise.
    pub fn passes(self) -> Option<TableId> {
        catalog::relation_in(self.oid, "passes").map(|_| self.table("passes", Some("passes_pkey")))
    }

    /// Whether a relation is one of the extension's own.
    pub fn contains(self, relation: Oid) -> bool {
        catalog::relation(relation).is_some_and(|info| info.schema == self.oid)
    }

    fn table(self, name: &str, primary_key: Option<&str>) -> TableId {
        let find = |name| {
            catalog::relation_in(self.oid, name).unwrap_or_else(|| panic!("psi.{name} is missing"))
        };
        TableId { table: find(name), index: primary_key.map(find) }
    }
}

/// For what needs the catalog of this library's version.
pub fn outdated() -> pgpsi_core::Error {
    Condition::NotReady
        .error("extension \"pg_psi\" is older than its library")
        .with_hint("A superuser can run ALTER EXTENSION pg_psi UPDATE.")
}

impl TableId {
    pub fn oid(self) -> Oid {
        self.table
    }

    pub fn read(self) -> DirectTable {
        self.open(Lock::AccessShare)
    }

    pub fn write(self) -> DirectTable {
        self.open(Lock::RowExclusive)
    }

    /// For inserting only, which needs no index that a `REINDEX` could have replaced since.
    pub fn append(self) -> DirectTable {
        DirectTable::open(self.table, None, Lock::RowExclusive)
    }

    pub fn open(self, lock: Lock) -> DirectTable {
        DirectTable::open(self.table, self.index, lock)
    }
}
