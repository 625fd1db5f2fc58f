//! Where the answer goes: standard output, or a file that is replaced whole or not at all.

use std::fs::{self, File, Permissions};
use std::io::{self, BufWriter, IsTerminal, Write};
use std::os::fd::AsFd;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use pgpsi::{Error, ErrorKind, Result};
use tempfile::NamedTempFile;

use crate::{interrupt, progress};

pub enum Destination {
    /// Standard output, a device or a pipe.
    Stream(File),
    Replaced(PathBuf),
}

impl Destination {
    /// Fails now if the answer could not be written, before a query is spent on it.
    pub fn open(path: Option<&Path>) -> Result<Self> {
        let Some(path) = path.filter(|path| *path != Path::new("-")) else {
            return Ok(Self::Stream(
                io::stdout().as_fd().try_clone_to_owned().map_err(failed)?.into(),
            ));
        };
        Self::at(path).map_err(|cause| {
            Error::new(ErrorKind::Io, format!("could not write \"{}\": {cause}", path.display()))
        })
    }

    fn at(path: &Path) -> io::Result<Self> {
        let is_descriptor = ["/dev/stdout", "/dev/stderr", "/dev/fd", "/proc"]
            .iter()
            .any(|at| path.starts_with(at));
        if let Ok(metadata) = fs::metadata(path) {
            let file = File::options().append(true).open(path)?;
            if is_descriptor || !metadata.is_file() {
                return Ok(Self::Stream(file));
            }
        } else if path.as_os_str().as_encoded_bytes().ends_with(b"/") {
            return Err(io::ErrorKind::IsADirectory.into());
        }
        // A link stays a link.
        let path = fs::canonicalize(path).or_else(|_| std::path::absolute(path))?;
        draft(&path).map_err(|cause| io::Error::from(cause.kind()))?;
        Ok(Self::Replaced(path))
    }

    pub fn is_terminal(&self) -> bool {
        matches!(self, Self::Stream(file) if file.is_terminal())
    }

    pub fn write(self, fill: impl FnOnce(&mut dyn Write) -> Result<()>) -> Result<()> {
        let write = |file: &File| {
            let mut out = BufWriter::with_capacity(1 << 16, file);
            fill(&mut out)?;
            out.flush().map_err(failed)
        };
        match self {
            Self::Stream(file) => {
                // Whoever reads a pipe may be writing to the same terminal.
                progress::end();
                // A reader that stops early, as `head` does, is no failure.
                write(&file)
                    .or_else(|e| if e.kind() == ErrorKind::Canceled { Ok(()) } else { Err(e) })
            }
            Self::Replaced(path) => {
                let draft = interrupt::removing(|| draft(&path)).map_err(failed)?;
                write(draft.as_file())?;
                draft.as_file().sync_all().map_err(failed)?;
                draft.persist(&path).map(drop).map_err(|error| failed(error.error))
            }
        }
    }
}

/// An empty file beside `path`, with its permissions or those of any new file.
fn draft(path: &Path) -> io::Result<NamedTempFile> {
    let existing = fs::metadata(path).map(|metadata| metadata.permissions()).ok();
    let draft = tempfile::Builder::new()
        .prefix(".pgpsi-")
        .permissions(existing.clone().unwrap_or(Permissions::from_mode(0o666)))
        .tempfile_in(path.parent().unwrap_or(path))?;
    existing.map_or(Ok(()), |permissions| draft.as_file().set_permissions(permissions))?;
    Ok(draft)
}

pub fn failed(cause: io::Error) -> Error {
    let is_closed = cause.kind() == io::ErrorKind::BrokenPipe;
    let kind = if is_closed { ErrorKind::Canceled } else { ErrorKind::Io };
    Error::new(kind, format!("could not write the answer: {cause}"))
}
