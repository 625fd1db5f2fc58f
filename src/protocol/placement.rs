//! Cuckoo hashing of a client's keys: each into one of its three bins, one to a bin.

use crate::error::{Error, ErrorKind, Result};

/// How many keys a batch of `bins` bins takes: 5,535 for 8,192. At that load, with at
/// least so many bins, no placement exists with probability below 2^-40.
pub(super) const fn capacity(bins: usize) -> usize {
    bins * 5535 / 8192
}

/// For each bin, the key placed there. It searches all augmenting paths, and so fails
/// only if there is no placement at all.
pub(super) fn place(choices: &[[usize; 3]], bins: usize) -> Result<Vec<Option<usize>>> {
    const START: usize = usize::MAX;
    let mut owners = vec![None; bins];
    // The last key whose search reached each bin, and the bin that it came from.
    let mut reached = vec![(usize::MAX, START); bins];
    let mut queue = Vec::new();
    for key in 0..choices.len() {
        queue.clear();
        let (mut mover, mut from, mut visited) = (key, START, 0);
        let mut free = loop {
            for bin in choices[mover] {
                if reached[bin].0 != key {
                    reached[bin] = (key, from);
                    queue.push(bin);
                }
            }
            from = *queue.get(visited).ok_or_else(|| {
                Error::new(ErrorKind::Internal, "the keys could not be placed in bins")
                    .with_hint("This is a matter of chance, and depends on the keys in the query.")
            })?;
            visited += 1;
            match owners[from] {
                Some(owner) => mover = owner,
                None => break from,
            }
        };
        while reached[free].1 != START {
            owners[free] = owners[reached[free].1];
            free = reached[free].1;
        }
        owners[free] = Some(key);
    }
    Ok(owners)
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
