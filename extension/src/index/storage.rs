//! An index's rows in `psi.builds`, `psi.blocks` and `psi.log`.

use std::collections::HashMap;
use std::ops::RangeInclusive;

use pgpsi_core::Result;
use pgpsi_core::host::Host;
use pgpsi_core::store::{self, BuildId, Sink, Source};

use crate::pg::relation::{Activity, ActivityLock};
use crate::pg::table::{DirectTable, Where};
use crate::pg::{Arena, Lock, Oid, Snapshot, Value, catalog, session};
use crate::schema::Schema;

/// The first column of all three tables.
const INDEX: i16 = 1;

mod builds {
    pub const BUILD: i16 = 2;
    pub const BUILT_BY: i16 = 3;
    pub const MERGES: i16 = 4;
    pub const BUILT_AT: i16 = 5;
}

mod blocks {
    pub const PART: i16 = 2;
    pub const NUMBER: i16 = 3;
    pub const DATA: i16 = 4;
}

mod log {
    pub const CHANGES: i16 = 2;
}

/// An index's row in `psi.builds`, which says whose blocks a snapshot sees.
#[derive(PartialEq)]
pub struct Build {
    pub id: Vec<u8>,
    /// The transaction that built it.
    pub built_by: i64,
    pub merges: i64,
}

/// An index's storage as of one snapshot.
pub struct Storage<'a> {
    index: Oid,
    snapshot: &'a Snapshot,
    builds: DirectTable,
    blocks: DirectTable,
    log: DirectTable,
    arena: Arena,
    /// Whether the snapshot has yet to be told of some writes.
    has_unseen_writes: bool,
    written_bytes: u64,
    /// After [`Storage::clear`], the greatest block number written in each part.
    greatest: Option<HashMap<u8, i64>>,
}

/// The lock that whoever writes an index's blocks holds. Readers and the trigger ignore it.
pub fn write_lock(index: Oid) -> ActivityLock {
    ActivityLock { relation: index, activity: Activity::WritingBlocks }
}

/// Keeps the storage from being rewritten, as `pg_repack` does it. A snapshot from before such a
/// rewrite cannot be used, so this comes before one is taken.
pub fn hold(schema: Schema) {
    for table in [schema.builds(), schema.blocks(), schema.leaves()] {
        Lock::AccessShare.acquire(table.oid());
    }
}

pub fn was_rewritten_after(schema: Schema, snapshot: &Snapshot) -> bool {
    [schema.builds(), schema.blocks(), schema.leaves()].into_iter().any(|table| {
        Lock::AccessShare.acquire(table.oid());
        catalog::was_rewritten_after(table.oid(), snapshot)
    })
}

/// Every index that has a row in `psi.builds`.
pub fn built_indexes(schema: Schema) -> Vec<Oid> {
    schema.builds().read().collect(&Snapshot::latest(), &[], |row| row.value(INDEX).oid())
}

pub fn find_build(schema: Schema, index: Oid, snapshot: &Snapshot) -> Option<Build> {
    schema.builds().read().last(snapshot, &[of(index)], |row| Build {
        id: row.value(builds::BUILD).to_vec(),
        built_by: row.value(builds::BUILT_BY).integer(),
        merges: row.value(builds::MERGES).integer(),
    })
}

/// Takes an index out of service until its next build. The caller holds [`write_lock`].
pub fn forget_build(schema: Schema, index: Oid) {
    schema.builds().write().delete(&Snapshot::latest(), &[of(index)]);
    session::next_command();
}

/// Whether the log holds at least so many changes, of which it reads no more.
pub fn has_logged(schema: Schema, index: Oid, snapshot: &Snapshot, changes: u64) -> bool {
    let mut count = 0;
    schema.log().read().visit_while(snapshot, &[of(index)], |row| {
        let sealed = row.value(log::CHANGES);
        count += store::open_log_row(sealed.bytes()).and_then(store::count_changes).unwrap_or(0);
        count < changes
    });
    count >= changes
}

pub fn append_to_log(log: &DirectTable, index: Oid, changes: &[u8]) {
    log.insert(&[Some(index.into()), Some(store::seal_log_row(changes)[..].into())]);
}

impl<'a> Storage<'a> {
    pub fn for_reading(schema: Schema, index: Oid, snapshot: &'a Snapshot) -> Self {
        Self::open(schema, index, snapshot, Lock::AccessShare)
    }

    /// The caller holds [`write_lock`], and the snapshot sees what its last holder wrote.
    pub fn for_writing(schema: Schema, index: Oid, snapshot: &'a Snapshot) -> Self {
        Self::open(schema, index, snapshot, Lock::RowExclusive)
    }

    fn open(schema: Schema, index: Oid, snapshot: &'a Snapshot, lock: Lock) -> Self {
        Self {
            index,
            snapshot,
            builds: schema.builds().open(lock),
            blocks: schema.blocks().open(lock),
            log: schema.log().open(lock),
            arena: Arena::new(),
            has_unseen_writes: false,
            written_bytes: 0,
            greatest: None,
        }
    }

    /// The number of changes in the log.
    pub fn pending(&mut self) -> Result<u64> {
        let mut count = 0;
        self.log(&mut |row| store::count_changes(row).map(|changes| count += changes))?;
        Ok(count)
    }

    pub fn has_pending(&self) -> bool {
        self.log.last(self.snapshot, &[of(self.index)], |_| ()).is_some()
    }

    /// The size of the blocks that were put.
    pub fn written_bytes(&self) -> u64 {
        self.written_bytes
    }

    /// The size of the blocks and the log.
    pub fn bytes(&self) -> Result<u64> {
        let mut bytes = 0;
        for (table, column) in [(&self.blocks, blocks::DATA), (&self.log, log::CHANGES)] {
            table.for_each(self.snapshot, &[of(self.index)], |row| {
                bytes += row.value(column).size() as u64;
                Ok(())
            })?;
        }
        Ok(bytes)
    }

    /// Removes all that the snapshot sees.
    pub fn clear(&mut self) {
        for table in [&self.builds, &self.blocks, &self.log] {
            table.delete(self.snapshot, &[of(self.index)]);
        }
        (self.has_unseen_writes, self.greatest) = (true, Some(HashMap::new()));
    }

    /// When that build began to be used, which is now unless it is the recorded one.
    pub fn secret_drawn_at(&self, build: BuildId) -> i64 {
        let recorded = self.builds.last(self.snapshot, &[of(self.index)], |row| {
            let is_same = row.value(builds::BUILD).bytes() == build.0;
            row.get_if_added(builds::BUILT_AT).filter(|_| is_same).map(Value::timestamp)
        });
        recorded.flatten().unwrap_or_else(session::now)
    }

    pub fn record_build(&mut self, build: BuildId, secret_drawn_at: i64) {
        let built_by = session::assign_transaction_id();
        let row: [Value; _] = [
            self.index.into(),
            build.0[..].into(),
            built_by.into(),
            0_i64.into(),
            secret_drawn_at.into(),
        ];
        // The time has no column until the extension has been updated.
        self.builds.insert(&row.map(Some)[..row.len().min(self.builds.column_count())]);
    }

    /// Removes the log, which is now part of the blocks.
    pub fn record_merge(&mut self, host: &dyn Host) -> Result<()> {
        self.log.for_each(self.snapshot, &[of(self.index)], |row| {
            row.delete();
            host.poll()
        })?;
        self.builds.last(self.snapshot, &[of(self.index)], |row| {
            row.set(builds::MERGES, (row.value(builds::MERGES).integer() + 1).into());
        });
        Ok(())
    }

    fn see_own_writes(&mut self) {
        if std::mem::take(&mut self.has_unseen_writes) {
            self.snapshot.include_own_writes();
        }
    }

    fn in_part(&self, part: u8, number: Where) -> [Where; 3] {
        [of(self.index), Where::Equal(blocks::PART, i16::from(part).into()), number]
    }

    /// Whether a block that is about to be written may exist already.
    fn may_exist(&mut self, part: u8, number: i64) -> bool {
        let Some(greatest) = &mut self.greatest else { return true };
        let may_exist = greatest.get(&part).is_some_and(|&greatest| number <= greatest);
        if !may_exist {
            greatest.insert(part, number);
        }
        may_exist
    }
}

impl Source for Storage<'_> {
    fn block(&mut self, part: u8, at_most: i64) -> Result<Option<(i64, Vec<u8>)>> {
        self.see_own_writes();
        let find = |number: Where| {
            self.blocks.last(self.snapshot, &self.in_part(part, number), |row| {
                (row.value(blocks::NUMBER).integer(), row.value(blocks::DATA).to_vec())
            })
        };
        // Most reads name a block exactly, and a range makes the btree test a whole page.
        Ok(self.arena.scope(|| {
            find(Where::Equal(blocks::NUMBER, at_most.into()))
                .or_else(|| find(Where::AtMost(blocks::NUMBER, at_most)))
        }))
    }

    fn blocks(
        &mut self,
        part: u8,
        numbers: RangeInclusive<i64>,
        enough_bytes: usize,
    ) -> Result<Vec<(i64, Vec<u8>)>> {
        self.see_own_writes();
        let from = self.in_part(part, Where::AtLeast(blocks::NUMBER, *numbers.start()));
        let within = [&from[..], &[Where::AtMost(blocks::NUMBER, *numbers.end())]].concat();
        let (mut found, mut found_bytes) = (Vec::new(), 0);
        self.arena.scope(|| {
            self.blocks.visit_while(self.snapshot, &within, |row| {
                let bytes = row.value(blocks::DATA).to_vec();
                found_bytes += bytes.len();
                found.push((row.value(blocks::NUMBER).integer(), bytes));
                found_bytes < enough_bytes
            });
        });
        Ok(found)
    }

    fn log(&mut self, each: &mut dyn FnMut(&[u8]) -> Result<()>) -> Result<()> {
        self.see_own_writes();
        self.log.for_each(self.snapshot, &[of(self.index)], |row| {
            each(store::open_log_row(row.value(log::CHANGES).bytes())?)
        })
    }
}

impl Sink for Storage<'_> {
    fn put(&mut self, part: u8, number: i64, bytes: &[u8]) -> Result<()> {
        self.written_bytes += bytes.len() as u64;
        let may_exist = self.may_exist(part, number);
        if may_exist {
            self.see_own_writes();
        }
        let address = self.in_part(part, Where::Equal(blocks::NUMBER, number.into()));
        self.arena.scope(|| {
            let data = Value::from(bytes);
            let replace =
                || self.blocks.last(self.snapshot, &address, |row| row.set(blocks::DATA, data));
            if !may_exist || replace().is_none() {
                let row = [self.index.into(), i16::from(part).into(), number.into(), data];
                self.blocks.insert(&row.map(Some));
            }
        });
        self.has_unseen_writes = true;
        Ok(())
    }

    fn delete(&mut self, part: u8, number: i64) -> Result<()> {
        self.see_own_writes();
        let address = self.in_part(part, Where::Equal(blocks::NUMBER, number.into()));
        self.arena.scope(|| self.blocks.delete(self.snapshot, &address));
        self.has_unseen_writes = true;
        Ok(())
    }
}

fn of(index: Oid) -> Where {
    Where::Equal(INDEX, index.into())
}
