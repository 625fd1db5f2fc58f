//! How the client learns what the layers stand for.
//!
//! Unless the grant publishes them, each layer's labels are padded to the longest, and encrypted under a key of their own, which is
//! opened along with that layer's totals. So an exact report shows only the groups that match.
//! Under `min_count` every group is listed, and the keys are all zero.

use ethnum::U256;

use crate::codec::{Reader, Writer};
use crate::crypto::ot::Cipher;
use crate::error::Result;
use crate::query::Labels;
use crate::query::layers::{Layers, MOST_LABEL_BYTES, decode_labels, encode_labels};

/// A key is shared as so many numbers of 32 bits, which any ring holds.
pub(super) const KEY_NUMBERS: usize = 4;

/// What the client has of them.
pub(super) enum LayerLabels {
    /// Under `epsilon`, where nothing is sent.
    Public(Layers),
    Sealed {
        groupings: usize,
        width: usize,
        bytes: Vec<u8>,
    },
}

/// Writes the labels of all layers, and returns the numbers of their keys.
pub(super) fn seal(layers: &Layers, are_listed: bool, reply: &mut Writer) -> Vec<U256> {
    let all = Vec::from_iter((0..layers.count()).map(|layer| encode_labels(&layers.labels(layer))));
    let width = all.iter().map(Vec::len).fold(0, usize::max).next_multiple_of(16);
    reply.count(width);
    let keys = if are_listed { vec![0; all.len()] } else { Cipher::random_words(all.len()) };
    for (mut labels, key) in all.into_iter().zip(&keys) {
        labels.resize(width, 0);
        reply.raw(&with_stream(*key, &labels));
    }
    let numbers = |key: u128| (0..KEY_NUMBERS).map(move |at| U256::from((key >> (32 * at)) as u32));
    keys.into_iter().flat_map(numbers).collect()
}

impl LayerLabels {
    pub fn read(layers: usize, groupings: usize, reply: &mut Reader) -> Result<Self> {
        let width = reply.count(MOST_LABEL_BYTES)?;
        Ok(Self::Sealed { groupings, width, bytes: reply.take(layers * width)?.into() })
    }

    /// Without numbers, the key is zero.
    pub fn open(&self, layer: usize, key: &[U256]) -> Result<Labels> {
        let key = key.iter().rfold(0, |high, number| high << 32 | u128::from(number.as_u32()));
        match self {
            Self::Public(layers) => Ok(layers.labels(layer)),
            Self::Sealed { groupings, width, bytes } => {
                decode_labels(&with_stream(key, &bytes[layer * width..][..*width]), *groupings)
            }
        }
    }
}

fn with_stream(key: u128, bytes: &[u8]) -> Vec<u8> {
    let mut stream = vec![0; bytes.len().div_ceil(16)];
    Cipher::new(key.to_le_bytes()).stream(0, &mut stream);
    let stream = stream.into_iter().flat_map(u128::to_le_bytes);
    bytes.iter().zip(stream).map(|(byte, pad)| byte ^ pad).collect()
}
