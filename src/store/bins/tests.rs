//! Builds and patches on made-up items, crowded into few bins and few first slices.

use std::collections::BTreeSet;

use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};

use super::edit::Action;
use super::*;
use crate::crypto::bgv::MODULUS;
use crate::crypto::random::Generator;
use crate::crypto::tag::Tag;
use crate::host::ProcessHost;
use crate::key::{Digest, KeyColumn, KeySchema, KeyType, Rule};
use crate::store::entry::{Entry, Values};
use crate::store::payload::{self, Width};
use crate::store::sorter::Sorter;
use crate::store::{BinEncoding, Layout, MemoryBlocks, SumType, Summary, ValueColumn};

/// The item for a number: in three of six bins, with one of eight first slices. Sub-items
/// have few other slices too, so that many are equal.
fn item(number: u8, shape: &BinsShape) -> Item {
    let mut generator = Generator::from_seed([number; 32]);
    let bins = crate::crypto::tag::three_bins(&generator.array::<24>(), 6);
    let bins = bins.map(|bin| usize::from(number) % shape.layers * SLOTS + bin * 1500);
    let bound = if shape.encoding.holds_values() { MODULUS.into() } else { 2 };
    let mut values: Vec<_> =
        (0..shape.polynomials()).map(|_| generator.below(bound) as u32).collect();
    values[0] = if number < 200 { generator.below(8) as u32 } else { number.into() };
    Item { bins, values }
}

fn sorted(numbers: &[u8], shape: &BinsShape, host: &ProcessHost) -> Sorted {
    let (mut sorter, mut records) = (Sorter::default(), Records::default());
    numbers.iter().for_each(|number| route(&item(*number, shape), &mut records));
    records.iter().for_each(|(key, record)| sorter.push(key, record, host).unwrap());
    sorter.finish(host).unwrap()
}

fn patch_of(shape: &BinsShape, items: &[(Action, Item)], host: &ProcessHost) -> Patch {
    let passes = [Vec::from_iter(0..shape.polynomials())];
    let (mut patch, mut ranges) = (Patch::empty(&passes), vec![Vec::new(); shape.ranges()]);
    for (action, item) in items {
        patch::file(&mut ranges, shape, &passes, &[*action], item);
    }
    patch.append(&ranges, host).unwrap();
    patch
}

proptest! {
    #![proptest_config(Config { cases: 24, rng_seed: RngSeed::Fixed(2), failure_persistence: None, ..Config::default() })]

    #[test]
    fn colliding_slices_and_full_bundles_are_built_and_patched(
        sets in prop::collection::vec(prop::collection::btree_set(0..90u8, 0..60), 4),
        bin_encoding in prop::sample::select(&BinEncoding::ALL),
    ) {
        let key = KeySchema::new(vec![KeyColumn { key_type: KeyType::Text, rule: Rule::None }], None);
        let index = StoredIndex::generate(Layout { bin_encoding, ..Layout::new(key.unwrap(), Vec::new()) });
        let (host, mut store) = (ProcessHost::new(2), MemoryBlocks::default());
        let mut shape = BinsShape::choose(&index.layout, &Summary::new(&index.layout));
        (shape.degree, shape.range_bins) = (4, 2048);
        let listed = |set: usize| sets[set].iter().copied().collect::<Vec<_>>();
        let mut first = sorted(&listed(0), &shape, &host);
        write_all(&index, &mut store, &mut shape, &mut first, &host).unwrap();
        for set in 0..sets.len() {
            let (old, new) = (&sets[set.saturating_sub(1)], &sets[set]);
            let action = |number| if new.contains(number) { Action::Insert } else { Action::Delete };
            let changed = old.symmetric_difference(new).map(|number| (action(number), item(*number, &shape)));
            let replaced = old.intersection(new).step_by(3).filter(|_| bin_encoding.holds_values());
            let replaced = replaced.map(|number| (Action::Replace, item(*number, &shape)));
            let mut patch = patch_of(&shape, &changed.chain(replaced).collect::<Vec<_>>(), &host);
            write_patch(&index, &mut store, &mut shape, &mut patch, &host).unwrap();
            prop_assert!(check_all(&index, &mut store, &shape, &mut sorted(&listed(set), &shape, &host), &host).is_ok());
            for extra in [200].iter().chain(new.first()) {
                let one_more = [listed(set), vec![*extra]].concat();
                prop_assert!(check_all(&index, &mut store, &shape, &mut sorted(&one_more, &shape, &host), &host).is_err());
            }
        }
        let mut stranger = patch_of(&shape, &[(Action::Delete, item(201, &shape))], &host);
        prop_assert!(write_patch(&index, &mut store, &mut shape, &mut stranger, &host).is_err());
    }
}

#[test]
fn every_encoding_has_slices_enough_for_false_match_bits() {
    let key = KeySchema::new(vec![KeyColumn { key_type: KeyType::Text, rule: Rule::None }], None);
    let mut layout = Layout::new(key.unwrap(), Vec::new());
    for encoding in BinEncoding::ALL {
        for (keys, bits) in
            (0..=31).flat_map(|log| [8, 13, 40, 47, 60].map(|bits| (1 << log, bits)))
        {
            (layout.bin_encoding, layout.false_match_bits) = (encoding, bits);
            let mut summary = Summary { keys, ..Summary::new(&layout) };
            let shape = BinsShape::choose(&layout, &summary);
            // The most keys that it is kept for, each with a chance to pass for the stranger.
            summary.keys += keys / 8;
            assert!(shape.fits(&layout, &summary));
            let grown = Summary { keys: (keys + 1024) * 5 / 4, ..summary.clone() };
            if shape.fits(&layout, &grown) {
                summary = grown;
            }
            let mut crowded = shape.clone();
            crowded.bundles *= 2;
            let is_served = keys <= 1 << 28;
            assert!(!(is_served && crowded.has_spare_roots(&layout)), "{keys} keys at {bits} bits");
            let (modulus, load) = (f64::from(MODULUS), 3.0 * summary.keys as f64 / SLOTS as f64);
            let in_layer = -(load * (-modulus.powi(-(shape.slices as i32))).ln_1p()).exp_m1();
            let reached = -in_layer.log2() * shape.layers as f64;
            assert!(
                reached >= f64::from(bits),
                "{encoding}, {keys} keys: {reached} of {bits} bits"
            );
            let mut writer = crate::codec::Writer::new();
            shape.encode(&mut writer);
            let decoded = BinsShape::decode(&mut crate::codec::Reader::stored(&writer.0), &layout);
            assert_eq!(decoded.unwrap(), shape);
        }
    }
}

#[test]
fn an_item_shows_neither_its_total_nor_its_rows_without_its_tag() {
    let key = KeySchema::new(vec![KeyColumn { key_type: KeyType::Text, rule: Rule::None }], None);
    let column = ValueColumn { sum: Some(SumType { scale: 0, digits: 19 }), binary: false };
    let index = StoredIndex::generate(Layout::new(key.unwrap(), vec![column]));
    let mut shape = BinsShape::choose(&index.layout, &Summary::new(&index.layout));
    shape.columns[0].width = Some(Width(4));
    let mut values = Values::new(&index.layout);
    for text in [b"\x03a", b"\x03b"] {
        values.rows += 1;
        values.keep(text, 1);
    }
    let entries = (0..64).map(|tag| Entry {
        digest: Digest([0; 32]),
        tag: Tag([tag; 32]),
        values: values.clone(),
    });
    let items: Vec<_> = entries
        .clone()
        .map(|entry| Item::all_of(&index, &shape, &entry).next().unwrap().values)
        .collect();
    for position in 0..shape.polynomials() - 1 {
        let different: BTreeSet<u32> = items.iter().map(|item| item[position]).collect();
        assert!(different.len() > 55, "polynomial {position} is not keyed by the tag");
    }
    // The order of a key's rows is not that of their values, nor one that its tag gives away.
    let contents = |index: &StoredIndex| {
        entries
            .clone()
            .map(|entry| payload::content(index, &entry, 0, Width(4)))
            .collect::<Vec<_>>()
    };
    assert_eq!(contents(&index).iter().collect::<BTreeSet<_>>().len(), 2);
    assert!(contents(&index) != contents(&StoredIndex::generate(index.layout.clone())));
}
