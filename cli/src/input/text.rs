//! Bytes as text: UTF-8, or what a byte-order mark or `--encoding` says. Nothing is guessed.

use std::io::{self, BufRead, BufReader, Read};
use std::ops::Range;
use std::{error, fmt};

use encoding_rs::{Decoder, DecoderResult, Encoding, UTF_8};
use pgpsi_core::{Error, Result};

use super::bytes::Packed;
use super::{Name, invalid};

const BUFFER_BYTES: usize = 1 << 16;

pub struct Text {
    pub bytes: Packed,
    encoding: &'static Encoding,
}

/// Valid UTF-8, up to the first byte that the encoding does not have.
pub(super) struct Decoded<R> {
    bytes: R,
    decoder: Decoder,
    buffer: String,
    unread: Range<usize>,
    /// Why nothing follows what is in the buffer.
    end: Option<DecoderResult>,
}

#[derive(Debug)]
struct NotText(&'static Encoding);

/// Counts lines from 1, with LF, CRLF or CR ending one.
#[derive(Default)]
pub struct Lines {
    ended: u64,
    after_return: bool,
}

impl Text {
    pub fn new(bytes: Packed, encoding: Option<&'static Encoding>) -> Self {
        Self { bytes, encoding: encoding.unwrap_or(UTF_8) }
    }

    /// Enough to tell the text's form by.
    pub(super) fn beginning(&mut self, name: &Name) -> Result<String> {
        let mut first = Vec::new();
        // A scan meets the same fault, and knows its line.
        _ = self.reader(name)?.take(1024).read_to_end(&mut first);
        Ok(String::from_utf8_lossy(&first).into())
    }

    /// Give its errors to [`unreadable`].
    pub(super) fn reader(&mut self, name: &Name) -> Result<Decoded<impl BufRead + use<'_>>> {
        let bytes = self.bytes.reader().map_err(|cause| name.unreadable(cause))?;
        Ok(Decoded {
            bytes: BufReader::with_capacity(BUFFER_BYTES, bytes),
            decoder: self.encoding.new_decoder(),
            buffer: "\0".repeat(BUFFER_BYTES),
            unread: 0..0,
            end: None,
        })
    }
}

pub(super) fn unreadable(cause: io::Error, name: &Name, line: u64) -> Error {
    match cause.downcast::<NotText>() {
        Ok(fault) => invalid(format!("{} is {fault}", name.at(line))).with_hint(
            "Name the file's encoding with --encoding, such as windows-1252, windows-1251 or \
             shift_jis. Or save it as UTF-8.",
        ),
        Err(cause) => name.unreadable(cause),
    }
}

impl<R: BufRead> Decoded<R> {
    /// What has been decoded and not yet read. Nothing, from the middle of a character.
    #[inline]
    pub fn buffered(&self) -> &str {
        self.buffer.get(self.unread.clone()).unwrap_or_default()
    }

    fn decode(&mut self) -> io::Result<()> {
        while self.unread.is_empty() && self.end.is_none() {
            let input = self.bytes.fill_buf()?;
            let is_last = input.is_empty();
            let (result, read, written) =
                self.decoder.decode_to_str_without_replacement(input, &mut self.buffer, is_last);
            self.bytes.consume(read);
            self.unread = 0..written;
            self.end =
                (is_last || matches!(result, DecoderResult::Malformed(..))).then_some(result);
        }
        if self.unread.is_empty() && self.end != Some(DecoderResult::InputEmpty) {
            return Err(io::Error::other(NotText(self.decoder.encoding())));
        }
        Ok(())
    }
}

impl<R: BufRead> BufRead for Decoded<R> {
    #[inline]
    fn fill_buf(&mut self) -> io::Result<&[u8]> {
        if self.unread.is_empty() {
            self.decode()?;
        }
        Ok(&self.buffer.as_bytes()[self.unread.clone()])
    }

    fn consume(&mut self, amount: usize) {
        self.unread.start += amount;
    }
}

impl<R: BufRead> Read for Decoded<R> {
    #[inline]
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.fill_buf()?.read(buffer).inspect(|read| self.consume(*read))
    }
}

impl fmt::Display for NotText {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "not {} text", self.0.name())
    }
}

impl error::Error for NotText {}

impl Lines {
    pub fn current(&self) -> u64 {
        self.ended + 1
    }

    #[inline]
    pub fn pass(&mut self, bytes: &[u8]) {
        let Some((&first, rest)) = bytes.split_first() else { return };
        let ends = |before: bool, byte: u8| (byte == b'\r') | ((byte == b'\n') & !before);
        let later = bytes.iter().zip(rest).filter(|(before, byte)| ends(**before == b'\r', **byte));
        self.ended += u64::from(ends(self.after_return, first)) + later.count() as u64;
        self.after_return = bytes.last() == Some(&b'\r');
    }

    /// Consumes bytes for as long as `skips` says, and returns the next one.
    #[inline]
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
