//! `ot`: Pinkas, Schneider and Zohner's PSI for two large sets, in the form of Kolesnikov,
//! Kumaresan, Rosulek and Trieu (2016).
//!
//! The client puts each key in one of three bins, and makes one oblivious transfer for each
//! bin with a pseudorandom codeword of its key. That gives it a *mask* for that key in that
//! bin, while the server can compute the mask of any key in any bin. The server sends the
//! masks of its keys in each of their three bins, in the order of their values, which is a
//! shuffle. For a join, each comes with payloads encrypted under a key made like the mask.
//!
//! The server learns the number of keys, even if it cheats. A client that follows the
//! protocol learns its answer and the number of keys; in a join also how wide their payloads
//! are. One that cheats can test any number of guesses offline, so no budget binds it.

mod client;
mod server;

use crate::crypto::ot::{Cipher, Row};
use crate::crypto::tag::{Tag, three_bins};
use crate::key::Digest;
use crate::protocol::parts::masks;
use crate::protocol::parts::role::{Asks, Cost, Limit, Spec, Tags, each_key, refuses_nothing};
use crate::query::{IndexInfo, MAX_KEYS, QueryKind, Task};

pub(crate) const SPEC: Spec = Spec {
    name: "ot",
    asks: Asks { intersect: Some(client::intersect), join: Some(client::join), ..Asks::NONE },
    serve: server::serve,
    reads: None,
    check: refuses_nothing,
    estimate,
    charge: each_key,
    download: None,
    shuffles: false,
    tags: Tags::None,
    enforces_min_count: false,
    only_named: Some(Limit { index_keys: u64::MAX, query_keys: MAX_KEYS }),
    granted_by_default: true,
};

/// Two random codewords of 512 bits differ in fewer than 128 with probability below 2^-100.
const WORDS: usize = 4;
/// Bins in one message.
const CHUNK_BINS: usize = 1 << 14;

/// Enough bins that the client's keys find no places with probability below 2^-40.
fn bin_count(keys: u64) -> usize {
    let percent = if keys < 1 << 16 { 148 } else { 127 };
    (keys * percent).div_ceil(100).max(1024) as usize
}

/// The server sends a mask for each of a key's three bins.
fn mask_bytes(false_match_bits: u8, server_keys: u64, client_keys: u64) -> usize {
    masks::mask_bytes(false_match_bits, 3 * server_keys, client_keys)
}

fn estimate(index: &IndexInfo, task: &Task, _cached: bool) -> Cost {
    let (records, bins) = (3.0 * index.sizes.keys as f64, bin_count(task.keys) as f64);
    let mask = mask_bytes(index.layout.false_match_bits, index.sizes.keys, task.keys) as f64;
    let payloads = task.payloads().map(|column| 1 + index.sizes.usual_width(column).sealed_bytes());
    let columns = task.payloads().count() as f64;
    Cost {
        bytes: (64 * 128 * WORDS) as f64
            + bins * (16 * WORDS) as f64
            + records * (mask + payloads.sum::<usize>() as f64),
        seconds: 0.02 + bins * 0.6e-6 + records * (0.4e-6 + 1e-6 * columns),
    }
}

/// The query's public hash functions, under a seed that the client draws.
struct Hashing {
    cipher: Cipher,
    bins: usize,
}

impl Hashing {
    fn new(seed: [u8; 16], client_keys: u64) -> Self {
        Self { cipher: Cipher::new(seed), bins: bin_count(client_keys) }
    }

    /// Each digest chained down to one word, which stands for its key.
    fn items(&self, digests: &[Digest]) -> Vec<u128> {
        self.cipher.chain(digests.iter().map(|digest| &digest.0))
    }

    /// `N` words for each item, from the `first`-th of its stream on.
    fn expand<const N: usize>(
        &self,
        items: impl Iterator<Item = u128>,
        first: usize,
    ) -> Vec<Row<N>> {
        let mut words: Vec<Row<N>> =
            items.map(|item| std::array::from_fn(|i| item ^ (first + i) as u128)).collect();
        self.cipher.encrypt(words.as_flattened_mut());
        words
    }

    fn codewords(&self, items: impl Iterator<Item = u128>) -> Vec<Row<WORDS>> {
        self.expand(items, 0)
    }

    fn bins(&self, items: &[u128]) -> impl Iterator<Item = [usize; 3]> {
        let words = self.expand::<2>(items.iter().copied(), WORDS);
        words
            .into_iter()
            .map(|words| three_bins(words.map(u128::to_le_bytes).as_flattened(), self.bins))
    }
}

/// A transfer's pads are the mask, and for a join two more that make the payloads' key.
fn pad_words(task: &Task) -> usize {
    if task.kind() == QueryKind::Join { 3 } else { 1 }
}

fn payload_key(pads: &[u128]) -> Tag {
    Tag([pads[1].to_le_bytes(), pads[2].to_le_bytes()].as_flattened().try_into().expect("32 bytes"))
}
