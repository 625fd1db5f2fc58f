//! Fuzzing's decoders for what is sent.

use std::sync::LazyLock;

use super::reports::Shape;
use super::{Decoder, INDEX, SampleIndex, layout, sealed, unsealed, wanted};
use crate::codec::{Reader, Writer};
use crate::crypto::mpc::{Ring as _, Slot, Wide};
use crate::crypto::ring::Ring;
use crate::error::{Error, ErrorKind};
use crate::grant::{Description, Request, Rights, Step};
use crate::protocol::Protocol;
pub(crate) use crate::protocol::filter::fuzzing::{CACHED_CHANGES, CACHED_FILTER};
pub(crate) use crate::protocol::papers::bloom::fuzzing::CACHED_BLOOM;
use crate::query::{Column, DimensionKind, IndexInfo, Part, QueryKind, Sizes, Task};
use crate::store::filter::FilterShape;
use crate::store::{Layout, Shapes, Stores};
use crate::wire::Sequence;

/// A message's version, query id and number.
pub(crate) const HEADER_BYTES: usize = 13;

/// Of an index that has only a filter.
pub(crate) static DESCRIBED: LazyLock<Description> = LazyLock::new(|| {
    let shapes = Shapes { filter: Some(FilterShape::for_keys(0, 40)), ..Shapes::default() };
    describe(&INDEX.layout, Sizes { keys: 0, build: INDEX.build, shapes })
});

/// Of a dated index, with `min_count` and with `epsilon`.
static FOR_REPORTS: LazyLock<[Description; 2]> = LazyLock::new(|| {
    [SampleIndex::dated().under_min_count(2), SampleIndex::dated().under_epsilon()]
        .map(|mut table| table.description().expect("a sound index"))
});

pub(crate) fn describe(layout: &Layout, sizes: Sizes) -> Description {
    let column = |name: &str, kind| Column { kind, ..Column::new(name.into(), "any".into()) };
    let second = match layout.values[1].binary {
        true => column("bytes", None),
        false => column("day", Some(DimensionKind::Date)),
    };
    let rights = Rights::all(vec!["number".into(), second.name.clone()]);
    let index = IndexInfo {
        name: "test".into(),
        identity: [0; 16],
        layout: layout.clone(),
        key_columns: vec![column("key", None)],
        value_columns: vec![column("number", Some(DimensionKind::Number)), second],
        sizes,
    };
    Description { index, rights, budget: Default::default() }
}

/// The one store that a protocol reads, or none.
pub(crate) fn stores_for(protocol: Protocol) -> Stores {
    protocol.spec().reads.into_iter().fold(Stores::NONE, Stores::with)
}

/// A changed version or tag reads as that of another release, which is as good a refusal.
fn as_malformed(error: Error) -> Error {
    if error.kind() == ErrorKind::Unsupported { Error::malformed(error) } else { error }
}

pub(crate) const REQUEST: Decoder = Decoder {
    name: "request",
    refusal: ErrorKind::Malformed,
    decode: |input| {
        let request = Request::decode(input).map_err(as_malformed)?;
        // All but the fingerprint, which also covers the optional fields that were ignored.
        let again = Request::decode(&request.encode())?;
        assert_eq!((again.protocol, &again.task), (request.protocol, &request.task));
        assert_eq!(again.step, request.step);
        assert!(request.task.part.number < request.task.part.count);
        assert_eq!(again.encode(), request.encode());
        for description in FOR_REPORTS.iter().chain([&*DESCRIBED]) {
            if request.authorize(description).is_ok() {
                assert_eq!(request.task.named(&description.index)?.kind(), request.task.kind());
            }
        }
        Ok(())
    },
    samples: || {
        let task = |kind| DESCRIBED.task(&wanted(kind), 9).expect("known columns");
        let plain =
            QueryKind::ALL.map(|kind| Request::new(&DESCRIBED, task(kind), Protocol::Shares));
        let reports = FOR_REPORTS.iter().flat_map(|description| {
            Shape::ALL.map(|shape| {
                let wanted = shape.report().wanted(description, None).expect("a sound report");
                let task = description.task(&wanted, 9).expect("known columns");
                Request::new(description, Task { own_groups: 3, ..task }, Protocol::Vole)
            })
        });
        let task = Task { part: Part { number: 0, count: 2 }, ..task(QueryKind::Sum) };
        let (start, pass) = (Request::new(&DESCRIBED, task, Protocol::Vole), vec![1; 9]);
        let part = start.of_part(1, &pass);
        let total = start.at_step(Step::Total { pass, seals: vec![vec![2; 5]; 2] });
        let steps = [start.at_step(Step::Start), part, total];
        plain.into_iter().chain(reports).chain(steps).map(|request| request.encode()).collect()
    },
};

pub(crate) const DESCRIPTION: Decoder = Decoder {
    name: "description",
    refusal: ErrorKind::Malformed,
    decode: |input| {
        let description = Description::decode(&sealed(input)).map_err(as_malformed)?;
        let sent = description.encode();
        let received = Description::decode(&sent)?;
        assert_eq!(received.encode(), sent);
        // Encoding leaves out what is known of a column that is not granted.
        if !description.granted().contains(&false) {
            assert_eq!(received, description);
        }
        Ok(())
    },
    samples: || {
        let whole = SampleIndex::new(layout()).description().expect("a sound index");
        let mut labelled = DESCRIBED.clone();
        labelled.index.value_columns[1].kind = Some(DimensionKind::Enum(vec!["a label".into()]));
        labelled.rights.sample_size = Some(5);
        [&whole, &DESCRIBED, &labelled, &FOR_REPORTS[1]].map(|one| unsealed(&one.encode())).into()
    },
};

const START: Sequence = Sequence { id: [3; 8], next: 0 };

/// Around every message and reply.
pub(crate) const ENVELOPE: Decoder = Decoder {
    name: "envelope",
    refusal: ErrorKind::Malformed,
    decode: |input| {
        let _ = { START }.open(input);
        let message = sealed(input);
        assert_eq!({ START }.open(&message)?.rest(), &input[HEADER_BYTES..]);
        Ok(())
    },
    samples: || {
        let message = { START }.seal(|body| Ok(_ = body.str("body")));
        vec![unsealed(&message.expect("a short message"))]
    },
};

static RING: LazyLock<Ring> = LazyLock::new(|| Ring::new(4, 17, &[30, 38, 55], 1));

/// The polynomials of ciphertexts and keys, in a tiny ring, and then secret shares.
pub(crate) const NUMBERS: Decoder = Decoder {
    name: "numbers",
    refusal: ErrorKind::Malformed,
    decode: |input| {
        let mut reader = Reader::message(input);
        let (count, primes) = (reader.count(3)?, 1 + reader.count(2)?);
        let (polynomials, mut again) = (RING.read(&mut reader, count, primes)?, Writer::new());
        RING.write(&polynomials, primes, &mut again);
        assert_eq!(RING.read(&mut Reader::message(&again.0), count, primes)?, polynomials);
        assert_eq!(Slot.read(count, &mut reader)?.len(), count);
        assert_eq!(Wide { bytes: 1 + reader.count(31)? }.read(count, &mut reader)?.len(), count);
        reader.finish()
    },
    samples: || {
        let mut writer = Writer::new();
        RING.write(&[5; 12], 3, writer.count(1).count(2));
        Slot.write(&[6], &mut writer);
        Wide { bytes: 9 }.write(&[7u8.into()], writer.count(8));
        vec![writer.finish()]
    },
};
