//! Cuckoo hashing of a client's keys: each into one of its three bins, one to a bin.

use crate::error::{Error, ErrorKind, Result};

/// How many keys a batch of `bins` bins takes: 5,535 for 8,192. At that load, with at
/// least so many bins, no placement exists with probability below 2^-40.
pub(crate) const fn capacity(bins: usize) -> usize {
    bins * 5535 / 8192
}

/// For each bin, the key placed there. It searches all augmenting paths, and so fails
/// only if there is no placement at all.
pub(crate) fn place(choices: &[[usize; 3]], bins: usize) -> Result<Vec<Option<usize>>> {
    const NONE: u32 = u32::MAX;
    // A bin's key and that key's two other bins, so that a step reads one place in memory.
    let mut held = vec![[NONE; 3]; bins];
    let (mut taken, mut reached) = (Bits::new(bins), Bits::new(bins));
    // Each bin of the present search, and the position in the queue that it was reached from.
    let mut queue: Vec<(u32, usize)> = Vec::new();
    for (key, own) in choices.iter().enumerate() {
        let own = own.map(|bin| bin as u32);
        let (mut next, mut from) = (&own[..], usize::MAX);
        let mut free = loop {
            if let Some(free) = next.iter().find(|bin| !taken.get(**bin)) {
                break *free;
            }
            for bin in next {
                if !reached.get(*bin) {
                    reached.flip(*bin);
                    queue.push((*bin, from));
                }
            }
            from = from.wrapping_add(1);
            let (bin, _) = queue.get(from).ok_or_else(|| {
                Error::new(ErrorKind::Internal, "the keys could not be placed in bins")
                    .with_hint("This is a matter of chance, and depends on the keys in the query.")
            })?;
            next = &held[*bin as usize][1..];
        };
        taken.flip(free);
        while let Some((bin, before)) = queue.get(from) {
            let [mover, a, b] = held[*bin as usize];
            held[free as usize] = [mover, *bin, a ^ b ^ free];
            (free, from) = (*bin, *before);
        }
        let other = if own[0] == free { own[1] } else { own[0] };
        held[free as usize] = [key as u32, other, own[0] ^ own[1] ^ own[2] ^ free ^ other];
        queue.drain(..).for_each(|(bin, _)| reached.flip(bin));
    }
    Ok(held.into_iter().map(|[key, ..]| (key != NONE).then_some(key as usize)).collect())
}

/// One bit for each bin, which stays in the processor's cache.
struct Bits(Vec<u64>);

impl Bits {
    fn new(count: usize) -> Self {
        Self(vec![0; count.div_ceil(64)])
    }

    fn get(&self, bin: u32) -> bool {
        self.0[bin as usize / 64] >> (bin % 64) & 1 == 1
    }

    fn flip(&mut self, bin: u32) {
        self.0[bin as usize / 64] ^= 1 << (bin % 64);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::crypto::random::Generator;
    use crate::crypto::tag::three_bins;

    #[test]
    fn every_key_gets_one_of_its_own_bins() {
        let mut generator = Generator::from_seed([6; 32]);
        let choices: Vec<_> =
            (0..7300).map(|_| three_bins(&generator.array::<24>(), 8192)).collect();
        let owners = place(&choices, 8192).unwrap();
        let mut placed: Vec<_> =
            owners.iter().enumerate().filter_map(|(bin, key)| Some(((*key)?, bin))).collect();
        placed.sort();
        assert!(placed.iter().map(|(key, _)| *key).eq(0..choices.len()));
        assert!(placed.iter().all(|(key, bin)| choices[*key].contains(bin)));
    }

    #[test]
    fn four_keys_in_three_bins_are_an_error() {
        assert!(place(&[[0, 1, 2]; 3], 8).is_ok());
        assert!(place(&[[0, 1, 2]; 4], 8).is_err());
    }
}
