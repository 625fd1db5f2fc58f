//! The `WITH (...)` options of an index.

use std::fmt::Display;
use std::ops::RangeInclusive;
use std::str::FromStr;

use pgpsi_core::key::{self, Hash, Rule};
use pgpsi_core::store::{BinEncoding, Curve, Layout, Store, Stores};
use pgpsi_core::{Error, ErrorKind, Result};

const SCALES: RangeInclusive<i16> = 0..=30;

/// As for any column.
const MAX_NAME_BYTES: usize = 63;

/// Each option as it is declared, or its default. They are in force from the next build on.
pub struct Options {
    /// One rule for every text column of the key, or one for each of its columns.
    pub normalize: Vec<Rule>,
    /// Likewise, where `bytea` counts as text.
    pub hash: Vec<Hash>,
    pub phone_region: Option<String>,
    /// One for each key column, or none. These alone are in force at once.
    pub key_names: Vec<String>,
    pub stores: Stores,
    pub curve: Curve,
    pub false_match_bits: u8,
    pub bin_encoding: BinEncoding,
    pub max_join_bytes: u16,
    pub scale: Option<i16>,
}

impl Options {
    /// Reads a list of `name=value`.
    pub fn parse(list: &[String]) -> Result<Self> {
        let mut options = Self {
            normalize: vec![Rule::None],
            hash: vec![Hash::None],
            phone_region: None,
            key_names: Vec::new(),
            stores: Stores::default(),
            curve: Curve::default(),
            false_match_bits: Layout::DEFAULT_FALSE_MATCH_BITS,
            bin_encoding: BinEncoding::default(),
            max_join_bytes: Layout::DEFAULT_MAX_JOIN_BYTES,
            scale: None,
        };
        let mut seen = Vec::new();
        for (name, value) in list.iter().map(|item| item.split_once('=').unwrap_or((item, ""))) {
            if seen.contains(&name) {
                return Err(invalid(format!("parameter \"{name}\" specified more than once")));
            }
            seen.push(name);
            options.set(name, value)?;
        }
        if options.bin_encoding != BinEncoding::default() && !options.stores.contains(Store::Bins) {
            return Err(invalid("parameter \"bin_encoding\" needs the store bins".into())
                .with_hint("Add bins to store, or leave bin_encoding out."));
        }
        Ok(options)
    }

    fn set(&mut self, name: &str, value: &str) -> Result<()> {
        match name {
            "normalize" => self.normalize = list(value)?,
            "hash" => self.hash = list(value)?,
            "key_names" => self.key_names = names(value)?,
            "phone_region" => {
                // Normalising anything at all checks the region.
                key::normalize("", Rule::Phone, Some(value))?;
                self.phone_region = Some(value.into());
            }
            "store" => self.stores = value.parse()?,
            "curve" => self.curve = value.parse()?,
            "false_match_bits" => {
                self.false_match_bits = number(name, value, Layout::FALSE_MATCH_BITS)?
            }
            "max_join_bytes" => self.max_join_bytes = number(name, value, Layout::MAX_JOIN_BYTES)?,
            "scale" => self.scale = Some(number(name, value, SCALES)?),
            "bin_encoding" => self.bin_encoding = value.parse()?,
            _ => {
                return Err(invalid(format!("unrecognized parameter \"{name}\"")).with_hint(
                    "A psi index takes normalize, phone_region, store, curve, false_match_bits, \
                     bin_encoding, max_join_bytes, scale, hash and key_names.",
                ));
            }
        }
        Ok(())
    }
}

fn list<T: FromStr<Err = Error>>(value: &str) -> Result<Vec<T>> {
    value.split(',').map(str::parse).collect()
}

fn names(value: &str) -> Result<Vec<String>> {
    let names: Vec<String> = value.split(',').map(|name| name.trim().into()).collect();
    let is_fit = |(at, name): (usize, &String)| {
        (1..=MAX_NAME_BYTES).contains(&name.len()) && !names[..at].contains(name)
    };
    if names.iter().enumerate().all(is_fit) {
        return Ok(names);
    }
    Err(invalid(format!("invalid value for parameter \"key_names\": {value}")).with_detail(
        format!(
            "It takes distinct names of 1 to {MAX_NAME_BYTES} bytes, with commas between them."
        ),
    ))
}

fn number<T: FromStr + PartialOrd + Display>(
    name: &str,
    value: &str,
    range: RangeInclusive<T>,
) -> Result<T> {
    value.trim().parse().ok().filter(|number| range.contains(number)).ok_or_else(|| {
        let (least, most) = (range.start(), range.end());
        invalid(format!("invalid value for parameter \"{name}\": {value}"))
            .with_detail(format!("Valid values are the integers from {least} to {most}."))
    })
}

fn invalid(message: String) -> Error {
    Error::new(ErrorKind::InvalidArgument, message)
}
