//! The backend, as the core sees it.

use std::ffi::CStr;

use pgpsi_core::Result;
use pgpsi_core::host::{Host, Phase, Scratch};

use crate::pg::access_method::Progress;
use crate::pg::temp_file::TempFile;
use crate::pg::{memory, session, settings};

/// Not `work_mem`, which a partner could raise.
const QUERY_MEMORY_BYTES: usize = 64 << 20;

/// The table scan, and then each of the core's [`Phase`]s.
pub const BUILD_PHASES: &[&CStr] = &[
    c"scanning table",
    c"computing tags",
    c"writing filter",
    c"writing bins",
    c"writing Bloom filter",
];

/// What the backend is doing.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Work {
    Build,
    /// A merge or a check.
    Maintenance,
    Query,
}

impl Host for Work {
    fn threads(&self) -> usize {
        settings::THREADS.get()
    }

    fn memory_bytes(&self) -> usize {
        match self {
            Self::Build | Self::Maintenance => session::maintenance_memory_bytes(),
            Self::Query => QUERY_MEMORY_BYTES,
        }
    }

    fn poll(&self) -> Result<()> {
        memory::note_work();
        session::check_for_interrupts();
        Ok(())
    }

    fn scratch(&self) -> Result<Box<dyn Scratch>> {
        Ok(Box::new(TempFile::new()))
    }

    /// The view has two counters, and neither may fall: blocks are the scan's, tuples the tags'.
    fn progress(&self, phase: Phase, done: u64, total: u64) {
        if *self != Self::Build {
            return;
        }
        Progress::Phase.report(1 + phase as u64);
        if phase == Phase::Entries {
            Progress::TuplesTotal.report(total);
            Progress::TuplesDone.report(done);
        }
    }
}
