//! Fuzzing's decoder for the client's copy of the Bloom filter.

use std::io::Cursor;

use super::local::{header, is_whole};
use crate::error::{Error, ErrorKind};
use crate::fuzzing::{Decoder, HOST, sealed};
use crate::store::bloom::BloomShape;

fn shape(keys: u8) -> BloomShape {
    BloomShape::new([5; 24], (keys % 4).into(), 2)
}

/// The number of keys that the server claims, and the copy.
pub(crate) const CACHED_BLOOM: Decoder = Decoder {
    name: "cached-bloom",
    refusal: ErrorKind::Damaged,
    decode: |input| {
        let (keys, copy) = input.split_first().unwrap_or((&0, &[]));
        if !is_whole(&mut Cursor::new(sealed(copy)), shape(*keys), &HOST)? {
            return Err(Error::damaged("ignored"));
        }
        assert!(copy.len() > shape(*keys).bytes(), "a pair is missing");
        Ok(())
    },
    samples: || vec![[vec![0], header(shape(0)), vec![9; shape(0).bytes()]].concat()],
};
