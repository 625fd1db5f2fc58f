//! Where the answer goes: standard output, or a file that is replaced whole or not at all.

use std::fs::{self, File, Permissions};
use std::io::{self, BufWriter, IsTerminal, Write};
use std::os::fd::AsFd;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use pgpsi_core::{Error, ErrorKind, Result};
use tempfile::NamedTempFile;

use crate::{interrupt, progress};

pub type Out<'a> = &'a mut (dyn Write + Send);

pub enum Destination {
    /// Standard output, a device or a pipe.
    Stream(File),
    /// With these permissions, or else those that it has.
    Replaced(PathBuf, Option<Permissions>),
}

impl Destination {
    /// Fails now if the answer could not be written, before a query is spent on it.
    pub fn open(path: Option<&Path>) -> Result<Self> {
        let Some(path) = path.filter(|path| *path != Path::new("-")) else {
            return Ok(Self::Stream(
                io::stdout().as_fd().try_clone_to_owned().map_err(failed)?.into(),
            ));
        };
        Self::at(path).map_err(|cause| unwritable(path, cause))
    }

    /// A file that only its owner may read.
    pub fn private(path: &Path) -> Result<Self> {
        match Self::at(path).map_err(|cause| unwritable(path, cause))? {
            Self::Replaced(path, _) => {
                Ok(Self::Replaced(path, Some(Permissions::from_mode(0o600))))
            }
            Self::Stream(_) => Err(unwritable(path, io::Error::other("it is no regular file"))),
        }
    }

    pub fn path(&self) -> Option<&Path> {
        match self {
            Self::Stream(_) => None,
            Self::Replaced(path, _) => Some(path),
        }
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
        draft(&path, None).map_err(|cause| io::Error::from(cause.kind()))?;
        Ok(Self::Replaced(path, None))
    }

    pub fn is_terminal(&self) -> bool {
        matches!(self, Self::Stream(file) if file.is_terminal())
    }

    /// False if the reader stopped early, as `head` does, which is no failure.
    pub fn write(self, fill: impl FnOnce(Out) -> Result<()>) -> Result<bool> {
        let write = |file: &File| {
            let mut out = BufWriter::with_capacity(1 << 16, file);
            fill(&mut out)?;
            out.flush().map(|()| true).map_err(failed)
        };
        match self {
            Self::Stream(file) => {
                // Whoever reads a pipe may be writing to the same terminal.
                progress::end();
                write(&file)
                    .or_else(|e| if e.kind() == ErrorKind::Canceled { Ok(false) } else { Err(e) })
            }
            Self::Replaced(path, permissions) => {
                let draft = interrupt::removing(|| draft(&path, permissions)).map_err(failed)?;
                write(draft.as_file())?;
                draft.as_file().sync_all().map_err(failed)?;
                draft.persist(&path).map(|_| true).map_err(|error| failed(error.error))
            }
        }
    }
}

/// An empty file beside `path`, with the given permissions, or its own, or those of any new file.
fn draft(path: &Path, given: Option<Permissions>) -> io::Result<NamedTempFile> {
    let existing = given.or_else(|| Some(fs::metadata(path).ok()?.permissions()));
    let draft = tempfile::Builder::new()
        .prefix(".pgpsi-")
        .permissions(existing.clone().unwrap_or(Permissions::from_mode(0o666)))
        .tempfile_in(path.parent().unwrap_or(path))?;
    existing.map_or(Ok(()), |permissions| draft.as_file().set_permissions(permissions))?;
    Ok(draft)
}

fn unwritable(path: &Path, cause: io::Error) -> Error {
    Error::new(ErrorKind::Io, format!("could not write \"{}\": {cause}", path.display()))
}

pub fn failed(cause: io::Error) -> Error {
    let is_closed = cause.kind() == io::ErrorKind::BrokenPipe;
    let kind = if is_closed { ErrorKind::Canceled } else { ErrorKind::Io };
    Error::new(kind, format!("could not write the answer: {cause}"))
}
