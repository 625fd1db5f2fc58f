//! What an honest client gets under `epsilon`, and what the messages show either side.

use super::super::cost::charge;
use super::super::format::HintFormat;
use super::super::scatter::{Cell, Salt, Scatter};
use super::super::sizing::Binning;
use super::*;
use crate::crypto::defence::Defence;
use crate::crypto::ot::Cipher;
use crate::error::ErrorKind;
use crate::protocol::vole::slices::Slices;

fn keys(numbers: std::ops::Range<u64>) -> Vec<Digest> {
    numbers.map(key).collect()
}

/// An exact count, beside so many sums.
fn task(keys: u64, sums: usize) -> Task {
    let measures = (0..sums).map(Measure::Sum).chain([Measure::Keys]).collect();
    Task::new(Wanted::totals(measures, false), keys)
}

fn without_noise(owner: &mut Owner, measures: &[Measure], keys: &[Digest]) -> Vec<i64> {
    Defence::Noise.without(|| all_units(owner.ask(measures, keys).0.unwrap()))
}

/// All that an eavesdropper could see of a query, and its error.
fn outline(owner: &mut Owner, keys: &[Digest]) -> (Vec<usize>, Option<String>) {
    let (result, Bodies { sent, received }) = owner.ask(&[Measure::Keys, sum(0)], keys);
    (
        sent.iter().chain(&received).map(Vec::len).collect(),
        result.err().map(|error| error.to_string()),
    )
}

#[test]
fn each_keys_total_is_clamped_and_no_value_is_an_error() {
    let outsize = Amount::Units(I256::new(10).pow(40));
    let mut rows = vec![row(0, 7), row(1, -3), row(2, 999), row(3, -999), row(9, 5)];
    rows.extend([row(4, 30), row(4, 30), row(4, -1), row(5, 2)]);
    rows.extend([(key(5), Amount::NotFinite), (key(6), outsize), (key(7), Amount::Zero)]);
    let (mut owner, measures) =
        (Owner::new(&rows, 1, [-10, 50]), [sum(0), Measure::Keys, Measure::Rows]);
    assert_eq!(
        without_noise(&mut owner, &measures, &keys(0..9)),
        [7 - 3 + 50 - 10 + 50 + 2, 8, 10]
    );
    assert_eq!(without_noise(&mut owner, &measures, &keys(3..4)), [-10, 1, 1]);
    assert_eq!(without_noise(&mut owner, &measures, &keys(20..30)), [0; 3]);
    assert_eq!(without_noise(&mut owner, &measures, &[]), [0; 3]);
}

#[test]
fn totals_add_up_over_slices_pages_and_words() {
    // So many sums take three words of a hint, and make for slices of 7,231 keys.
    let rows: Vec<_> = (0..3000).map(|number| row(5 * number, number as i64 % 7)).collect();
    let mut owner = Owner::new(&rows, 72, [0, 6]).with_capacity(45_000);
    let measures: Vec<_> = (0..72).map(sum).collect();
    let expected = (0..1500).map(|number| number % 7).sum::<i64>();
    assert_eq!(without_noise(&mut owner, &measures, &keys(0..7500)), [expected; 72]);
}

#[test]
fn wide_bounds_round_each_value_by_less_than_a_step() {
    let rows: Vec<_> = (0..400).map(|number| row(number, 1_000_003)).collect();
    let mut owner = Owner::new(&rows, 1, [-5_000_000, 40_000_000]).with_capacity(400);
    let error = without_noise(&mut owner, &[sum(0)], &keys(0..400))[0] - 400 * 1_000_003;
    // A step is 11,000. Rounding every value the same way would be off by far more.
    assert!(error.abs() < 40 * 11_000, "{error}");
}

#[test]
fn every_total_has_noise_of_its_own_and_nineteen_in_twenty_are_within_their_margins() {
    let mut owner = Owner::new(&[row(0, 40), row(1, 2)], 200, [0, 50]).with_epsilon("200");
    let measures: Vec<_> = (0..200).map(sum).collect();
    let answers: Vec<_> = (0..5).map(|_| owner.ask(&measures, &keys(0..3)).0.unwrap()).collect();
    // Each has ε = 1 to itself.
    assert!(answers.iter().all(|answer| answer.margins == Some(vec![150.into(); 200])));
    let errors: Vec<i64> =
        answers.into_iter().flat_map(all_units).map(|total| total - 42).collect();
    let within = errors.iter().filter(|error| error.abs() <= 150).count();
    assert!((905..=985).contains(&within), "{within} of 1,000 are within the margin");
    let size = errors.iter().map(|error| error.abs()).sum::<i64>() / 1000;
    assert!((40..=60).contains(&size) && errors.iter().sum::<i64>().abs() < 14_000);
}

#[test]
fn tables_within_the_capacity_give_the_same_sizes_and_no_error() {
    let full: Vec<_> = (0..20).map(|number| row(number, i64::from(i32::MAX))).collect();
    let odd = [(key(0), Amount::NotFinite), (key(1), Amount::Units(I256::new(10).pow(60)))];
    let busy = vec![row(0, 1); 3000];
    let tables = [&[], &full[..1], &full[..19], &full, &odd, &busy];
    let outlines = || tables.map(|rows| outline(&mut Owner::new(rows, 1, [0, 500]), &keys(0..30)));
    let padded = outlines();
    assert!(padded[0].1.is_none() && padded.iter().all(|outline| *outline == padded[0]));
    let unpadded = Defence::Padding.without(outlines);
    assert_ne!(unpadded[2], unpadded[3]);

    let past = Owner::new(&full, 1, [0, 500]).with_capacity(19).ask(&[Measure::Keys], &keys(0..3));
    assert_eq!((past.0.err().unwrap().kind(), past.1.received.len()), (ErrorKind::Limit, 0));
}

#[test]
fn no_table_can_be_crafted_to_overflow_a_page() {
    // Keys that all fall into the first of two pages, by their digests and under a known salt.
    let (pages, salt) = (Slices::new(10_001, 2), Cipher::new([0; 16]));
    let is_in_first_page =
        |key: &Digest| pages.of(key) == 0 && salt.chain([&key.0].into_iter())[0] >> 127 == 0;
    let crafted = (0..).map(key).filter(is_in_first_page).take(pages.capacity() + 1);
    // With keys of the second page, both tables are full and get no random records.
    let is_in_second_page = |key: &Digest| salt.chain([&key.0].into_iter())[0] >> 127 == 1;
    let all = crafted.chain((0..).map(key).filter(is_in_second_page)).take(10_002);
    let rows: Vec<_> = all.map(|key| (key, Amount::Zero)).collect();
    let mut owners =
        [&rows[1..], &rows[..10_001]].map(|rows| Owner::new(rows, 1, [0, 1]).with_capacity(10_001));
    let mut outlines = || owners.each_mut().map(|owner| outline(owner, &keys(0..3)));
    let [without, with] = outlines();
    assert!(without == with && with.1.is_none());
    let [without, with] = Defence::FreshSalt.without(outlines);
    assert!(without.1.is_none() && with.1.is_some());
}

#[test]
fn keys_with_one_item_are_noticed_but_stop_nothing() {
    let host = ProcessHost::new(1);
    let slices = Slices::new(3, 1);
    let mut scatter = Scatter::new(Salt { bytes: [0; 16], slices, splits_keys: false }, &[]);
    for number in [0, 1, 0] {
        scatter.push(key(number), Cell::default(), &[], &host).unwrap();
    }
    let mut scattered = scatter.finish(&host).unwrap();
    assert!(
        scattered.take(slices, 0).unwrap().items.len() == 2 && scattered.require_whole().is_err()
    );
}

#[test]
fn tags_are_long_whatever_the_index_allows_and_longer_for_an_exact_sum() {
    let layout = Fixture::with_layout(0..0, |layout| layout.false_match_bits = 8).index.layout;
    let tag_bits = |keys, sums| HintFormat::new(&task(keys, sums), None, &layout, 1).tag_bits;
    assert_eq!([tag_bits(1000, 0), tag_bits(1000, 1), tag_bits(1 << 28, 1)], [40, 50, 63]);
}

#[test]
fn what_the_client_sends_is_uniform_and_its_size_follows_from_the_number_of_keys() {
    let rows: Vec<_> = (0..2000).map(|number| row(number, 0)).collect();
    let mut owner = Owner::new(&rows, 1, [0, 500]).with_capacity(2000);
    let [matching, other] = [0..2000, 5000..7000].map(|asked| owner.ask(&[sum(0)], &keys(asked)).1);
    assert!(matching.sent.iter().map(Vec::len).eq(other.sent.iter().map(Vec::len)));
    // Unmasked, empty bins would be zeros among the items, and every value's bits would be.
    for body in matching.sent.iter().chain(&matching.received).filter(|body| body.len() > 1000) {
        let (ones, bits) = (body.iter().map(|byte| byte.count_ones()).sum::<u32>(), 8 * body.len());
        let excess = f64::from(ones) - bits as f64 / 2.0;
        assert!(excess.abs() < 600.0 + 3.0 * (bits as f64).sqrt(), "{ones} of {bits} bits are 1");
    }
}

#[test]
fn a_client_is_charged_a_key_for_every_three_bins() {
    assert_eq!(
        [0, 1, 3, 4, 50, 80, 1 << 20].map(|keys| charge(&task(keys, 0))),
        [1, 1, 3, 20, 67, 80, 1 << 20]
    );
    let wide = [513, 1025, 1 << 28].map(|keys| (keys, 1, 4096));
    for (keys, sums, layers) in
        [[(2045, 256, 1), (131_073, 0, 1), (1 << 28, 256, 1)], wide].concat()
    {
        let Binning { slices, bins, .. } = Binning::new(&task(keys, sums), layers);
        assert!(slices.count() > 1 && charge(&task(keys, sums)) == keys);
        assert!(slices.count() * bins <= 3 * keys as usize);
    }
}
