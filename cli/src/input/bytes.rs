//! From a path to bytes that can be read more than once: files, pipes and compression.

use std::fs::File;
use std::io::{self, IsTerminal, Read, Seek, SeekFrom, Write};
use std::path::Path;
use std::time::SystemTime;

use flate2::read::MultiGzDecoder;
use pgpsi_core::Result;
use tempfile::SpooledTempFile;

use super::limits::Limit;
use super::{Name, invalid};
use crate::arguments::Compression;
use crate::{message, progress};

/// A larger copy goes to a temporary file without a name.
const COPY_IN_MEMORY_BYTES: usize = 64 << 20;

pub enum Content {
    Text(Packed),
    Zip(Bytes),
    Parquet(Bytes),
}

pub enum Bytes {
    /// The user's own file, with its size and time when it was opened.
    InPlace(File, (u64, SystemTime)),
    /// A copy of what a pipe has given so far, and the pipe unless it has ended.
    Piped(SpooledTempFile, Option<Box<dyn Read + Send>>),
}

/// Bytes that may be compressed. They are unpacked as they are read, and each time anew, so that
/// nothing is stored that has not passed the limits.
pub struct Packed {
    bytes: Bytes,
    compression: Option<Compression>,
}

pub fn open(path: &Path) -> Result<(Name, Content)> {
    let is_stdin = path == Path::new("-");
    let file = if is_stdin { "standard input".into() } else { format!("\"{}\"", path.display()) };
    let name = Name { file, line: "line" };
    if is_stdin && io::stdin().is_terminal() {
        message::note("Type one key a line, and end with Ctrl-D.");
    }
    let failed = |cause| name.unreadable(cause);
    let bytes = if is_stdin { Bytes::of_pipe(io::stdin()) } else { Bytes::of_file(path) };
    let mut packed = bytes.and_then(Packed::new).map_err(failed)?;
    let start = packed.reader().and_then(first_few).map_err(failed)?;
    let other_form = [
        (&b"\xd0\xcf\x11\xe0"[..], "an .xls workbook, or one with a password"),
        (b"%PDF-", "a PDF document"),
        (b"\xfd7zXZ", "compressed with xz"),
    ];
    if let Some((_, form)) = other_form.iter().find(|(magic, _)| start.starts_with(magic)) {
        return Err(invalid(format!("cannot read {name}: it is {form}")).with_hint(
            "Save it as CSV, JSON Lines, Parquet or .xlsx, plain or with gzip or zstd.",
        ));
    }
    let content = match start[..] {
        [b'P', b'K', 3, 4, ..] => Content::Zip(packed.whole(&name)?),
        // A list may start with these letters too, but not with a header of Thrift's after them.
        [b'P', b'A', b'R', b'1', 0x15 | 0x16 | 0x19, ..] => Content::Parquet(packed.whole(&name)?),
        _ => Content::Text(packed),
    };
    Ok((name, content))
}

fn first_few(reader: impl Read) -> io::Result<Vec<u8>> {
    let mut start = Vec::new();
    reader.take(8).read_to_end(&mut start).map(|_| start)
}

impl Packed {
    fn new(mut bytes: Bytes) -> io::Result<Self> {
        bytes.rewind()?;
        let compression = match first_few(&mut bytes)?[..] {
            [0x1f, 0x8b, ..] => Some(Compression::Gzip),
            [0x28, 0xb5, 0x2f, 0xfd, ..] | [0x50..=0x5f, 0x2a, 0x4d, 0x18, ..] => {
                Some(Compression::Zstd)
            }
            _ => None,
        };
        Ok(Self { bytes, compression })
    }

    /// Unpacks them from the start on.
    pub fn reader(&mut self) -> io::Result<Box<dyn Read + '_>> {
        self.bytes.rewind()?;
        let bytes = &mut self.bytes;
        Ok(match self.compression {
            None => Box::new(bytes),
            Some(Compression::Gzip) => Box::new(MultiGzDecoder::new(bytes)),
            Some(Compression::Zstd) => Box::new(zstd::Decoder::new(bytes)?),
        })
    }

    /// Before unpacking, if that is known.
    pub fn size(&mut self) -> Option<u64> {
        match self.bytes {
            Bytes::Piped(_, Some(_)) => None,
            _ => self.bytes.seek(SeekFrom::End(0)).ok(),
        }
    }

    /// All of them unpacked, for a form that is read from its end.
    fn whole(mut self, name: &Name) -> Result<Bytes> {
        let failed = |cause| name.unreadable(cause);
        if self.compression.is_none() {
            if let Bytes::Piped(..) = self.bytes {
                io::copy(&mut self.bytes, &mut io::sink()).map_err(failed)?;
            }
            return Ok(self.bytes);
        }
        progress::begin("unpacking", None);
        let mut unpacked = self.reader().map_err(failed)?.take(Limit::Repacked.most() + 1);
        let mut copy = SpooledTempFile::new(COPY_IN_MEMORY_BYTES);
        Limit::Repacked.check(io::copy(&mut unpacked, &mut copy).map_err(failed)?, name)?;
        Ok(Bytes::Piped(copy, None))
    }
}

impl Bytes {
    fn of_file(path: &Path) -> io::Result<Self> {
        let file = File::open(path)?;
        if !file.metadata()?.is_file() {
            return Self::of_pipe(file);
        }
        let stamp = stamp(&file)?;
        Ok(Self::InPlace(file, stamp))
    }

    /// Takes what fits in memory at once, so that no connection waits for someone to type.
    fn of_pipe(pipe: impl Read + Send + 'static) -> io::Result<Self> {
        let mut bytes =
            Self::Piped(SpooledTempFile::new(COPY_IN_MEMORY_BYTES), Some(Box::new(pipe)));
        io::copy(&mut (&mut bytes).take(COPY_IN_MEMORY_BYTES as u64), &mut io::sink())?;
        Ok(bytes)
    }
}

fn stamp(file: &File) -> io::Result<(u64, SystemTime)> {
    let metadata = file.metadata()?;
    Ok((metadata.len(), metadata.modified()?))
}

impl Read for Bytes {
    /// Reports what is read as progress.
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let read = match self {
            Self::InPlace(file, opened) => {
                let read = file.read(buffer)?;
                // An answer is by position, and must not be laid over other rows.
                if stamp(file)? != *opened {
                    return Err(io::Error::other("it changed while it was in use"));
                }
                read
            }
            Self::Piped(copy, pipe) => match (copy.read(buffer)?, pipe.as_mut()) {
                (0, Some(rest)) if !buffer.is_empty() => {
                    let read = rest.read(buffer)?;
                    copy.write_all(&buffer[..read])?;
                    pipe.take_if(|_| read == 0);
                    read
                }
                (read, _) => read,
            },
        };
        progress::advance(read);
        Ok(read)
    }
}

impl Seek for Bytes {
    fn seek(&mut self, position: SeekFrom) -> io::Result<u64> {
        match self {
            Self::InPlace(file, _) => file.seek(position),
            Self::Piped(copy, _) => copy.seek(position),
        }
    }
}
