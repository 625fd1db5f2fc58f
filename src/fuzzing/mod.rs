//! What `make fuzz` runs; `docs/testing.md` describes it.
//!
//! A [`Decoder`] reads its input directly, in microseconds. A [`Scenario`] takes its input as
//! edits to a real query or index, so it reaches what lies behind the decoders, at the price of
//! the cryptography. Both mend checksums first, or hardly any input would get past them.

mod edit;
mod parts;
mod reports;
mod sample;
mod scenarios;
pub(crate) mod sent;
pub mod targets;

use std::sync::LazyLock;

pub(crate) use sample::{HOST, SampleIndex, wanted};
pub use scenarios::{Scenario, scenarios};

use crate::codec::Writer;
use crate::error::{ErrorKind, Result};
use crate::key::{Decimal, KeyColumn, KeySchema, KeyType, Rule};
use crate::store::{BuildId, Layout, StoredIndex, SumType, ValueColumn, fuzzing as stored};

/// One format, and how to read it.
#[derive(Clone, Copy)]
pub struct Decoder {
    pub name: &'static str,
    /// The one kind of error that it may give.
    pub refusal: ErrorKind,
    pub decode: fn(&[u8]) -> Result<()>,
    /// Inputs that it accepts.
    pub samples: fn() -> Vec<Vec<u8>>,
}

pub const DECODERS: &[Decoder] = &[
    sent::REQUEST,
    sent::DESCRIPTION,
    sent::ENVELOPE,
    sent::NUMBERS,
    sent::CACHED_FILTER,
    sent::CACHED_CHANGES,
    sent::CACHED_BLOOM,
    stored::PAYLOAD,
    stored::SHARD,
    stored::SKETCH,
    stored::METAPAGE,
    stored::LOG,
    stored::MANIFEST,
    stored::ENTRIES,
    stored::BINS,
    stored::BLOOM,
    KEY_TEXT,
];

/// Panics unless the input is accepted, or refused with the right kind of error.
pub fn check(decode: fn(&[u8]) -> Result<()>, refusal: ErrorKind, input: &[u8]) {
    if let Err(error) = decode(input) {
        assert_eq!(error.kind(), refusal, "{error}");
    }
}

/// An integer key, with a number and a `bytea` included.
pub(crate) fn layout() -> Layout {
    let number = ValueColumn { sum: Some(SumType { scale: 0, digits: 10 }), binary: false };
    Layout::new(schema(KeyType::Integer), vec![number, ValueColumn { sum: None, binary: true }])
}

/// An index of [`layout`] whose build id is the same in every run.
pub(crate) static INDEX: LazyLock<StoredIndex> = LazyLock::new(|| generate(layout()));

fn generate(layout: Layout) -> StoredIndex {
    let mut index = StoredIndex::generate(layout);
    index.build = BuildId([7; 16]);
    index
}

fn schema(key_type: KeyType) -> KeySchema {
    KeySchema::new(vec![KeyColumn { key_type, rule: Rule::None }], None).expect("a valid schema")
}

/// The bytes and their CRC-32.
pub(crate) fn sealed(bytes: &[u8]) -> Vec<u8> {
    Writer(bytes.to_vec()).finish_with_checksum()
}

/// Undoes [`sealed`].
pub(crate) fn unsealed(bytes: &[u8]) -> Vec<u8> {
    bytes[..bytes.len() - 4].into()
}

/// A byte that picks the type, and a key as a client would type it.
const KEY_TEXT: Decoder = Decoder {
    name: "key-text",
    refusal: ErrorKind::InvalidKey,
    decode: |input| {
        use KeyType::{Bytea, Date, Integer, Numeric, Uuid};
        static SCHEMAS: LazyLock<[KeySchema; 5]> =
            LazyLock::new(|| [Integer, Numeric, Uuid, Date, Bytea].map(schema));
        let Some((pick, Ok(text))) = input.split_first().map(|(a, b)| (a, str::from_utf8(b)))
        else {
            return Ok(());
        };
        if let Ok(number) = text.parse::<Decimal>() {
            assert_eq!(Decimal::parse_rounded(text, number.scale), Some(number));
        }
        SCHEMAS[usize::from(*pick) % SCHEMAS.len()].digest_text(&[Some(text)]).map(drop)
    },
    samples: || {
        let uuid = "\x02{a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11}";
        ["\x00-12", "\x011.50e-3", "\x01Infinity", uuid, "\x032024-02-29", "\x04\\x00ff"]
            .map(Vec::from)
            .into()
    },
};

#[cfg(test)]
mod tests {
    use super::*;
    use crate::crypto::random::Generator;

    #[test]
    fn every_decoder_takes_its_samples_and_survives_edits_to_them() {
        let mut generator = Generator::from_seed([1; 32]);
        for &Decoder { name, refusal, decode, samples } in DECODERS {
            let mut refused = 0;
            for sample in samples() {
                decode(&sample).unwrap_or_else(|error| panic!("{name}: {error}"));
                for _ in 0..5000 {
                    let mut input = sample.clone();
                    let script = generator.array::<{ 2 * edit::BYTES }>();
                    edit::apply(&script[..edit::BYTES << (generator.u64() & 1)], &mut input);
                    check(decode, refusal, &input);
                    refused += usize::from(decode(&input).is_err());
                }
            }
            assert!(refused > 0, "{name} refuses nothing");
        }
    }

    #[test]
    fn every_quick_scenario_survives_some_samples() {
        for mut scenario in scenarios().into_iter().filter(|scenario| !scenario.is_slow) {
            scenario.samples().iter().take(3).for_each(|sample| (scenario.run)(sample));
        }
    }
}
