use super::size::third;
use super::*;

fn seed(number: usize) -> [u8; 16] {
    (number as u128).to_le_bytes()
}

fn items(count: usize) -> Vec<u128> {
    (0..count as u128).collect()
}

/// One cluster, of any size.
fn sized(keys: usize, third: usize, number: usize) -> Okvs {
    Okvs {
        size: Size { clusters: 1, cluster_keys: keys, third },
        cipher: Cipher::new(seed(number)),
    }
}

fn assert_decodes(encoder: &Encoder, rows: &[Footprint]) {
    let mut values = vec![0; rows.len()];
    Cipher::new([9; 16]).stream(0, &mut values);
    let cells = encoder.encode(&values);
    let decoder = Decoder::new(&cells);
    let mut all_at_once = Vec::new();
    decoder.get_all(rows, &mut all_at_once);
    assert!(all_at_once == values && rows.iter().map(|row| decoder.get(row)).eq(values));
}

#[test]
fn every_key_decodes_to_its_value() {
    let sizes =
        [(0, 0), (1, 1), (2, 2), (100, 7), (1000, 1000), (32_768, 32_768), (200_000, 200_000)];
    for (capacity, keys) in sizes {
        let okvs = Okvs::new(capacity, seed(keys));
        let rows = okvs.footprints(&items(keys));
        assert_decodes(&okvs.encoder(&rows).unwrap(), &rows);
    }
}

#[test]
fn keys_that_do_not_peel_are_solved_all_the_same() {
    for number in 0..100 {
        // Too few cells to peel, and even fewer than keys.
        let okvs = sized(60, 16 + number % 10, number);
        let rows = okvs.footprints(&items(60));
        assert_decodes(&okvs.encoder(&rows).unwrap(), &rows);
    }
    // A small core in each of several clusters.
    let okvs = Okvs::new(100_000, seed(0));
    let mut rows = okvs.footprints(&items(100_000));
    (0..20).for_each(|at| rows[at] = Footprint { dense: rows[at].dense, ..rows[at + 20] });
    assert_decodes(&okvs.encoder(&rows).unwrap(), &rows);
}

#[test]
fn what_cannot_be_encoded_is_an_error() {
    let okvs = Okvs::new(1000, seed(0));
    for items in [vec![5, 6, 5], vec![5; 1000], items(1001)] {
        assert!(okvs.encoder(&okvs.footprints(&items)).is_err());
    }
}

#[test]
fn the_sizes_are_pinned() {
    let cells = [1, 100, 1 << 14, 1 << 18, 1 << 20].map(Okvs::cells_for);
    assert_eq!(cells, [60, 255, 20_856, 343_968, 1_377_936]);
    // The peeler numbers a cluster's cells in 16 bits.
    assert!(3 * Size::new(1 << 31).third < 1 << 16);
}

#[test]
fn no_cell_shows_that_it_is_unused() {
    let okvs = Okvs::new(500, seed(0));
    let encoder = okvs.encoder(&okvs.footprints(&items(3))).unwrap();
    let mut cells = [encoder.encode(&[1 << 9; 3]), encoder.encode(&[1 << 9; 3])].concat();
    cells.sort_unstable();
    cells.dedup();
    assert_eq!(cells.len(), 2 * okvs.cells());
}

#[test]
fn cells_of_any_width_decode_to_the_low_bits() {
    let okvs = Okvs::new(50, seed(0));
    let (rows, values) =
        (okvs.footprints(&items(50)), Vec::from_iter((0..50).map(|at| u128::MAX / (at + 1))));
    let cells = okvs.encoder(&rows).unwrap().encode(&values);
    for bits in [1, 2, 61, 64, 65, 127, 128] {
        let mut message = Writer::new();
        write_cells(&cells, bits, &mut message);
        assert_eq!(message.0.len(), (cells.len() * bits as usize).div_ceil(8));
        let read = read_cells(cells.len(), bits, &mut Reader::message(&message.0)).unwrap();
        let (decoder, low) = (Decoder::new(&read), u128::MAX >> (128 - bits));
        assert!(rows.iter().zip(&values).all(|(row, value)| decoder.get(row) == value & low));
    }
}

/// How many standard deviations a normal variable passes with this probability.
fn deviations(probability: f64) -> f64 {
    let (mut tail, step) = (0.0, 1e-3);
    let mut points = (0..12_000).rev().map(|at| f64::from(at) * step);
    let reached = points.find(|point| {
        tail += step * (-point * point / 2.0).exp() / std::f64::consts::TAU.sqrt();
        tail >= probability
    });
    reached.expect("a probability below a half")
}

/// Tables that are sized for rates of failure that can be seen.
#[test]
fn peeling_fails_less_often_than_the_bound_that_sets_the_size() {
    for (keys, trials) in [(1 << 10, 8000), (1 << 12, 2000), (1 << 15, 250)] {
        let items = items(keys);
        let failures = [0, 2, 4, 6].map(|bits| {
            let tables = (0..trials).map(|number| sized(keys, third(keys, bits), number));
            let failures =
                tables.filter(|okvs| okvs.encoder(&okvs.footprints(&items)).is_err()).count();
            println!("{keys} keys, sized for 2^-{bits}: {failures} failures in {trials}");
            assert!(failures <= trials >> bits);
            failures
        });
        assert!(failures[0] > failures[2], "the failures can be seen, and fall");
        if trials >= 8000 {
            // The rates fall more slowly than the bound at first. But they follow a normal tail in
            // the spare cells (Dembo and Montanari, 2008), which must pass the bound where it counts.
            let [first, .., last] = failures.map(|count| deviations(count as f64 / trials as f64));
            let extrapolated = first + (last - first) / 6.0 * 42.0;
            println!("{keys} keys, sized for 2^-42: {extrapolated:.1} standard deviations");
            assert!(extrapolated > deviations(2f64.powi(-42)));
        }
    }
}

/// The expected number of sets of rows whose sparse cells cancel. Each cancels in `d` dense
/// cells too with probability `2^-d`.
fn dependencies(keys: usize, third: usize) -> f64 {
    let ways =
        |n: usize, k: usize| (0..k).map(|i| (n - i) as f64 / (i + 1) as f64).product::<f64>();
    // For each number of cells of one third, the chance that so many were hit an odd number of times.
    let mut odd = vec![0.0; third + 2];
    odd[0] = 1.0;
    let sets = (1..=keys).map(|rows| {
        let step = |count: usize| {
            let rising =
                count.checked_sub(1).map_or(0.0, |fewer| odd[fewer] * (third - fewer) as f64);
            (rising + odd[count + 1] * (count + 1) as f64) / third as f64
        };
        odd = (0..=third).map(step).chain([0.0]).collect();
        ways(keys, rows) * odd[0].powi(3)
    });
    sets.sum()
}

#[test]
fn the_dense_cells_fail_as_rarely_as_calculated() {
    for keys in 1..=encoder::MOST_CORE_KEYS {
        assert!(dependencies(keys, Size::new(keys).third) < 0.05);
    }
    let (keys, third, trials) = (8, 7, 40_000);
    for dense_cells in [0, 2, 4] {
        let failures = (0..trials).filter(|number| {
            let okvs = sized(keys, third, *number);
            let mut rows = okvs.footprints(&items(keys));
            rows.iter_mut()
                .for_each(|row| row.dense = [row.dense[0] % (1 << dense_cells), 0, 0, 0, 0, 0]);
            okvs.encoder(&rows).is_err()
        });
        let (failures, bound) = (
            failures.count() as f64,
            trials as f64 * dependencies(keys, third) / f64::from(1 << dense_cells),
        );
        println!("{dense_cells} dense cells: {failures} failures in {trials}, against {bound:.0}");
        assert!((0.8 * bound..bound + 3.0 * bound.sqrt()).contains(&failures));
    }
}

#[test]
fn a_part_overflows_less_often_than_its_bound() {
    for (items, parts) in [(1000u64, 2), (40_000, 2), (1 << 18, 8), (1 << 24, 64), (300, 64)] {
        let (most, share) = (most_in_a_part(items, parts) as u64, 1.0 / parts as f64);
        // The exact binomial tail, term by term in logarithms.
        let (mut term, mut tail) = (items as f64 * (1.0 - share).ln(), 0.0);
        for count in 1..=items.min(2 * most) {
            term += ((items - count + 1) as f64 / count as f64 * share / (1.0 - share)).ln();
            tail += if count > most { term.exp() } else { 0.0 };
        }
        assert!((tail * parts as f64).log2() < -42.0, "{items} in {parts}");
    }
}
