//! Whole queries and indexes, with something in them edited.
//!
//! The list follows [`Protocol::ALL`] and the blocks that a build writes, so a new protocol or
//! kind of block is covered as it is.

use std::cell::LazyCell;
use std::collections::HashMap;

use super::reports::Shape;
use super::sample::{HOST, Query, SampleIndex, wanted};
use super::sent::{HEADER_BYTES, stores_for};
use super::{edit, layout, parts, sealed};
use crate::crypto::group::{Curve, Scalar};
use crate::crypto::hash::hash;
use crate::crypto::random::Generator;
use crate::error::{ErrorKind, Result};
use crate::grant::Description;
use crate::protocol::Protocol;
use crate::query::QueryKind;
use crate::run::{choices, choose};
use crate::store::fuzzing::edit_block;
use crate::store::{self, BinEncoding, Layout, Store};

/// Three bytes that pick what is edited, and one edit.
const SAMPLE_BYTES: usize = 3 + edit::BYTES;

pub struct Scenario {
    pub name: String,
    /// Whether one run takes seconds.
    pub is_slow: bool,
    pub run: Run,
}

/// Panics if it finds a fault.
pub(super) type Run = Box<dyn FnMut(&[u8])>;

impl Scenario {
    /// Some inputs to start from, the same every time.
    pub fn samples(&self) -> Vec<Vec<u8>> {
        let mut generator = Generator::from_seed(hash("psi/v1/fuzzing", &[self.name.as_bytes()]));
        let count = if self.is_slow { 2 } else { 12 };
        (0..count).map(|_| generator.array::<SAMPLE_BYTES>().into()).collect()
    }
}

pub fn scenarios() -> Vec<Scenario> {
    let mut all = vec![
        Scenario { name: "plan".into(), is_slow: false, run: plan() },
        Scenario { name: "points".into(), is_slow: false, run: Box::new(points) },
        Scenario { name: "passes".into(), is_slow: false, run: parts::passes() },
        Scenario { name: "part-shares".into(), is_slow: false, run: parts::shares() },
    ];
    for protocol in Protocol::ALL {
        let is_slow = protocol == Protocol::Pepsi;
        for (what, run) in [("messages", messages(protocol)), ("blocks", blocks(protocol))] {
            all.push(Scenario { name: format!("{what}-{protocol}"), is_slow, run });
        }
    }
    all
}

fn layouts(protocol: Protocol) -> Vec<Layout> {
    let plain = Layout { stores: stores_for(protocol), ..layout() };
    let encodings =
        BinEncoding::ALL.into_iter().skip(1).filter(|_| plain.stores.contains(Store::Bins));
    let encoded = encodings.map(|bin_encoding| Layout { bin_encoding, ..plain.clone() });
    let other = Layout { curve: Curve::Ristretto255, false_match_bits: 60, ..plain.clone() };
    [plain.clone(), other].into_iter().chain(encoded).collect()
}

/// Each layout's table, with each kind of query that the protocol answers on it. Then reports
/// under each kind of grant, and some of all those in the steps of a query in parts.
fn cases(protocol: Protocol) -> Vec<(SampleIndex, Query)> {
    let mut cases = Vec::new();
    let mut tables: Vec<_> = layouts(protocol).into_iter().map(SampleIndex::new).collect();
    tables.extend(protocol.spec().asks.grouped.map(|_| tables[0].clone().under_epsilon()));
    for mut table in tables {
        let description = table.description().expect("a sound index");
        let is_answered = |kind: &QueryKind| {
            choose(&description, &wanted(*kind), 0, Some(protocol), None).is_ok()
        };
        cases.extend(
            QueryKind::ALL
                .into_iter()
                .filter(is_answered)
                .map(|kind| (table.clone(), Query::Plain(kind))),
        );
    }
    if protocol.spec().asks.grouped.is_some() {
        let joined = SampleIndex::dated();
        let [exact, gated] = [0, 2].map(|least| joined.clone().under_min_count(least));
        for table in [exact, gated, joined.clone().under_epsilon(), joined] {
            cases.extend(Shape::ALL.map(|shape| (table.clone(), Query::Report(shape))));
        }
        let (plain, dated) =
            (SampleIndex::new(layout()).in_steps(), SampleIndex::dated().in_steps());
        let kinds = [QueryKind::Intersect, QueryKind::Join];
        cases.extend(kinds.map(|kind| (plain.clone(), Query::Plain(kind))));
        cases.push((plain.under_epsilon(), Query::Plain(QueryKind::Sum)));
        let reporting = [dated.clone().under_min_count(2), dated.under_epsilon()];
        cases.extend(reporting.map(|table| (table, Query::Report(Shape::ALL[1]))));
    }
    cases
}

pub(super) fn pick<T>(items: &[T], byte: u8) -> &T {
    &items[usize::from(byte) % items.len()]
}

/// Edits the body of one message or reply. The other side may be deceived, but must not panic,
/// hang, or take the fault for its own.
fn messages(protocol: Protocol) -> Run {
    let (cases, mut lengths) = (LazyCell::new(move || cases(protocol)), HashMap::new());
    Box::new(move |input| {
        let Some(([case, low, high], script)) = input.split_first_chunk() else { return };
        let case = usize::from(*case) % cases.len();
        let (mut table, query) = cases[case].clone();
        let length = *lengths.entry(case).or_insert_with(|| {
            let mut length = 0;
            assert!(table.ask(protocol, query, None, &mut |_| length += 1).unwrap());
            length
        });
        let (victim, mut seen) = (usize::from(u16::from_be_bytes([*low, *high])) % length, 0);
        let mut tap = |message: &mut Vec<u8>| {
            if seen == victim {
                let mut body = message[HEADER_BYTES..message.len() - 4].to_vec();
                edit::apply(script, &mut body);
                *message = sealed(&[&message[..HEADER_BYTES], &body].concat());
            }
            seen += 1;
        };
        use ErrorKind::{Changed, Denied, Limit, Malformed, OutOfRange, Withheld};
        // An edited pass or seal is refused by the step that it is shown to.
        let of_passes: &[_] = if table.is_in_steps { &[Changed, Denied] } else { &[] };
        // To a client that adds up the rows, an edited value is one of the owner's, such as NaN.
        let reads_rows = table.may_join() && matches!(query, Query::Report(_));
        let of_rows: &[_] = if reads_rows { &[OutOfRange] } else { &[] };
        let kinds = [&[Malformed, Limit, Withheld], of_passes, of_rows].concat();
        allow(table.ask(protocol, query, None, &mut tap), &kinds);
    })
}

/// Edits one block or one row of the log. Unless a check then finds a fault, the answer must be
/// right, before and after a merge.
fn blocks(protocol: Protocol) -> Run {
    let cases = LazyCell::new(move || cases(protocol));
    Box::new(move |input| {
        let Some(([case, part, place], script)) = input.split_first_chunk() else { return };
        let (mut table, query) = pick(&cases, *case).clone();
        let addresses: Vec<_> = table.store.blocks.keys().copied().collect();
        let parts: Vec<_> = addresses.chunk_by(|a, b| a.0 == b.0).map(Some).chain([None]).collect();
        match pick(&parts, *part) {
            Some(part) => edit_block(&table.index, &mut table.store, *pick(part, *place), |body| {
                edit::apply(script, body)
            }),
            None => edit::apply(script, &mut table.store.log[usize::from(place % 2)]),
        }
        let is_sound = table.faults().expect("a fault is no error").is_empty();
        let mut merged = table.clone();
        let merge = store::merge(&merged.index, &mut merged.store, store::Depth::Whole, &HOST);
        merged.store.log.clear();
        let asked = if place & 0x80 == 0 || merge.is_err() { &mut table } else { &mut merged };
        let answer = asked.ask(protocol, query, None, &mut |_| {});
        if is_sound {
            assert!(answer.unwrap() && merge.is_ok(), "a fault went unnoticed");
            assert_eq!(merged.faults().unwrap(), []);
        } else {
            use ErrorKind::{Damaged, Limit, Malformed, OutOfRange};
            allow(merge, &[Damaged]);
            allow(answer, &[Damaged, Limit, Malformed, OutOfRange]);
        }
    })
}

/// Edits a description, and plans a query by the sizes that it claims.
fn plan() -> Run {
    let sound = LazyCell::new(|| {
        let under_epsilon = SampleIndex::dated().under_epsilon();
        [SampleIndex::new(layout()), SampleIndex::dated().under_min_count(2), under_epsilon]
            .map(|mut table| super::unsealed(&table.description().expect("a sound index").encode()))
    });
    Box::new(move |input| {
        let Some(([kind, keys, table], script)) = input.split_first_chunk() else { return };
        let mut bytes = pick(&*sound, *table).clone();
        edit::apply(script, &mut bytes);
        if let Ok(description) = Description::decode(&sealed(&bytes)) {
            let report = pick(&Shape::ALL, *kind).report().wanted(&description, None);
            for wanted in report.into_iter().chain([wanted(*pick(&QueryKind::ALL, *kind))]) {
                let _ = choices(&description, &wanted, (1 << (keys % 30)) - 1, None);
            }
        }
    })
}

/// Our vector kernel must take exactly the points that the curve's library takes.
fn points(input: &[u8]) {
    use crrl::gls254::Point;
    let mut point = Point::BASE.encode();
    point.iter_mut().rev().zip(input).for_each(|(byte, edit)| *byte = *edit);
    let mut one = [0; 32];
    one[0] = 1;
    let product = Curve::Gls254.multiply_all(&[(&point, &Scalar::new(one))]);
    let is_valid = Point::decode(&point).is_some_and(|point| point.isneutral() == 0);
    assert_eq!(product.ok(), is_valid.then(|| vec![point]));
}

#[track_caller]
pub(super) fn allow<T>(result: Result<T>, kinds: &[ErrorKind]) {
    if let Err(error) = result {
        assert!(kinds.contains(&error.kind()), "{:?}: {error}", error.kind());
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use super::*;

    #[test]
    fn every_slow_scenario_survives_its_samples() {
        let slow: Vec<_> = scenarios().into_iter().filter(|scenario| scenario.is_slow).collect();
        assert!(!slow.is_empty());
        for mut scenario in slow {
            scenario.samples().iter().for_each(|sample| (scenario.run)(sample));
        }
    }

    /// The few samples that the tests run may all miss the reports, and those under epsilon.
    #[test]
    fn every_case_of_vole_is_answered_right_without_an_edit() {
        for (case, (mut table, query)) in cases(Protocol::Vole).into_iter().enumerate() {
            assert!(table.ask(Protocol::Vole, query, None, &mut |_| {}).unwrap(), "case {case}");
        }
    }

    #[test]
    fn samples_and_reports_survive_edits_all_along_their_messages() {
        let is_chosen = |query| matches!(query, Query::Report(_) | Query::Plain(QueryKind::Sample));
        let mut generator = Generator::from_seed([5; 32]);
        for (protocol, most, edits) in [(Protocol::Shares, 1, 6), (Protocol::Vole, 9, 4)] {
            let (mut run, cases) = (messages(protocol), cases(protocol));
            let chosen = Vec::from_iter((0..cases.len()).filter(|case| is_chosen(cases[*case].1)));
            for case in &chosen[..most] {
                for _ in 0..edits {
                    run(&[&[*case as u8], &generator.array::<{ SAMPLE_BYTES - 1 }>()[..]].concat());
                }
            }
        }
    }

    #[test]
    fn queries_in_steps_survive_edits_all_along_their_messages() {
        let (mut run, mut generator) = (messages(Protocol::Vole), Generator::from_seed([6; 32]));
        for (case, _) in (0..).zip(cases(Protocol::Vole)).filter(|(_, case)| case.0.is_in_steps) {
            // The second message is the reply that has the pass.
            run(&[&[case, 0, 1], &generator.array::<{ edit::BYTES }>()[..]].concat());
            for _ in 0..3 {
                run(&[&[case], &generator.array::<{ SAMPLE_BYTES - 1 }>()[..]].concat());
            }
        }
    }

    /// Where the rows lie in the last reply is random, so the edit hits a date one time in several.
    #[test]
    fn a_report_from_joined_rows_survives_a_garbled_date() {
        let (mut run, cases) = (messages(Protocol::Vole), cases(Protocol::Vole));
        let has_window = |query| query == Query::Report(Shape::ALL[2]);
        let case = cases.iter().position(|(table, query)| table.may_join() && has_window(*query));
        let (last_reply, clear_a_byte) = (9, [0xc1, 0, 0x83, 0xe4]);
        for _ in 0..60 {
            run(&[[case.unwrap() as u8, 0, last_reply].as_slice(), &clear_a_byte].concat());
        }
    }

    /// Nearly all its messages are encrypted code bits, so a few samples would miss the others.
    #[test]
    fn pepsi_survives_an_edit_to_each_kind_of_message() {
        let (protocol, mut lengths) = (Protocol::Pepsi, Vec::new());
        let mut cases = cases(protocol).into_iter().enumerate();
        let (case, (mut table, query)) =
            cases.find(|(_, case)| case.1 == Query::Plain(QueryKind::Sum)).unwrap();
        table.ask(protocol, query, None, &mut |message| lengths.push(message.len())).unwrap();
        let (mut run, mut seen) = (messages(protocol), HashSet::from([HEADER_BYTES + 4]));
        for (place, _) in lengths.iter().enumerate().filter(|(_, length)| seen.insert(**length)) {
            let flip_a_bit_in_the_middle = [0x80, 0, 0, 0x80];
            run(&[[case as u8, 0, place as u8].as_slice(), &flip_a_bit_in_the_middle].concat());
        }
        assert!(seen.len() > 5, "{lengths:?}");
    }
}
