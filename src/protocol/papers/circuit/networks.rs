//! The two networks, as layers of pairs of wires. No wire is in a layer twice.

use crate::crypto::random::Generator;

pub(super) type Pair = [u32; 2];

/// Batcher's odd-even merge of two sorted lists of any lengths, on consecutive wires.
pub(super) struct Merge {
    /// After each pair is compared, its first wire has the lesser element.
    pub layers: Vec<Vec<Pair>>,
    /// The wires, from the least element to the greatest.
    pub order: Vec<u32>,
}

impl Merge {
    pub fn new(first: usize, second: usize) -> Self {
        let (wires, mut layers): (Vec<u32>, _) =
            ((0..(first + second) as u32).collect(), Vec::new());
        let order = merge(&wires[..first], &wires[first..], 0, &mut layers);
        layers.reverse();
        Self { layers, order }
    }

    /// About how many pairs it compares.
    pub fn comparisons(first: u64, second: u64) -> f64 {
        let (wires, fewer) = ((first + second) as f64, first.min(second) as f64);
        if fewer == 0.0 { 0.0 } else { wires * (1.0 + fewer.log2() / 2.0) - fewer }
    }
}

/// Merges the lists' even places and their odd places; then only neighbours can be out of order.
fn merge(first: &[u32], second: &[u32], depth: usize, layers: &mut Vec<Vec<Pair>>) -> Vec<u32> {
    if first.is_empty() || second.is_empty() {
        return [first, second].concat();
    }
    if layers.len() == depth {
        layers.push(Vec::new());
    }
    if let ([first], [second]) = (first, second) {
        layers[depth].push([*first, *second]);
        return vec![*first, *second];
    }
    let [even, odd] = [0, 1].map(|start| {
        let half = |list: &[u32]| list.iter().copied().skip(start).step_by(2).collect::<Vec<_>>();
        merge(&half(first), &half(second), depth + 1, layers)
    });
    layers[depth].extend(odd.iter().zip(&even[1..]).map(|(odd, even)| [*odd, *even]));
    (0..even.len()).flat_map(|at| even.get(at).into_iter().chain(odd.get(at))).copied().collect()
}

/// The layers of a Beneš network on a power of two of wires, as the distances within their pairs.
pub(super) fn distances(wires: usize) -> impl Iterator<Item = usize> {
    let levels = 0..wires.ilog2();
    levels.clone().chain(levels.rev().skip(1)).map(|level| 1 << level)
}

pub(super) fn pairs(wires: usize, distance: usize) -> impl Iterator<Item = Pair> {
    let low = (0..wires).filter(move |wire| wire & distance == 0);
    low.map(move |wire| [wire as u32, (wire + distance) as u32])
}

/// A uniformly random place for each of so many elements.
pub(super) fn random_places(count: usize, generator: &mut Generator) -> Vec<usize> {
    let mut places: Vec<usize> = (0..count).collect();
    (1..count).for_each(|last| places.swap(last, generator.below(last as u64 + 1) as usize));
    places
}

/// For each layer of the Beneš network, which pairs swap to take each wire to its place.
pub(super) fn route(mut places: Vec<usize>) -> Vec<Vec<bool>> {
    let wires = places.len();
    let (mut inward, mut outward) = (Vec::new(), Vec::new());
    for distance in distances(wires).take(wires.ilog2() as usize) {
        let swaps = |crosses: &dyn Fn(usize) -> bool| -> Vec<bool> {
            pairs(wires, distance).map(|[low, _]| crosses(low as usize)).collect()
        };
        if 2 * distance == wires {
            inward.push(swaps(&|low| places[low] != low));
            break;
        }
        let mut sources = vec![0; wires];
        places.iter().enumerate().for_each(|(wire, place)| sources[*place] = wire);
        // Two wires that start or end as a pair must go through different halves of the rest.
        let mut halves = vec![None; wires];
        for mut wire in 0..wires {
            while halves[wire].is_none() {
                (halves[wire], halves[wire ^ distance]) = (Some(0), Some(distance));
                wire = sources[places[wire ^ distance] ^ distance];
            }
        }
        let half = |wire: usize| halves[wire].expect("every wire is on a cycle");
        inward.push(swaps(&|low| half(low) != 0));
        outward.push(swaps(&|low| half(sources[low]) != 0));
        let mut inner = vec![0; wires];
        for (wire, place) in places.iter().enumerate() {
            inner[wire & !distance | half(wire)] = place & !distance | half(wire);
        }
        places = inner;
    }
    inward.extend(outward.into_iter().rev());
    inward
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    /// A network that merges all lists of zeros and ones merges any.
    #[test]
    fn lists_of_any_lengths_are_merged() {
        for (first, second) in (0..14).flat_map(|first| (0..14).map(move |second| (first, second)))
        {
            let Merge { layers, order } = Merge::new(first, second);
            for layer in &layers {
                assert_eq!(BTreeSet::from_iter(layer.as_flattened()).len(), 2 * layer.len());
            }
            assert_eq!(BTreeSet::from_iter(&order).len(), first + second);
            for zeros in (0..=first).flat_map(|a| (0..=second).map(move |b| (a, b))) {
                let mut wires: Vec<bool> = (0..first).map(|at| at >= zeros.0).collect();
                wires.extend((0..second).map(|at| at >= zeros.1));
                for [low, high] in layers.iter().flatten().map(|pair| pair.map(|at| at as usize)) {
                    (wires[low], wires[high]) =
                        (wires[low] & wires[high], wires[low] | wires[high]);
                }
                assert!(order.iter().map(|wire| wires[*wire as usize]).is_sorted());
            }
        }
    }

    #[test]
    fn every_permutation_is_drawn_and_routed() {
        let mut generator = Generator::from_seed([14; 32]);
        for (wires, tries) in [(1, 1), (2, 20), (4, 400), (8, 200), (1024, 2)] {
            let mut drawn = BTreeSet::new();
            for _ in 0..tries {
                let places = random_places(wires, &mut generator);
                let (mut carried, layers) = (places.clone(), route(places.clone()));
                assert_eq!(layers.len(), distances(wires).count());
                for (swaps, distance) in layers.iter().zip(distances(wires)) {
                    for ([low, high], _) in pairs(wires, distance).zip(swaps).filter(|(_, s)| **s) {
                        carried.swap(low as usize, high as usize);
                    }
                }
                assert!(carried.is_sorted());
                drawn.insert(places);
            }
            assert!(wires > 4 || drawn.len() == (1..=wires).product::<usize>());
        }
    }
}
