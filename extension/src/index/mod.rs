//! An open psi index, and the conditions under which a snapshot of its storage is right.

pub mod backlog;
pub mod basis;
pub mod changes;
pub mod coverage;
pub mod definition;
pub mod keys;
pub mod leaves;
pub mod options;
pub mod repack;
pub mod storage;

use pgpsi_core::codec::{Reader, Writer};
use pgpsi_core::store::{BuildId, StoredIndex};
use pgpsi_core::{Condition, Error, ErrorKind, Result};
use zeroize::Zeroizing;

use crate::pg::relation::IndexColumn;
use crate::pg::{
    Lock, Oid, Relation, Snapshot, catalog, inheritance, metapage, metarow, session, table, trigger,
};
use crate::schema::Schema;
use leaves::{Difference, Leaves};
use storage::Storage;

/// A defect that `REINDEX` does not mend.
const UNATTACHED: &str = "A partition's index is yet to be attached.";

/// What a build keeps in the metapage: the options in force, its id and its secret.
pub struct Metadata {
    pub index: StoredIndex,
    pub scale: Option<i16>,
}

/// A psi index and its table, both locked against DDL that would change the index.
pub struct OpenIndex {
    pub schema: Schema,
    pub table: Relation,
    pub relation: Relation,
}

impl Metadata {
    /// `None` until a build has written it.
    pub fn read(index: &Relation) -> Result<Option<Self>> {
        metapage::read(index).map(|bytes| Self::decode(&bytes)).transpose()
    }

    /// The same for a partitioned index, which it does not lock.
    pub fn of_partitioned(index: Oid) -> Result<Option<Self>> {
        metarow::read(index).map(|bytes| Self::decode(&bytes)).transpose()
    }

    fn decode(bytes: &[u8]) -> Result<Self> {
        let mut reader = Reader::stored(bytes);
        let scale = reader.option(Reader::u16)?.map(|scale| scale as i16);
        Ok(Self { scale, index: StoredIndex::decode(reader.rest())? })
    }

    pub fn encode(&self) -> Zeroizing<Vec<u8>> {
        let mut writer = Writer::new();
        writer.option(self.scale, |writer, scale| {
            writer.u16(scale as u16);
        });
        writer.raw(&Zeroizing::new(self.index.encode()));
        writer.finish().into()
    }
}

impl OpenIndex {
    /// `None` if the index is gone. The table is locked first, as DDL does.
    pub fn lock(schema: Schema, index: Oid) -> Option<Self> {
        let table = Relation::open(catalog::table_of_index(index)?, Lock::AccessShare)?;
        let relation = Relation::open(index, Lock::AccessShare)?;
        schema.is_psi_index(index).then_some(Self { schema, table, relation })
    }

    /// [`OpenIndex::lock`] for the table's owner; nobody else gets as far as a lock.
    pub fn lock_as_owner(index: Oid) -> Result<Self> {
        Self::lock_if(index, session::has_privileges_of)
    }

    /// Likewise for whoever sees the index in `psi.indexes`. `None` if it was dropped, or became
    /// part of another, after the view listed it.
    pub fn lock_listed(index: Oid) -> Result<Option<Self>> {
        let may_see = |owner| session::has_privileges_of(owner) || session::is_monitoring();
        match Self::lock_if(index, may_see) {
            Err(_) if catalog::relation(index).is_none_or(|info| info.is_partition) => Ok(None),
            open => open.map(Some),
        }
    }

    fn lock_if(index: Oid, is_allowed_by_owner: impl Fn(Oid) -> bool) -> Result<Self> {
        let schema = Schema::get()?;
        let missing = || {
            Condition::UndefinedObject
                .error(format!("index with OID {} does not exist", index.to_u32()))
        };
        let info = catalog::relation(index).ok_or_else(missing)?;
        if !schema.is_psi_index(index) {
            return Err(not_a_psi_index(&info.name));
        }
        if !is_allowed_by_owner(info.owner) {
            return Err(Error::new(
                ErrorKind::Denied,
                format!("must be owner of index \"{}\"", info.name),
            ));
        }
        let open = Self::lock(schema, index).ok_or_else(missing)?;
        require_whole(&open.relation).map(|()| open)
    }

    pub fn oid(&self) -> Oid {
        self.relation.oid()
    }

    /// `None` unless the index is partitioned.
    pub fn leaves(&self) -> Option<Leaves> {
        self.relation.is_partitioned().then(|| Leaves { schema: self.schema, index: self.oid() })
    }

    /// The INCLUDE columns.
    pub fn included(&self) -> Vec<IndexColumn> {
        self.relation.index_columns().split_off(self.relation.key_count())
    }

    pub fn included_names(&self) -> Vec<String> {
        self.included().into_iter().map(|column| column.name).collect()
    }

    pub fn metadata(&self) -> Result<Metadata> {
        Metadata::read(&self.relation)?.ok_or_else(|| self.needs_reindex("It has not been built."))
    }

    pub fn has_build(&self, build: BuildId) -> bool {
        self.metadata().is_ok_and(|now| now.index.build == build)
    }

    /// Whether a query that began on that build may go on. A partitioned index is rebuilt without
    /// waiting for its queries, whose snapshots keep the old blocks.
    pub fn still_serves(&self, build: BuildId) -> bool {
        self.leaves().is_some() || self.has_build(build)
    }

    pub fn storage<'a>(&self, snapshot: &'a Snapshot) -> Storage<'a> {
        Storage::for_reading(self.schema, self.oid(), snapshot)
    }

    /// The snapshot of the running statement, so that an answer agrees with plain SQL beside it.
    ///
    /// If that is from before the build, READ COMMITTED allows a later one.
    pub fn statement_snapshot(&self, index: &StoredIndex) -> Result<Snapshot> {
        let mut snapshot = Snapshot::of_statement();
        if self.check_snapshot(index, &snapshot).is_err()
            || self.leaves().is_some_and(|leaves| leaves.changed_since(&snapshot))
        {
            snapshot = Snapshot::of_transaction();
            self.check_snapshot(index, &snapshot)?;
        }
        Ok(snapshot)
    }

    /// Checks that the snapshot sees the blocks of this build, and that they are not ahead of it.
    pub fn check_snapshot(&self, index: &StoredIndex, snapshot: &Snapshot) -> Result<()> {
        if storage::was_rewritten_after(self.schema, snapshot) {
            return Err(table::rewritten());
        }
        let build = |snapshot: &Snapshot| {
            storage::find_build(self.schema, self.oid(), snapshot)
                .filter(|build| build.id == index.build.0)
        };
        let too_old = || {
            let message = format!(
                "index \"{}\" was built after this transaction's snapshot",
                self.relation.name()
            );
            Error::new(ErrorKind::Changed, message)
        };
        match build(snapshot) {
            // A build reads the latest rows, whatever its transaction's snapshot shows.
            Some(build)
                if session::keeps_one_snapshot() && session::is_own_transaction(build.built_by) =>
            {
                Err(too_old().with_hint("Commit the build first, or use READ COMMITTED."))
            }
            // The storage was filled again under the same secret, when a type changed.
            Some(seen)
                if build(&Snapshot::latest()).is_some_and(|now| now.built_by != seen.built_by) =>
            {
                Err(too_old().with_hint("Retry the transaction."))
            }
            Some(_) => self.check_leaves(snapshot),
            None if build(&Snapshot::latest()).is_some() => {
                Err(too_old().with_hint("Retry the transaction."))
            }
            None if !self.has_build(index.build) => {
                let message = format!("index \"{}\" has just been rebuilt", self.relation.name());
                Err(Error::new(ErrorKind::Changed, message).with_hint("Retry the transaction."))
            }
            None => Err(self.needs_reindex("Its storage is missing.")),
        }
    }

    /// A transaction that keeps its snapshot would see its own changes to the latest partitions
    /// beside the storage of others.
    fn check_leaves(&self, snapshot: &Snapshot) -> Result<()> {
        let hint = match self.leaves().filter(|_| session::keeps_one_snapshot()) {
            Some(leaves) if leaves.changed_in_this_transaction() => {
                "Commit the change first, or use READ COMMITTED."
            }
            Some(leaves) if leaves.changed_since(snapshot) => "Retry the transaction.",
            _ => return Ok(()),
        };
        let message = format!(
            "the partitions of index \"{}\" changed after this transaction's snapshot",
            self.relation.name()
        );
        Err(Error::new(ErrorKind::Changed, message).with_hint(hint))
    }

    /// Why an answer may not be that of plain SQL, if there is a reason.
    pub fn defect(&self, index: &StoredIndex) -> Option<&'static str> {
        coverage::gap(&self.table).or_else(|| self.storage_defect(index))
    }

    /// Why the blocks and the log may not add up to the table's own rows, if there is a reason.
    pub fn storage_defect(&self, index: &StoredIndex) -> Option<&'static str> {
        if !self.relation.is_valid() {
            Some("A concurrent build or drop has not finished.")
        } else if !index.layout.key.rules_are_current() {
            Some("Its keys were normalised under other versions of the rules.")
        } else if basis::has_changed(self.schema, self.oid()) {
            Some("A function or type that it uses has changed.")
        } else if let Some(leaves) = self.leaves() {
            defect_of(leaves)
        } else {
            let [(function, event), ..] = self.schema.triggers();
            let trigger = trigger::find(&self.table, function, event);
            let fires = trigger.is_some_and(|trigger| trigger.fires_always);
            (!fires).then_some("Its table's trigger is disabled.")
        }
    }

    /// [`require_settled`] for every table whose rows the index counts.
    pub fn require_settled(&self) -> Result<()> {
        let leaves = self.leaves().map_or(Vec::new(), |leaves| leaves.tables(&Snapshot::latest()));
        leaves.into_iter().chain([self.table.oid()]).try_for_each(require_settled)
    }

    /// The metadata of an index that may answer queries.
    pub fn ready_for_queries(&self) -> Result<StoredIndex> {
        require_whole(&self.relation)?;
        if self.table.forces_row_security() {
            let message = format!(
                "cannot query index \"{}\" under forced row security",
                self.relation.name()
            );
            return Err(Error::new(ErrorKind::Denied, message).with_detail(
                "The index covers every row, and its table has FORCE ROW LEVEL SECURITY.",
            ));
        }
        storage::hold(self.schema);
        let index = self.metadata()?.index;
        if let Some(defect) = self.defect(&index) {
            return Err(self.needs_reindex(defect));
        }
        if backlog::is_forgotten(&self.relation) {
            backlog::launch_merge(self.oid());
        }
        self.require_settled().map(|()| index)
    }

    pub fn needs_reindex(&self, why: &str) -> Error {
        let hint = match why {
            UNATTACHED => "The table's owner can attach it with ALTER INDEX ... ATTACH PARTITION.",
            _ => coverage::remedy(why).unwrap_or("The table's owner can rebuild it with REINDEX."),
        };
        Condition::NotReady
            .error(format!("cannot use index \"{}\"", self.relation.name()))
            .with_detail(why)
            .with_hint(hint)
    }
}

/// In the middle of a write, the table is ahead of the log.
pub fn require_settled(table: Oid) -> Result<()> {
    if !trigger::any_pending(table) {
        return Ok(());
    }
    let message = format!(
        "cannot use a psi index while \"{}\" has pending trigger events",
        catalog::name_of(table)
    );
    Err(Condition::ObjectInUse
        .error(message)
        .with_hint("Finish the statement that writes to it, and any deferred constraints, first."))
}

/// A partition's index holds nothing, and has no options or grants of its own.
pub fn require_whole(index: &Relation) -> Result<()> {
    if !index.is_partition() {
        return Ok(());
    }
    let whole = catalog::name_of(inheritance::root(index.oid(), &Snapshot::latest()));
    Err(Condition::WrongObjectType
        .error(format!("\"{}\" is only a part of psi index \"{whole}\"", index.name()))
        .with_hint("Name the index on the partitioned table."))
}

fn defect_of(leaves: Leaves) -> Option<&'static str> {
    let snapshot = Snapshot::latest();
    let Difference { missing, departed } = leaves.difference(&snapshot);
    if !missing.is_empty() && storage::find_build(leaves.schema, leaves.index, &snapshot).is_none()
    {
        Some(UNATTACHED)
    } else if !missing.is_empty() || !departed.is_empty() {
        Some("Its table's partitions have changed without it.")
    } else if !trigger::all_fire(&leaves.tables(&snapshot), &leaves.schema.triggers(), &snapshot) {
        Some("A partition's trigger is disabled.")
    } else {
        None
    }
}

pub fn not_a_psi_index(name: &str) -> Error {
    Condition::WrongObjectType.error(format!("\"{name}\" is not a psi index"))
}
