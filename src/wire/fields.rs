//! Tagged fields, by which a message grows without a new version.
//!
//! A field is a tag and a byte string, and the tags of a message rise. A tag is twice the field's
//! number, plus one if the field is *required*. A reader skips an optional field that it does not
//! know, and refuses the message for a required one.
//!
//! So make a field required if ignoring it would give a wrong answer or break a promise, and leave
//! it out of the messages that do not need it. An older peer then loses only the new feature.

use super::Side;
use crate::codec::{Reader, Writer};
use crate::error::{Error, Result};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Field {
    tag: u64,
}

#[derive(Default)]
pub(crate) struct FieldWriter {
    written: Writer,
    last: Option<Field>,
}

/// The fields of a message that its reader knows.
pub(crate) struct Fields<'a>(Vec<(Field, &'a [u8])>);

impl Field {
    pub const fn optional(number: u64) -> Self {
        Self { tag: 2 * number }
    }

    pub const fn required(number: u64) -> Self {
        Self { tag: 2 * number + 1 }
    }

    fn number(self) -> u64 {
        self.tag / 2
    }

    fn is_required(self) -> bool {
        self.tag % 2 == 1
    }
}

impl FieldWriter {
    pub fn put(&mut self, field: Field, write: impl FnOnce(&mut Writer)) {
        assert!(self.last.replace(field) < Some(field), "fields go in the order of their numbers");
        let mut value = Writer::new();
        write(&mut value);
        self.written.varint(field.tag).bytes(&value.0);
    }

    pub fn finish(self) -> Vec<u8> {
        self.written.finish()
    }
}

impl<'a> Fields<'a> {
    /// Fails if a required field is not among those that `this` side knows.
    pub fn read(bytes: &'a [u8], known: &[Field], this: Side) -> Result<Self> {
        let (mut reader, mut fields, mut last) = (Reader::message(bytes), Vec::new(), None);
        while !reader.is_empty() {
            let (field, value) = (Field { tag: reader.varint()? }, reader.bytes()?);
            reader.require(last.replace(field) < Some(field), "the fields are out of order")?;
            if known.contains(&field) {
                fields.push((field, value));
            } else if field.is_required() {
                return Err(this.is_too_old().with_detail(format!(
                    "The other side needs field {}, which pg_psi {} does not know.",
                    field.number(),
                    env!("CARGO_PKG_VERSION"),
                )));
            }
        }
        Ok(Self(fields))
    }

    /// Gives the field, if it was sent, to `read`, which must use all of it.
    pub fn get<T>(
        &self,
        field: Field,
        read: impl FnOnce(&mut Reader<'a>) -> Result<T>,
    ) -> Result<Option<T>> {
        let Some((_, value)) = self.0.iter().find(|(sent, _)| *sent == field) else {
            return Ok(None);
        };
        let mut reader = Reader::message(value);
        let value = read(&mut reader)?;
        reader.finish().map(|()| Some(value))
    }

    /// [`Self::get`] for a field that every such message has.
    pub fn expect<T>(
        &self,
        field: Field,
        read: impl FnOnce(&mut Reader<'a>) -> Result<T>,
    ) -> Result<T> {
        self.get(field, read)?.ok_or_else(|| Error::malformed("a field is missing"))
    }
}
