//! Temporary files that obey `temp_tablespaces` and `temp_file_limit`.

use std::io;

use pgpsi_core::host::Scratch;
use pgpsi_core::{Error, ErrorKind, Result};
use pgrx::pg_sys;

/// The most that one system call is asked to move.
const STEP_BYTES: usize = 1 << 24;

/// It must be dropped before its transaction ends.
pub struct TempFile {
    file: pg_sys::File,
    length: u64,
}

impl TempFile {
    pub fn new() -> Self {
        // SAFETY: the file belongs to the transaction, so that a query may keep it between
        // statements. After an error the abort picks its own current owner.
        let file = unsafe {
            pg_sys::PrepareTempTablespaces();
            let statement = pg_sys::CurrentResourceOwner;
            pg_sys::CurrentResourceOwner = pg_sys::TopTransactionResourceOwner;
            let file = pg_sys::OpenTemporaryFile(false);
            pg_sys::CurrentResourceOwner = statement;
            file
        };
        Self { file, length: 0 }
    }
}

impl Scratch for TempFile {
    fn append(&mut self, bytes: &[u8]) -> Result<u64> {
        let start = self.length;
        for step in bytes.chunks(STEP_BYTES) {
            let (from, size) = (step.as_ptr().cast_mut().cast(), step.len() as _);
            let event = pg_sys::WaitEventIO::WAIT_EVENT_BUFFILE_WRITE;
            // SAFETY: the file is open, and the slice is only read.
            let moved =
                unsafe { pg_sys::FileWrite(self.file, from, size, self.length as _, event) };
            if usize::try_from(moved) != Ok(step.len()) {
                return Err(failure("write to"));
            }
            self.length += step.len() as u64;
        }
        Ok(start)
    }

    fn read_at(&mut self, mut offset: u64, buffer: &mut [u8]) -> Result<()> {
        for step in buffer.chunks_mut(STEP_BYTES) {
            let (to, size) = (step.as_mut_ptr().cast(), step.len() as _);
            let event = pg_sys::WaitEventIO::WAIT_EVENT_BUFFILE_READ;
            // SAFETY: the file is open, and at most the slice is written.
            let moved = unsafe { pg_sys::FileRead(self.file, to, size, offset as _, event) };
            if usize::try_from(moved) != Ok(step.len()) {
                return Err(failure("read from"));
            }
            offset += step.len() as u64;
        }
        Ok(())
    }
}

impl Drop for TempFile {
    fn drop(&mut self) {
        // SAFETY: the file is open until its owner is released, which an abort does only after
        // unwinding and after the transaction callbacks.
        unsafe { pg_sys::FileClose(self.file) }
    }
}

fn failure(action: &str) -> Error {
    let cause = io::Error::last_os_error();
    Error::new(ErrorKind::Io, format!("could not {action} a temporary file: {cause}"))
}
