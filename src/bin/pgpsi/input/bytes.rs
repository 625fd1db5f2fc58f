//! From a path to UTF-8 text that can be read more than once: pipes, gzip and encodings.

use std::fs::File;
use std::io::{self, BufRead, BufReader, IsTerminal, Read, Seek, SeekFrom, Write};
use std::path::Path;
use std::time::SystemTime;

use encoding_rs::{DecoderResult, Encoding, UTF_8, UTF_16BE, UTF_16LE, WINDOWS_1252};
use flate2::read::MultiGzDecoder;
use pgpsi::Result;
use tempfile::SpooledTempFile;

use super::{Name, invalid};
use crate::{progress, report};

/// A larger copy goes to a temporary file without a name.
const COPY_IN_MEMORY_BYTES: usize = 64 << 20;
const BUFFER_BYTES: usize = 1 << 16;

pub enum Content {
    Text(Text),
    Zip(Bytes),
}

pub enum Bytes {
    /// The user's own file, with its size and time when it was opened.
    InPlace(File, (u64, SystemTime)),
    Copy(SpooledTempFile),
}

/// Valid UTF-8.
pub struct Text {
    bytes: Bytes,
    /// Where the text starts and ends, without a byte-order mark.
    range: std::ops::Range<u64>,
}

/// Counts lines from 1, with LF, CRLF or CR ending one.
#[derive(Default)]
pub struct Lines {
    ended: u64,
    after_return: bool,
}

pub fn open(path: &Path, encoding: Option<&'static Encoding>) -> Result<(Name, Content)> {
    let is_stdin = path == Path::new("-");
    let file = if is_stdin { "standard input".into() } else { format!("\"{}\"", path.display()) };
    let name = Name { file, line: "line" };
    if is_stdin && io::stdin().is_terminal() {
        report::note("Type one key a line, and end with Ctrl-D.");
    }
    let bytes = if is_stdin { Bytes::copy(io::stdin().lock()) } else { Bytes::of_file(path) };
    let (bytes, start) = bytes.and_then(unpacked).map_err(|cause| name.unreadable(cause))?;
    let other_form = [
        (&b"\xd0\xcf\x11\xe0"[..], "an .xls workbook, or one with a password"),
        (b"PAR1\x15", "a Parquet file"),
        (b"%PDF-", "a PDF document"),
        (b"\x28\xb5\x2f\xfd", "compressed with zstd"),
        (b"\xfd7zXZ", "compressed with xz"),
    ];
    if let Some((_, form)) = other_form.iter().find(|(magic, _)| start.starts_with(magic)) {
        return Err(invalid(format!("cannot read {name}: it is {form}"))
            .with_hint("Save it as CSV, JSON Lines or .xlsx, plain or with gzip."));
    }
    let content = if start.starts_with(b"PK\x03\x04") {
        Content::Zip(bytes)
    } else {
        Content::Text(decode(bytes, &start, encoding, &name)?)
    };
    Ok((name, content))
}

/// The bytes without gzip, and the first few of them.
fn unpacked(mut bytes: Bytes) -> io::Result<(Bytes, Vec<u8>)> {
    if bytes.first(0)?.starts_with(b"\x1f\x8b") {
        bytes.rewind()?;
        progress::begin("unpacking", None);
        bytes = Bytes::copy(MultiGzDecoder::new(bytes))?;
    }
    let start = bytes.first(0)?;
    bytes.rewind()?;
    Ok((bytes, start))
}

fn decode(
    mut bytes: Bytes,
    start: &[u8],
    named: Option<&'static Encoding>,
    name: &Name,
) -> Result<Text> {
    let failed = |cause| name.unreadable(cause);
    let mark = Encoding::for_bom(start);
    let offset = mark.map_or(0, |(_, length)| length as u64);
    let declared = mark.map(|(encoding, _)| encoding).or(named).or(unmarked_utf16(start));
    let not_text = |line, encoding: &'static Encoding| {
        invalid(format!("{} is not {} text", name.at(line), encoding.name()))
            .with_hint("Mend that line, or name the file's encoding with --encoding.")
    };
    let mut encoding = declared.unwrap_or(UTF_8);
    let mut first_guessed = None;
    if encoding == UTF_8 {
        let found = transcode(&mut bytes, offset, UTF_8, &mut io::sink()).map_err(failed)?;
        match found.first_fault {
            None => return Text::new(bytes, offset).map_err(failed),
            // Other encodings hardly ever spell a letter as UTF-8 does, so this is damage.
            Some(line) if declared.is_some() || !found.is_ascii => {
                return Err(not_text(line, UTF_8));
            }
            line => (encoding, first_guessed) = (WINDOWS_1252, line),
        }
    }
    let mut copy = SpooledTempFile::new(COPY_IN_MEMORY_BYTES);
    let found = transcode(&mut bytes, offset, encoding, &mut copy).map_err(failed)?;
    if let Some(line) = found.first_fault {
        return Err(not_text(line, encoding));
    }
    if let Some(line) = first_guessed {
        let message =
            format!("{} is not UTF-8, so the file is read as Windows-1252", name.at(line));
        report::warning(&invalid(message).with_hint("Name its encoding with --encoding."));
    }
    Text::new(Bytes::Copy(copy), 0).map_err(failed)
}

/// No other text has zero bytes, and in UTF-16 a Latin letter or a digit has one.
fn unmarked_utf16(start: &[u8]) -> Option<&'static Encoding> {
    match start {
        [1..=0x7f, 0, 1..=0x7f, 0, ..] => Some(UTF_16LE),
        [0, 1..=0x7f, 0, 1..=0x7f, ..] => Some(UTF_16BE),
        _ => None,
    }
}

struct Transcoded {
    /// The first line with bytes that the encoding does not have.
    first_fault: Option<u64>,
    /// Of the text apart from such bytes.
    is_ascii: bool,
}

fn transcode(
    bytes: &mut Bytes,
    offset: u64,
    encoding: &'static Encoding,
    out: &mut impl Write,
) -> io::Result<Transcoded> {
    progress::begin("decoding", Some(bytes.seek(SeekFrom::End(0))?));
    bytes.seek(SeekFrom::Start(offset))?;
    let mut reader = BufReader::with_capacity(BUFFER_BYTES, Counted(bytes));
    let mut decoder = encoding.new_decoder_without_bom_handling();
    let (mut buffer, mut lines) = (vec![0; BUFFER_BYTES], Lines::default());
    let mut found = Transcoded { first_fault: None, is_ascii: true };
    loop {
        let input = reader.fill_buf()?;
        let is_last = input.is_empty();
        let (result, read, written) =
            decoder.decode_to_utf8_without_replacement(input, &mut buffer, is_last);
        reader.consume(read);
        out.write_all(&buffer[..written])?;
        lines.pass(&buffer[..written]);
        found.is_ascii &= buffer[..written].is_ascii();
        match result {
            DecoderResult::Malformed(..) => _ = found.first_fault.get_or_insert(lines.current()),
            DecoderResult::InputEmpty if is_last => return Ok(found),
            _ => {}
        }
    }
}

impl Bytes {
    fn of_file(path: &Path) -> io::Result<Self> {
        let file = File::open(path)?;
        if !file.metadata()?.is_file() {
            return Self::copy(file);
        }
        let stamp = stamp(&file)?;
        Ok(Self::InPlace(file, stamp))
    }

    fn copy(reader: impl Read) -> io::Result<Self> {
        let mut copy = SpooledTempFile::new(COPY_IN_MEMORY_BYTES);
        io::copy(&mut BufReader::with_capacity(BUFFER_BYTES, reader), &mut copy)?;
        Ok(Self::Copy(copy))
    }

    fn first(&mut self, offset: u64) -> io::Result<Vec<u8>> {
        let mut start = Vec::new();
        self.seek(SeekFrom::Start(offset))?;
        self.take(1024).read_to_end(&mut start)?;
        Ok(start)
    }
}

fn stamp(file: &File) -> io::Result<(u64, SystemTime)> {
    let metadata = file.metadata()?;
    Ok((metadata.len(), metadata.modified()?))
}

impl Read for Bytes {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        match self {
            Self::Copy(copy) => copy.read(buffer),
            Self::InPlace(file, opened) => {
                let read = file.read(buffer)?;
                // An answer is by position, and must not be laid over other rows.
                if stamp(file)? != *opened {
                    return Err(io::Error::other("it changed while it was in use"));
                }
                Ok(read)
            }
        }
    }
}

impl Seek for Bytes {
    fn seek(&mut self, position: SeekFrom) -> io::Result<u64> {
        match self {
            Self::InPlace(file, _) => file.seek(position),
            Self::Copy(copy) => copy.seek(position),
        }
    }
}

/// Reports what is read as progress.
struct Counted<'a>(&'a mut Bytes);

impl Read for Counted<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.0.read(buffer).inspect(|read| progress::advance(*read))
    }
}

impl Text {
    fn new(mut bytes: Bytes, start: u64) -> io::Result<Self> {
        let range = start..bytes.seek(SeekFrom::End(0))?;
        Ok(Self { bytes, range })
    }

    pub fn size(&self) -> u64 {
        self.range.end - self.range.start
    }

    /// Enough to tell the text's form by.
    pub(super) fn beginning(&mut self, name: &Name) -> Result<String> {
        let first = self.bytes.first(self.range.start).map_err(|cause| name.unreadable(cause))?;
        Ok(String::from_utf8_lossy(&first).into())
    }

    pub(super) fn reader(&mut self, name: &Name) -> Result<impl BufRead + use<'_>> {
        let start = SeekFrom::Start(self.range.start);
        self.bytes.seek(start).map_err(|cause| name.unreadable(cause))?;
        Ok(BufReader::with_capacity(BUFFER_BYTES, Counted(&mut self.bytes)))
    }
}

impl Lines {
    pub fn current(&self) -> u64 {
        self.ended + 1
    }

    pub fn pass(&mut self, bytes: &[u8]) {
        let Some((&first, rest)) = bytes.split_first() else { return };
        let ends = |before: bool, byte: u8| (byte == b'\r') | ((byte == b'\n') & !before);
        let later = bytes.iter().zip(rest).filter(|(before, byte)| ends(**before == b'\r', **byte));
        self.ended += u64::from(ends(self.after_return, first)) + later.count() as u64;
        self.after_return = bytes.last() == Some(&b'\r');
    }

    /// Consumes bytes for as long as `skips` says, and returns the next one.
    pub fn skip(
        &mut self,
        reader: &mut impl BufRead,
        skips: impl Fn(u8) -> bool,
    ) -> io::Result<Option<u8>> {
        loop {
            let buffer = reader.fill_buf()?;
            let skipped = buffer.iter().take_while(|byte| skips(**byte)).count();
            if skipped == 0 {
                return Ok(buffer.first().copied());
            }
            self.pass(&buffer[..skipped]);
            reader.consume(skipped);
        }
    }
}
