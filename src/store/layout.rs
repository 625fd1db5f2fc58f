//! What is fixed when an index is built: the options in force, its id and its secret.

use std::fmt;
use std::ops::RangeInclusive;
use std::str::FromStr;

use ethnum::I256;

use super::BinEncoding;
use crate::codec::{Reader, Writer};
use crate::crypto::group::{Curve, Scalar};
use crate::crypto::hash::hash;
use crate::crypto::random::{Generator, random};
use crate::crypto::tag::Tag;
use crate::error::{Error, Result};
use crate::host::Host;
use crate::key::{Digest, KeySchema};
use crate::names::parse_name;

const INDEX_VERSION: u8 = 1;

/// One build of an index. Its encoding holds the secret.
#[derive(Clone)]
pub struct StoredIndex {
    pub layout: Layout,
    pub build: BuildId,
    secret: Scalar,
}

/// Drawn afresh, with the secret, at every build.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct BuildId(pub [u8; 16]);

/// The options in force. It holds no names, so renaming changes nothing here.
#[derive(Clone, Debug, PartialEq)]
pub struct Layout {
    pub key: KeySchema,
    /// The INCLUDE columns.
    pub values: Vec<ValueColumn>,
    pub curve: Curve,
    pub false_match_bits: u8,
    pub stores: Stores,
    pub bin_encoding: BinEncoding,
    /// The largest key, in one column, whose payload others may be padded to. With 0, no rows
    /// are kept for `join`.
    pub max_join_bytes: u16,
}

/// An INCLUDE column.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ValueColumn {
    /// `None` if it cannot be summed.
    pub sum: Option<SumType>,
    /// Whether `join` returns raw bytes, not UTF-8 text.
    pub binary: bool,
}

/// A column whose values are whole multiples of 10^-`scale`, fewer than 10^`digits` of them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SumType {
    pub scale: i16,
    pub digits: u8,
}

/// A structure that an index keeps for some protocols.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Store {
    Filter,
    Bins,
    Bloom,
}

/// A set of [`Store`]s: the `store` option.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Stores(u8);

impl StoredIndex {
    /// Draws a build id and a secret.
    pub fn generate(layout: Layout) -> Self {
        let secret = layout.curve.random_scalar(&mut Generator::fresh());
        Self { layout, build: BuildId(random()), secret }
    }

    pub fn encode(&self) -> Vec<u8> {
        let mut writer = Writer::new();
        self.layout.encode(writer.u8(INDEX_VERSION));
        writer.raw(&self.build.0).raw(&*self.secret.0);
        writer.finish_with_checksum()
    }

    pub fn decode(bytes: &[u8]) -> Result<Self> {
        let reader = Reader::stored(bytes);
        reader.require(reader.clone().u8()? == INDEX_VERSION, "unknown metapage format")?;
        let mut body = reader.before_checksum("wrong metapage checksum")?;
        body.u8()?;
        let layout = Layout::decode(&mut body)?;
        let index =
            Self { layout, build: BuildId(body.array()?), secret: Scalar::new(body.array()?) };
        body.finish().map(|()| index)
    }

    pub(crate) fn secret(&self) -> &Scalar {
        &self.secret
    }

    pub(crate) fn tags(&self, digests: &[Digest], host: &dyn Host) -> Result<Vec<Tag>> {
        Tag::of_all(self.layout.curve, &self.secret, digests, host)
    }

    /// A place in an order of rows that says nothing about their values.
    pub(crate) fn row_order(&self, tag: &Tag, row: &[u8]) -> [u8; 16] {
        hash("psi/v1/row-order", &[&*self.secret.0, &tag.0, row])
    }
}

impl Layout {
    pub const FALSE_MATCH_BITS: RangeInclusive<u8> = 8..=60;
    pub const DEFAULT_FALSE_MATCH_BITS: u8 = 40;
    pub const MAX_JOIN_BYTES: RangeInclusive<u16> = 0..=8192;
    pub const DEFAULT_MAX_JOIN_BYTES: u16 = 256;
    /// The most that `join` returns of one key in one column.
    pub const MAX_KEY_BYTES: usize = 4 << 20;
    /// PostgreSQL allows an index 32 columns; this leaves room for builds that allow more.
    pub(crate) const MAX_COLUMNS: usize = 256;

    /// The default options.
    pub fn new(key: KeySchema, values: Vec<ValueColumn>) -> Self {
        Self {
            key,
            values,
            curve: Curve::default(),
            false_match_bits: Self::DEFAULT_FALSE_MATCH_BITS,
            stores: Stores::default(),
            bin_encoding: BinEncoding::default(),
            max_join_bytes: Self::DEFAULT_MAX_JOIN_BYTES,
        }
    }

    pub fn encode(&self, writer: &mut Writer) {
        self.key.encode(writer);
        writer.list(&self.values, |writer, column| {
            writer.bool(column.binary).option(column.sum, |writer, sum| {
                writer.u16(sum.scale as u16).u8(sum.digits);
            });
        });
        writer.u8(self.curve as u8).u8(self.false_match_bits).u8(self.stores.0);
        writer.u8(self.bin_encoding as u8).u16(self.max_join_bytes);
    }

    pub fn decode(reader: &mut Reader) -> Result<Self> {
        let key = KeySchema::decode(reader)?;
        let values = reader.list(Self::MAX_COLUMNS, |reader| {
            let binary = reader.bool()?;
            let sum = reader.option(|reader| {
                let sum = SumType { scale: reader.u16()? as i16, digits: reader.u8()? };
                reader.require(sum.digits <= SumType::MAX_DIGITS, "a column is too wide")?;
                Ok(sum)
            })?;
            Ok(ValueColumn { sum, binary })
        })?;
        let curve = Curve::ALL.get(usize::from(reader.u8()?)).copied();
        let curve = curve.ok_or_else(|| reader.invalid("unknown curve"))?;
        let (false_match_bits, stores) = (reader.u8()?, Stores(reader.u8()?));
        let bin_encoding = BinEncoding::ALL.get(usize::from(reader.u8()?)).copied();
        let bin_encoding = bin_encoding.ok_or_else(|| reader.invalid("unknown bin encoding"))?;
        let max_join_bytes = reader.u16()?;
        reader.require(
            Self::FALSE_MATCH_BITS.contains(&false_match_bits)
                && Self::MAX_JOIN_BYTES.contains(&max_join_bytes),
            "an index option is out of range",
        )?;
        Ok(Self { key, values, curve, false_match_bits, stores, bin_encoding, max_join_bytes })
    }

    /// Whether rows are kept for `join`.
    pub(crate) fn joins(&self) -> bool {
        self.max_join_bytes > 0 && !self.values.is_empty()
    }
}

impl SumType {
    /// With `ROW_BITS` and a sign, this fills 254 bits.
    pub const MAX_DIGITS: u8 = 64;
    /// A table has fewer than 2^40 rows.
    pub(crate) const ROW_BITS: u32 = 40;

    /// Every value's units are smaller in size than this.
    pub(crate) fn limit(self) -> I256 {
        I256::new(10).pow(self.digits.into())
    }

    /// Bits that hold any one value, with its sign.
    pub(crate) fn value_bits(self) -> u32 {
        257 - self.limit().leading_zeros()
    }

    /// Bits that hold any sum over the column, with its sign.
    pub(crate) fn sum_bits(self) -> u32 {
        self.value_bits() + Self::ROW_BITS
    }
}

impl Store {
    const ALL: [Self; 3] = [Self::Filter, Self::Bins, Self::Bloom];
}

impl fmt::Display for Store {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Filter => "filter",
            Self::Bins => "bins",
            Self::Bloom => "bloom",
        })
    }
}

impl Stores {
    pub(crate) const NONE: Self = Self(0);

    pub fn contains(self, store: Store) -> bool {
        self.0 & (1 << store as u8) != 0
    }

    pub(crate) fn with(self, store: Store) -> Self {
        Self(self.0 | (1 << store as u8))
    }
}

impl Default for Stores {
    fn default() -> Self {
        Self::NONE.with(Store::Filter).with(Store::Bins)
    }
}

impl fmt::Display for Stores {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let held = Store::ALL.iter().filter(|store| self.contains(**store));
        f.write_str(&held.map(Store::to_string).collect::<Vec<_>>().join(","))
    }
}

impl FromStr for Stores {
    type Err = Error;

    fn from_str(list: &str) -> Result<Self> {
        list.split(',').map(str::trim).try_fold(Self::NONE, |stores, name| {
            Ok(stores.with(parse_name(name, "store", &Store::ALL)?))
        })
    }
}
