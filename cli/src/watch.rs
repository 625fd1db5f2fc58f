//! The file of `--watch`: a mark, a version, one [`Watch`] for each index, and a CRC-32.

use std::io::Read;
use std::path::{Path, PathBuf};
use std::{fs, io};

use pgpsi_core::codec::{Reader, Writer};
use pgpsi_core::run::Watch;
use pgpsi_core::{Error, ErrorKind, Result};
use pgpsi_driver::IndexHandle;

use crate::output::{self, Destination};

const MARK: &[u8] = b"pgpsi watch\n";
const VERSION: u8 = 1;
const MOST_INDEXES: usize = 1 << 16;

/// What the last run found, and where this one's findings go.
pub struct State {
    path: PathBuf,
    destination: Destination,
    earlier: Vec<Watch>,
}

impl State {
    /// Fails now if it could not be read or written. A file that is absent or empty is a new one.
    pub fn open(path: &Path) -> Result<Self> {
        let destination = Destination::private(path)?;
        let bytes = read(path).map_err(|cause| {
            Error::new(ErrorKind::Io, format!("could not read \"{}\": {cause}", path.display()))
        })?;
        let earlier = if bytes.is_empty() { Ok(Vec::new()) } else { decode(&bytes) };
        let earlier = earlier.map_err(|_| {
            refusal(path, "is not a state of --watch, or is damaged")
                .with_hint("Name another file or remove this one. Every match is then new.")
        })?;
        Ok(Self { path: path.into(), destination, earlier })
    }

    pub fn require_apart_from(&self, output: &Destination) -> Result<()> {
        match self.destination.path() == output.path() {
            true => Err(refusal(&self.path, "cannot be both the output and the state")),
            false => Ok(()),
        }
    }

    /// Takes out what it has for an index.
    pub fn take(&mut self, index: &IndexHandle) -> Option<Watch> {
        let position = self.earlier.iter().position(|watch| index.is_watched_by(watch))?;
        Some(self.earlier.remove(position))
    }

    /// Fails if some of it is left, which saving would lose.
    pub fn require_all_taken(&self) -> Result<()> {
        let Some(other) = self.earlier.first() else { return Ok(()) };
        Err(refusal(&self.path, "watches another index")
            .with_detail(format!("It was kept for {}, perhaps at another address.", other.name()))
            .with_hint("Give each set of indexes a file of its own."))
    }

    pub fn save(self, watches: &[Watch]) -> Result<()> {
        let mut writer = Writer::new();
        writer.raw(MARK).u8(VERSION).list(watches, |writer, watch| watch.encode(writer));
        let bytes = writer.finish_with_checksum();
        let saved = self.destination.write(|out| out.write_all(&bytes).map_err(output::failed));
        saved.map(drop).map_err(|cause| {
            let message = format!("could not save \"{}\"", self.path.display());
            Error::new(ErrorKind::Io, message).with_detail(format!(
                "The cause was: {cause}. The next run prints these rows again."
            ))
        })
    }
}

/// Of another kind of file, only the start.
fn read(path: &Path) -> io::Result<Vec<u8>> {
    let mut file = match fs::File::open(path) {
        Err(cause) if cause.kind() == io::ErrorKind::NotFound => return Ok(Vec::new()),
        file => file?,
    };
    let mut bytes = Vec::new();
    (&mut file).take(MARK.len() as u64).read_to_end(&mut bytes)?;
    if bytes == MARK {
        file.read_to_end(&mut bytes)?;
    }
    Ok(bytes)
}

fn decode(bytes: &[u8]) -> Result<Vec<Watch>> {
    let mut reader = Reader::stored(bytes).before_checksum("wrong checksum")?;
    let is_known = reader.take(MARK.len())? == MARK && reader.u8()? == VERSION;
    reader.require(is_known, "unknown version")?;
    let watches = reader.list(MOST_INDEXES, Watch::decode)?;
    reader.finish().map(|()| watches)
}

fn refusal(path: &Path, what: &str) -> Error {
    Error::new(ErrorKind::InvalidArgument, format!("\"{}\" {what}", path.display()))
}
