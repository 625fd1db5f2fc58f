//! Dynamic background workers, which need no preloaded library.

use std::ffi::{CStr, CString, c_char};
use std::time::Duration;

use pgpsi_core::Result;
use pgrx::pg_sys::{self, Datum, Oid};

use super::call::enter;
use super::{Arena, pointers};

/// Exports `fn(Oid) -> Result<()>` as what the workers of [`launch`] run.
macro_rules! export_worker {
    ($main:path) => {
        #[allow(unsafe_code)]
        const _: () = {
            #[unsafe(no_mangle)]
            extern "C-unwind" fn psi_worker_main(argument: pgrx::pg_sys::Datum) {
                $crate::pg::worker::run(argument, $main);
            }
        };
    };
}
pub(crate) use export_worker;

/// Starts a worker in this database; false if no slot is free. Safe to call after a commit.
pub fn launch(name: &CStr, argument: Oid) -> bool {
    let mut worker = pg_sys::BackgroundWorker {
        bgw_flags: (pg_sys::BGWORKER_SHMEM_ACCESS | pg_sys::BGWORKER_BACKEND_DATABASE_CONNECTION)
            as i32,
        bgw_start_time: pg_sys::BgWorkerStartTime::BgWorkerStart_RecoveryFinished,
        bgw_restart_time: pg_sys::BGW_NEVER_RESTART,
        bgw_main_arg: argument.into(),
        ..Default::default()
    };
    fill(&mut worker.bgw_name, name.to_bytes());
    fill(&mut worker.bgw_type, name.to_bytes());
    fill(&mut worker.bgw_library_name, b"$libdir/pg_psi");
    fill(&mut worker.bgw_function_name, b"psi_worker_main");
    // SAFETY: the description is complete, and is copied.
    unsafe {
        fill(&mut worker.bgw_extra, &pg_sys::MyDatabaseId.to_u32().to_ne_bytes());
        pg_sys::RegisterDynamicBackgroundWorker(&mut worker, std::ptr::null_mut())
    }
}

/// Connects as the bootstrap superuser, and calls `main` outside any transaction.
pub fn run(argument: Datum, main: fn(Oid) -> Result<()>) {
    unsafe extern "C-unwind" {
        fn die(signal: i32);
    }
    enter(|| {
        // SAFETY: the start of a worker that `launch` described. The default handler of SIGTERM
        // exits on the spot, which is not safe inside a transaction.
        unsafe {
            let extra = (*pg_sys::MyBgworkerEntry).bgw_extra;
            let database = u32::from_ne_bytes(std::array::from_fn(|i| extra[i] as u8));
            super::versions::pqsignal(pg_sys::SIGTERM, Some(die));
            pg_sys::BackgroundWorkerUnblockSignals();
            pg_sys::BackgroundWorkerInitializeConnectionByOid(database.into(), Oid::INVALID, 0);
            for (name, value) in [
                (c"default_transaction_isolation", c"read committed"),
                (c"default_transaction_read_only", c"off"),
                // A lost merge loses nothing, so it need not wait for a standby.
                (c"synchronous_commit", c"local"),
            ] {
                let (context, source) =
                    (pg_sys::GucContext::PGC_SUSET, pg_sys::GucSource::PGC_S_OVERRIDE);
                pg_sys::SetConfigOption(name.as_ptr(), value.as_ptr(), context, source);
            }
        }
        main(Oid::from(argument.value() as u32))
    });
}

/// Runs `body` in a transaction of a worker's own, which an `Err` rolls back.
pub fn transaction<T>(body: impl FnOnce() -> Result<T>) -> Result<T> {
    // SAFETY: no transaction is open, and the worker's exit aborts one that is left so.
    unsafe {
        pg_sys::SetCurrentStatementStartTimestamp();
        pg_sys::StartTransactionCommand();
        pg_sys::PushActiveSnapshot(pg_sys::GetTransactionSnapshot());
        let result = body();
        pg_sys::PopActiveSnapshot();
        match result {
            Ok(_) => pg_sys::CommitTransactionCommand(),
            Err(_) => pg_sys::AbortCurrentTransaction(),
        }
        result
    }
}

/// Runs one `VACUUM` statement, between a worker's transactions.
pub fn vacuum(statement: &str) {
    let statement = CString::new(statement).expect("no zero byte");
    let arena = Arena::new();
    // SAFETY: the text parses to one VacuumStmt, which lives in the arena since VACUUM commits
    // as it goes. It expects a transaction, and leaves one.
    arena.scope(|| unsafe {
        let parsed = pointers::<pg_sys::RawStmt>(pg_sys::pg_parse_query(statement.as_ptr()));
        let (node, state) = ((*parsed[0]).stmt, pg_sys::make_parsestate(std::ptr::null_mut()));
        assert!(pgrx::is_a(node, pg_sys::NodeTag::T_VacuumStmt));
        // Or the dead rows would be reported after the vacuum that removed them.
        pg_sys::pgstat_report_stat(true);
        pg_sys::StartTransactionCommand();
        pg_sys::ExecVacuum(state, node.cast(), true);
        pg_sys::CommitTransactionCommand();
    });
}

/// The size of a locked table on disk, with its TOAST table.
pub fn table_bytes(table: Oid) -> u64 {
    // SAFETY: the function takes a regclass, and returns a bigint.
    let bytes =
        unsafe { pgrx::direct_function_call::<i64>(pg_sys::pg_table_size, &[Some(table.into())]) };
    bytes.unwrap_or(0) as u64
}

/// Waits, unless the worker is told to stop.
pub fn sleep(duration: Duration) {
    let events = pg_sys::WL_LATCH_SET | pg_sys::WL_TIMEOUT | pg_sys::WL_EXIT_ON_PM_DEATH;
    // SAFETY: waits on the process's own latch.
    unsafe {
        let milliseconds = duration.as_millis() as _;
        pg_sys::WaitLatch(pg_sys::MyLatch, events as i32, milliseconds, pg_sys::PG_WAIT_EXTENSION);
        pg_sys::ResetLatch(pg_sys::MyLatch);
    }
    super::session::check_for_interrupts();
}

/// The field starts out zeroed, and is longer than the bytes.
fn fill(field: &mut [c_char], bytes: &[u8]) {
    field.iter_mut().zip(bytes).for_each(|(to, &from)| *to = from as c_char);
}
