//! The noise against its exact distribution, and the margins against what is drawn.

use super::*;

fn mechanism(low: i64, high: i64, epsilon: f64, keys: u64) -> Mechanism {
    Mechanism::new(low.into(), high.into(), epsilon, 1, keys)
}

/// What some bits add to a total, in steps.
fn weighed(weights: &[i64], bits: u64) -> i64 {
    weights.iter().enumerate().map(|(bit, weight)| weight * (bits >> bit & 1) as i64).sum()
}

#[test]
fn each_digits_probability_is_right_to_110_bits() {
    // 2^128 / (1 + exp(ε · 2^digit / sensitivity)), from Python's `decimal` at 80 digits.
    let cases: [(f64, u64, usize, u128); 7] = [
        (1.0, 1, 0, 0x44d9585152ea1935dae23bc7349ee58b),
        (1.0, 1, 1, 0x1e84152bac31aea9e735075b0ef62c06),
        (1.0, 1, 3, 0x15fa3dd7d2f7a5ea36e4f988e7d4d1),
        (1.0, 1, 6, 0xcb4ea3990),
        (0.5, 4095, 0, 0x7ffdffdffe0a8ca8ea4cfa57aae05b9a),
        (0.5, 4095, 12, 0x60a49ff386d9d4ce986ae10992efb1b6),
        (0.5, 4095, 19, 0xc82789029),
    ];
    for (epsilon, sensitivity, digit, exact) in cases {
        let error = Laplace::new(epsilon, sensitivity).thresholds()[digit].abs_diff(exact);
        assert!(error < 1 << 18, "digit {digit} is off by {error}");
    }
    assert_eq!(Laplace::new(1.0, 1).limit(), 128);
}

#[test]
fn draws_follow_the_discrete_laplace_distribution() {
    const DRAWS: usize = 200_000;
    for (epsilon, sensitivity, widest) in [(1.0, 1, 8), (0.3, 2, 45), (3.0, 1, 2)] {
        let (noise, mut generator) =
            (Laplace::new(epsilon, sensitivity), Generator::from_seed([1; 32]));
        let mut seen = vec![0.0; 2 * widest + 1];
        for _ in 0..DRAWS {
            let draw = noise.sample(&mut generator).clamp(-(widest as i64), widest as i64);
            seen[(draw + widest as i64) as usize] += 1.0;
        }
        // The two outermost classes hold the whole tails.
        let q = (-epsilon / sensitivity as f64).exp();
        let terms = seen.iter().enumerate().map(|(class, seen)| {
            let size = class.abs_diff(widest);
            let share = if size == widest { 1.0 } else { 1.0 - q };
            let expected = DRAWS as f64 * share * q.powi(size as i32) / (1.0 + q);
            (seen - expected).powi(2) / expected
        });
        let (chi_squared, freedom) = (terms.sum::<f64>(), 2.0 * widest as f64);
        assert!(chi_squared < freedom + 4.0 * (2.0 * freedom).sqrt(), "χ² is {chi_squared}");
    }
}

#[test]
fn a_draw_takes_the_same_randomness_whatever_its_size() {
    let noise = Laplace::new(0.01, 1);
    let [mut drawing, mut skipping] = [[2; 32]; 2].map(Generator::from_seed);
    for _ in 0..500 {
        noise.sample(&mut drawing);
        (0..2 * noise.thresholds().len()).for_each(|_| _ = skipping.array::<16>());
        assert_eq!(drawing.array::<16>(), skipping.array::<16>());
    }
}

#[test]
fn margins_are_the_least_that_hold() {
    let margin = |low: i64, high: i64, epsilon| margin(low.into(), high.into(), epsilon);
    assert_eq!([margin(0, 1, 1.0), margin(0, 500, 1.0), margin(0, 1, 5.0)], [3, 1498, 0]);
    // A key that does not match adds zero, which widens bounds that leave zero out.
    assert_eq!([margin(100, 500, 1.0), margin(-500, -1, 1.0), margin(-200, 300, 1.0)], [1498; 3]);
    assert_eq!(mechanism(0, 500, 1.0, 1000).margin(), 1498);
    assert_eq!(Mechanism::new(0.into(), 500.into(), 2.0, 2, 1000).margin(), 1498);
}

#[test]
fn no_setting_of_the_bits_passes_the_sensitivity_and_each_value_has_its_setting() {
    let mut generator = Generator::from_seed([3; 32]);
    for (low, high) in [(0, 1), (0, 20), (-7, 9), (-64, 0), (5, 12), (-9, -3), (-1, 4000)] {
        let mechanism = mechanism(low, high, 1.0, 100);
        let weights = mechanism.weights();
        let reach: i64 = weights.iter().map(|weight| weight.abs()).sum();
        assert_eq!(reach, high.max(0) - low.min(0));
        assert_eq!(mechanism.noise.scale(), reach as f64);
        for value in (low - 3..=high + 3).map(I256::from).chain([I256::MIN, I256::MAX]) {
            let steps = weighed(&weights, mechanism.encode(value, &mut generator));
            assert_eq!(mechanism.units(steps), value.clamp(low.into(), high.into()));
        }
    }
}

#[test]
fn rounding_has_no_bias_and_stays_within_the_sensitivity() {
    const DRAWS: i64 = 20_000;
    let mut generator = Generator::from_seed([4; 32]);
    for (low, high) in [(0, 50_000), (-1, 1_000_000), (-33_333, 77_777), (i64::MIN, i64::MAX)] {
        let mechanism = mechanism(low, high, 1.0, 100);
        let weights = mechanism.weights();
        assert_eq!(weights.iter().map(|weight| weight.abs()).sum::<i64>(), 4095);
        assert_eq!(mechanism.noise.scale(), 4095.0);
        let step = mechanism.units(1).as_f64();
        for value in [low, high, 0, 1, high / 3, low / 7].map(I256::from) {
            let steps =
                (0..DRAWS).map(|_| weighed(&weights, mechanism.encode(value, &mut generator)));
            let error = (mechanism.units(steps.sum()) - value * I256::from(DRAWS)).as_f64();
            assert!(error.abs() < 2.0 * (DRAWS as f64).sqrt() * step, "{value} is off by {error}");
        }
    }
}

#[test]
fn nineteen_totals_in_twenty_are_within_the_margin() {
    const TOTALS: usize = 4000;
    let mut generator = Generator::from_seed([5; 32]);
    for (high, epsilon, keys) in [(500, 1.0, 10), (50_000, 0.1, 10), (1 << 30, 130.0, 100)] {
        let mechanism = mechanism(0, high, epsilon, keys);
        // Half a step, which is the worst to round.
        let (weights, value) = (mechanism.weights(), mechanism.units(1) / 2);
        let within = (0..TOTALS).filter(|_| {
            let steps =
                (0..keys).map(|_| weighed(&weights, mechanism.encode(value, &mut generator)));
            let total = mechanism.units(steps.sum::<i64>() + mechanism.noise(&mut generator));
            (total - value * I256::from(keys)).abs() <= mechanism.margin()
        });
        let share = within.count() as f64 / TOTALS as f64;
        assert!((0.94..0.962).contains(&share), "{share} are within the margin");
    }
}

#[test]
fn the_widest_bounds_and_the_furthest_epsilons_fit() {
    let widest = I256::new(10).pow(30);
    for (low, high) in [(I256::ZERO, I256::ONE), (-widest, widest), (I256::ZERO, 50_000.into())] {
        for (epsilon, parts, keys) in [(1e-6, 258, 1 << 28), (1e6, 1, 1 << 28), (1e6, 1, 0)] {
            let mechanism = Mechanism::new(low, high, epsilon, parts, keys);
            assert!(
                mechanism.value_bits() <= mechanism.total_bits() && mechanism.total_bits() <= 64
            );
            let bits = mechanism.encode(high, &mut Generator::from_seed([6; 32]));
            let error = mechanism.units(weighed(&mechanism.weights(), bits)) - high;
            assert!(error.abs() <= mechanism.units(1) && mechanism.margin() >= 0);
        }
    }
}

#[test]
fn rounding_widens_a_margin_by_under_one_percent() {
    for (epsilon, keys) in [(0.01, 1 << 28), (1.0, 1 << 20), (1.0, 1_860_000), (10.0, 1 << 24)] {
        let own = mechanism(-12_345, 5_000_000, epsilon, keys).margin().as_f64();
        let told = margin((-12_345).into(), 5_000_000.into(), epsilon).as_f64();
        assert!((told..1.01 * told).contains(&own), "{own} against {told}");
    }
}
