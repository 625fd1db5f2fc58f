//! What a query in parts may do only once, as rows of `psi.passes`.
//!
//! Its start pays for one run of each part of an intersection or a join, or for one opening of a
//! total. The row that says which of those are used is written by the commit before any reply.

use pgpsi_core::grant::Pass;
use pgpsi_core::{Condition, Result};

use crate::pg::relation::{Activity, ActivityLock};
use crate::pg::table::{Row, Where};
use crate::pg::{Snapshot, session};
use crate::schema::{self, Schema, TableId};

const EXPIRES_AT: i16 = 1;
const ID: i16 = 2;
const PARTS_RUN: i16 = 3;
const IS_OPENED: i16 = 4;

/// A row outlasts its pass by this much, so that none is pruned while it is being changed.
const GRACE_MICROSECONDS: i64 = 3_600_000_000;

/// The primary's record of the passes that it has issued.
pub struct Passes(TableId);

impl Passes {
    pub fn of(schema: Schema) -> Result<Self> {
        schema.passes().map(Self).ok_or_else(schema::outdated)
    }

    /// Records a new pass, and forgets those that have expired.
    pub fn insert(&self, pass: &Pass) {
        let rows = self.0.write();
        if (ActivityLock { relation: self.0.oid(), activity: Activity::Pruning }).try_acquire() {
            let expired = Where::AtMost(EXPIRES_AT, session::now() - GRACE_MICROSECONDS);
            rows.delete(&Snapshot::latest(), &[expired]);
        }
        let row = [pass.expires().into(), pass.id()[..].into(), [0_u8; 0][..].into(), false.into()];
        rows.insert(&row.map(Some));
    }

    /// Records a run of a part, and returns whether it is the first. It needs the lock for charges.
    pub fn run_part(&self, pass: &Pass, number: u32) -> Result<bool> {
        self.change(pass, |row| {
            let (mut run, byte, bit) =
                (row.value(PARTS_RUN).to_vec(), number as usize / 8, 1 << (number % 8));
            run.resize(run.len().max(byte + 1), 0);
            let is_first = run[byte] & bit == 0;
            if is_first {
                run[byte] |= bit;
                row.set(PARTS_RUN, run[..].into());
            }
            Ok(is_first)
        })
    }

    /// Records that the total is opened, or fails if it has been. It needs the lock for charges.
    pub fn open_total(&self, pass: &Pass) -> Result<()> {
        self.change(pass, |row| {
            if row.value(IS_OPENED).boolean() {
                return Err(Condition::NotReady
                    .error("the total of this psi query has already been opened")
                    .with_detail("One charge buys one opening, even if its answer was lost.")
                    .with_hint("Run the query again."));
            }
            row.set(IS_OPENED, true.into());
            Ok(())
        })
    }

    fn change<T>(&self, pass: &Pass, change: impl Fn(&Row) -> Result<T>) -> Result<T> {
        let expiry = [Where::AtLeast, Where::AtMost].map(|bound| bound(EXPIRES_AT, pass.expires()));
        let changed = self.0.write().collect(&Snapshot::latest(), &expiry, |row| {
            (row.value(ID).to_vec() == pass.id()).then(|| change(row))
        });
        changed.into_iter().flatten().next().unwrap_or_else(|| {
            Err(Condition::NotReady
                .error("the primary has no record of this psi query")
                .with_hint("Run the query again."))
        })
    }
}
