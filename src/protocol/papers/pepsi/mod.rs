//! `pepsi`: constant-weight equality under homomorphic encryption (Mahdavi et al., 2024).
//!
//! The client puts each tag in one of 16,384 bins, as a word of a constant-weight code,
//! and encrypts each bit of the words across the bins. The server has every tag in three
//! bins. Two words of weight `h` are equal just when their inner product `x` is `h`, so
//! `x(x-1)...(x-h+1) / h!` is 1 at a match and 0 elsewhere. The server weighs those
//! bits with 16-bit *limbs* of what the query asks for, and adds them up within each bin.
//!
//! The server learns the number of keys. A client that follows the protocol learns
//! only its answer, since replies are re-randomised and flooded, and aggregates are
//! masked bin by bin. One that cheats reaches only what is keyed by tags:
//!
//! - For a count or sum, a bin returns the limbs of `value + r` at a match and of `r`
//!   otherwise, where the masks `r` of all bins and batches add up to zero. Each limb
//!   carries a pad from the tag, which the client's encrypted pad takes off again.
//! - For a join, the limbs are a payload that is encrypted under the tag. The payloads of a
//!   key that outgrows `max_join_bytes` come in a long table instead, so they widen no others.

mod circuit;
mod client;
mod params;
mod server;
#[cfg(test)]
mod tests;

use crate::protocol::parts::role::{Asks, Cost, Spec, Tags, each_key, refuses_nothing};
use crate::protocol::parts::tags;
use crate::query::{IndexInfo, Task};
use params::{BINS, LIMB_PRIMES, LIMBS_PER_PASS, Params};

pub(crate) const SPEC: Spec = Spec {
    name: "pepsi",
    asks: Asks {
        intersect: Some(client::intersect),
        join: Some(client::join),
        count: Some(client::total),
        sum: Some(client::total),
        ..Asks::NONE
    },
    serve: server::serve,
    reads: None,
    check: refuses_nothing,
    estimate,
    charge: each_key,
    download: None,
    shuffles: false,
    tags: Tags::OfIndex,
    enforces_min_count: false,
    only_named: None,
    granted_by_default: true,
};

fn estimate(index: &IndexInfo, task: &Task, _cached: bool) -> Cost {
    let keys = index.sizes.keys;
    let widths = task.payloads().map(|column| index.sizes.usual_width(column)).collect();
    let params = Params::new(&index.layout, task, keys, widths, [0; 32]);
    let (ring, batches, limbs) = (&params.ring, params.batches as f64, params.limbs());
    let pads = if params.is_aggregate() { ring.fresh_bytes(LIMB_PRIMES) } else { 0 };
    let batch_bytes = params.code.length * ring.fresh_bytes(params.word_primes())
        + limbs * (pads + 2 * ring.polynomial_bytes(1));
    let load = 3.0 * keys as f64 / BINS as f64;
    let rows = load + 4.0 * load.sqrt() + 2.0;
    let batch_seconds =
        1.0 + rows * (0.25 * limbs.div_ceil(LIMBS_PER_PASS) as f64 + 0.002 * limbs as f64);
    let key_bytes = ring.primes.len() * ring.fresh_bytes(ring.primes.len());
    Cost {
        bytes: key_bytes as f64 + batches * batch_bytes as f64,
        seconds: 0.5 + batches * batch_seconds,
    } + tags::cost(index.layout.curve, task.keys)
}
