//! The one bounded reader and its writer, for all that is sent or stored.
//!
//! Integers are little-endian. A reader never allocates for a length that the
//! remaining bytes do not back.

use crate::error::{Error, Result};

/// Reads a peer's message or a stored block, and blames the right party.
#[derive(Clone)]
pub struct Reader<'a> {
    rest: &'a [u8],
    stored: bool,
}

/// Appends to a byte string what [`Reader`] reads.
#[derive(Default)]
pub struct Writer(pub Vec<u8>);

impl<'a> Reader<'a> {
    /// For bytes from the other party.
    pub fn message(bytes: &'a [u8]) -> Self {
        Self { rest: bytes, stored: false }
    }

    /// For bytes that we stored.
    pub fn stored(bytes: &'a [u8]) -> Self {
        Self { rest: bytes, stored: true }
    }

    /// The error for bytes that cannot be right.
    #[cold]
    pub fn invalid(&self, cause: &str) -> Error {
        if self.stored { Error::damaged(cause) } else { Error::malformed(cause) }
    }

    /// Fails with `cause` unless `holds`.
    #[inline]
    pub fn require(&self, holds: bool, cause: &str) -> Result<()> {
        if holds { Ok(()) } else { Err(self.invalid(cause)) }
    }

    pub fn is_empty(&self) -> bool {
        self.rest.is_empty()
    }

    /// The bytes not read yet.
    pub fn peek(&self) -> &'a [u8] {
        self.rest
    }

    /// Takes all that is left.
    pub fn rest(&mut self) -> &'a [u8] {
        std::mem::take(&mut self.rest)
    }

    /// All but the CRC-32 that [`Writer::finish_with_checksum`] put at the end. Fails with
    /// `cause` if that is wrong.
    pub fn before_checksum(&self, cause: &str) -> Result<Self> {
        match self.rest.split_last_chunk() {
            Some((rest, checksum)) if *checksum == crc32fast::hash(rest).to_le_bytes() => {
                Ok(Self { rest, ..*self })
            }
            _ => Err(self.invalid(cause)),
        }
    }

    /// Refuses trailing bytes.
    pub fn finish(&self) -> Result<()> {
        self.require(self.rest.is_empty(), "trailing bytes")
    }

    #[inline]
    pub fn take(&mut self, length: usize) -> Result<&'a [u8]> {
        self.require(length <= self.rest.len(), "cut off")?;
        let (taken, rest) = self.rest.split_at(length);
        self.rest = rest;
        Ok(taken)
    }

    #[inline]
    pub fn array<const N: usize>(&mut self) -> Result<[u8; N]> {
        Ok(self.take(N)?.try_into().expect("took N bytes"))
    }

    #[inline]
    pub fn u8(&mut self) -> Result<u8> {
        Ok(self.array::<1>()?[0])
    }

    pub fn bool(&mut self) -> Result<bool> {
        let byte = self.u8()?;
        self.require(byte <= 1, "a flag is neither 0 nor 1")?;
        Ok(byte == 1)
    }

    pub fn u16(&mut self) -> Result<u16> {
        self.array().map(u16::from_le_bytes)
    }

    #[inline]
    pub fn u32(&mut self) -> Result<u32> {
        self.array().map(u32::from_le_bytes)
    }

    #[inline]
    pub fn u64(&mut self) -> Result<u64> {
        self.array().map(u64::from_le_bytes)
    }

    /// Seven bits a byte, low bits first.
    #[inline]
    pub fn varint(&mut self) -> Result<u64> {
        let mut value = 0;
        for shift in (0..64).step_by(7) {
            let byte = self.u8()?;
            let bits = u64::from(byte & 0x7f);
            self.require(bits << shift >> shift == bits, "a number is too large")?;
            value |= bits << shift;
            if byte < 0x80 {
                return Ok(value);
            }
        }
        Err(self.invalid("a number is too large"))
    }

    /// A varint that must not exceed `most`.
    #[inline]
    pub fn count(&mut self, most: usize) -> Result<usize> {
        let value = self.varint()?;
        self.require(value <= most as u64, "a size is out of range")?;
        Ok(value as usize)
    }

    /// A length and that many bytes.
    #[inline]
    pub fn bytes(&mut self) -> Result<&'a [u8]> {
        let length = self.count(usize::MAX)?;
        self.take(length)
    }

    pub fn str(&mut self) -> Result<&'a str> {
        std::str::from_utf8(self.bytes()?).map_err(|_| self.invalid("text is not UTF-8"))
    }

    /// A count of at most `most`, and that many items.
    pub fn list<T>(
        &mut self,
        most: usize,
        mut item: impl FnMut(&mut Self) -> Result<T>,
    ) -> Result<Vec<T>> {
        (0..self.count(most)?).map(|_| item(self)).collect()
    }

    /// A flag, and an item if it is set.
    pub fn option<T>(&mut self, item: impl FnOnce(&mut Self) -> Result<T>) -> Result<Option<T>> {
        if self.bool()? { item(self).map(Some) } else { Ok(None) }
    }

    /// `count` numbers of `bits` bits each (1 to 64), packed and padded to a whole byte.
    pub fn packed(&mut self, count: usize, bits: u32) -> Result<Unpacked<'a>> {
        let bytes = self.take(packed_bytes(count, bits))?;
        Ok(Unpacked { bytes, bits, next: 0, count })
    }
}

/// The size of `count` packed numbers of `bits` bits.
pub fn packed_bytes(count: usize, bits: u32) -> usize {
    count.saturating_mul(bits as usize).div_ceil(8)
}

/// The number at `position` in packed bytes.
#[inline]
pub fn unpack(bytes: &[u8], bits: u32, position: usize) -> u64 {
    let bit = position * bits as usize;
    let tail = &bytes[bit / 8..];
    let window = match tail.first_chunk() {
        Some(whole) => *whole,
        None => {
            let mut padded = [0; 16];
            padded[..tail.len()].copy_from_slice(tail);
            padded
        }
    };
    (u128::from_le_bytes(window) >> (bit % 8)) as u64 & (u64::MAX >> (64 - bits))
}

/// The numbers that [`Reader::packed`] found.
pub struct Unpacked<'a> {
    bytes: &'a [u8],
    bits: u32,
    next: usize,
    count: usize,
}

impl Iterator for Unpacked<'_> {
    type Item = u64;

    #[inline]
    fn next(&mut self) -> Option<u64> {
        (self.next < self.count).then(|| {
            self.next += 1;
            unpack(self.bytes, self.bits, self.next - 1)
        })
    }

    fn size_hint(&self) -> (usize, Option<usize>) {
        (self.count - self.next, Some(self.count - self.next))
    }
}

impl Writer {
    pub fn new() -> Self {
        Self::default()
    }

    pub fn finish(self) -> Vec<u8> {
        self.0
    }

    /// Ends the bytes with their CRC-32.
    pub fn finish_with_checksum(mut self) -> Vec<u8> {
        self.u32(crc32fast::hash(&self.0));
        self.0
    }

    /// Bytes with no length before them.
    #[inline]
    pub fn raw(&mut self, bytes: &[u8]) -> &mut Self {
        self.0.extend_from_slice(bytes);
        self
    }

    #[inline]
    pub fn u8(&mut self, value: u8) -> &mut Self {
        self.0.push(value);
        self
    }

    pub fn bool(&mut self, value: bool) -> &mut Self {
        self.u8(value.into())
    }

    pub fn u16(&mut self, value: u16) -> &mut Self {
        self.raw(&value.to_le_bytes())
    }

    #[inline]
    pub fn u32(&mut self, value: u32) -> &mut Self {
        self.raw(&value.to_le_bytes())
    }

    #[inline]
    pub fn u64(&mut self, value: u64) -> &mut Self {
        self.raw(&value.to_le_bytes())
    }

    #[inline]
    pub fn varint(&mut self, mut value: u64) -> &mut Self {
        while value >= 0x80 {
            self.u8(value as u8 | 0x80);
            value >>= 7;
        }
        self.u8(value as u8)
    }

    #[inline]
    pub fn count(&mut self, value: usize) -> &mut Self {
        self.varint(value as u64)
    }

    #[inline]
    pub fn bytes(&mut self, bytes: &[u8]) -> &mut Self {
        self.count(bytes.len()).raw(bytes)
    }

    pub fn str(&mut self, text: &str) -> &mut Self {
        self.bytes(text.as_bytes())
    }

    pub fn list<T>(&mut self, items: &[T], mut item: impl FnMut(&mut Self, &T)) -> &mut Self {
        self.count(items.len());
        items.iter().for_each(|each| item(self, each));
        self
    }

    pub fn option<T>(&mut self, value: Option<T>, item: impl FnOnce(&mut Self, T)) -> &mut Self {
        self.bool(value.is_some());
        if let Some(value) = value {
            item(self, value);
        }
        self
    }

    /// Numbers below 2^`bits`, with no count before them.
    pub fn packed(&mut self, values: impl IntoIterator<Item = u64>, bits: u32) -> &mut Self {
        let values = values.into_iter();
        self.0.reserve(packed_bytes(values.size_hint().0, bits));
        let (mut window, mut filled) = (0u128, 0);
        for value in values {
            window |= u128::from(value) << filled;
            filled += bits;
            if filled >= 64 {
                self.u64(window as u64);
                window >>= 64;
                filled -= 64;
            }
        }
        self.raw(&window.to_le_bytes()[..filled.div_ceil(8) as usize])
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::error::ErrorKind;

    #[test]
    fn packed_numbers_of_every_width_come_back() {
        for bits in 1..=64 {
            let values: Vec<u64> =
                (1..38u64).map(|i| i.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> (64 - bits)).collect();
            let mut writer = Writer::new();
            writer.packed(values.iter().copied(), bits);
            let mut reader = Reader::message(&writer.0);
            assert_eq!(reader.packed(values.len(), bits).unwrap().collect::<Vec<_>>(), values);
            reader.finish().unwrap();
        }
    }

    #[test]
    fn a_length_beyond_the_input_is_refused() {
        let mut writer = Writer::new();
        writer.varint(u64::MAX).u8(0);
        assert_eq!(Reader::message(&writer.0).bytes().unwrap_err().kind(), ErrorKind::Malformed);
        assert_eq!(Reader::stored(&writer.0).bytes().unwrap_err().kind(), ErrorKind::Damaged);
    }

    #[test]
    fn a_varint_past_64_bits_is_refused() {
        let mut bytes = [0xff; 10];
        bytes[9] = 1;
        assert_eq!(Reader::message(&bytes).varint().unwrap(), u64::MAX);
        bytes[9] = 2;
        assert!(Reader::message(&bytes).varint().is_err());
    }
}
