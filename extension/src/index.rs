//! An open psi index, and the conditions under which a snapshot of its storage is right.

use pgpsi::codec::{Reader, Writer};
use pgpsi::store::Index;
use pgpsi::{Error, ErrorKind, Result};
use zeroize::Zeroizing;

use crate::errors::State;
use crate::pg::relation::IndexColumn;
use crate::pg::{Lock, Oid, Relation, Snapshot, catalog, metapage, session, trigger};
use crate::schema::Schema;
use crate::storage::{self, Storage};

/// What a build keeps in the metapage: the options in force, its id and its secret.
pub struct Metadata {
    pub index: Index,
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
        let Some(bytes) = metapage::read(index) else { return Ok(None) };
        let mut reader = Reader::stored(&bytes);
        let scale = reader.option(Reader::u16)?.map(|scale| scale as i16);
        Ok(Some(Self { scale, index: Index::decode(reader.rest())? }))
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
        let schema = Schema::get()?;
        let missing = || {
            State::UndefinedObject
                .error(format!("index with OID {} does not exist", index.to_u32()))
        };
        let info = catalog::relation(index).ok_or_else(missing)?;
        if !schema.is_psi_index(index) {
            return Err(not_a_psi_index(&info.name));
        }
        if !session::has_privileges_of(info.owner) {
            return Err(Error::new(
                ErrorKind::Denied,
                format!("must be owner of index \"{}\"", info.name),
            ));
        }
        Self::lock(schema, index).ok_or_else(missing)
    }

    pub fn oid(&self) -> Oid {
        self.relation.oid()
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

    pub fn storage<'a>(&self, snapshot: &'a Snapshot) -> Storage<'a> {
        Storage::for_reading(self.schema, self.oid(), snapshot)
    }

    /// The snapshot of the running statement, so that an answer agrees with plain SQL beside it.
    ///
    /// If that is from before the build, READ COMMITTED allows a later one.
    pub fn statement_snapshot(&self, index: &Index) -> Result<Snapshot> {
        let mut snapshot = Snapshot::of_statement();
        if self.check_snapshot(index, &snapshot).is_err() {
            snapshot = Snapshot::of_transaction();
            self.check_snapshot(index, &snapshot)?;
        }
        Ok(snapshot)
    }

    /// Checks that the snapshot sees the blocks of this build, and that they are not ahead of it.
    pub fn check_snapshot(&self, index: &Index, snapshot: &Snapshot) -> Result<()> {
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
            Some(_) => Ok(()),
            None if build(&Snapshot::latest()).is_some() => {
                Err(too_old().with_hint("Retry the transaction."))
            }
            None => Err(self.needs_reindex("Its storage is missing.")),
        }
    }

    /// Why the blocks and the log may not add up to the table, if there is a reason.
    pub fn defect(&self, index: &Index) -> Option<&'static str> {
        let trigger = trigger::find(&self.table, self.schema.log_change());
        if !self.relation.is_valid() {
            Some("A concurrent build or drop has not finished.")
        } else if !trigger.is_some_and(|trigger| trigger.fires_always) {
            Some("Its table's trigger is disabled.")
        } else if !index.layout.key.rules_are_current() {
            Some("Its keys were normalised under other versions of the rules.")
        } else {
            None
        }
    }

    /// The metadata of an index that may answer queries.
    pub fn ready_for_queries(&self) -> Result<Index> {
        if self.table.forces_row_security() {
            let message = format!(
                "cannot query index \"{}\" under forced row security",
                self.relation.name()
            );
            return Err(Error::new(ErrorKind::Denied, message).with_detail(
                "The index covers every row, and its table has FORCE ROW LEVEL SECURITY.",
            ));
        }
        let index = self.metadata()?.index;
        if let Some(defect) = self.defect(&index) {
            return Err(self.needs_reindex(defect));
        }
        require_settled(&self.table).map(|()| index)
    }

    pub fn needs_reindex(&self, why: &str) -> Error {
        State::NotReady
            .error(format!("cannot use index \"{}\"", self.relation.name()))
            .with_detail(why)
            .with_hint("The table's owner can rebuild it with REINDEX.")
    }
}

/// In the middle of a write, the table is ahead of the log.
pub fn require_settled(table: &Relation) -> Result<()> {
    if !trigger::any_pending(table) {
        return Ok(());
    }
    let message =
        format!("cannot use a psi index while \"{}\" has pending trigger events", table.name());
    Err(State::ObjectInUse
        .error(message)
        .with_hint("Finish the statement that writes to it, and any deferred constraints, first."))
}

pub fn not_a_psi_index(name: &str) -> Error {
    State::WrongObjectType.error(format!("\"{name}\" is not a psi index"))
}
