//! Any bytes, read as a list of edits to other bytes.

use crate::codec::Writer;

/// An edit is an operation, an argument and a place.
pub(super) const BYTES: usize = 4;

pub(super) fn apply(script: &[u8], bytes: &mut Vec<u8>) {
    for [operation, argument, low, high] in script.as_chunks::<BYTES>().0.iter().copied() {
        // Headers and trailers matter most, so half of all places are near one end.
        let (near, length) = (usize::from(low % 32).min(bytes.len()), bytes.len());
        let at = match operation >> 6 {
            0 => near,
            1 => length - near,
            _ => (usize::from(u16::from_le_bytes([low, high])) * length) >> 16,
        };
        let (one, some) = (at..length.min(at + 1), at..length.min(at + usize::from(argument)));
        match operation % 8 {
            0 => bytes[one].iter_mut().for_each(|byte| *byte ^= 1 << (argument % 8)),
            1 => bytes[one].fill(argument),
            2 => bytes[some].fill(if high < 0x80 { 0 } else { 0xff }),
            3 => {
                let mut number = Writer::new();
                number.varint((1 << (argument % 64)) - u64::from(argument >> 7));
                bytes.splice(one, number.0);
            }
            4 => bytes.insert(at, argument),
            5 => _ = bytes.drain(some),
            6 => _ = bytes.splice(at..at, bytes[some].to_vec()),
            _ => bytes.truncate(at),
        }
    }
}
