//! What the catalogs say about a data type.

use std::ffi::c_int;

use pgrx::PgTupleDesc;
use pgrx::pg_sys::{self, Oid, SysCacheIdentifier};

use super::{Value, catalog, encoding, versions};

/// A type with any domains over it taken off.
#[derive(Clone, Copy)]
pub struct Type {
    pub(super) oid: Oid,
    pub(super) modifier: i32,
    pub(super) class: Class,
}

/// The types whose representation this crate reads for itself.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Class {
    /// `text` and `varchar`.
    Text,
    /// `char(n)`.
    Char,
    Citext,
    /// `name`, and a literal that was never given a type.
    CString,
    Int2,
    Int4,
    Int8,
    Float4,
    Float8,
    Numeric,
    Uuid,
    Date,
    Bytea,
    Other,
}

impl Class {
    pub fn is_integer(self) -> bool {
        matches!(self, Self::Int2 | Self::Int4 | Self::Int8)
    }

    pub fn is_text(self) -> bool {
        matches!(self, Self::Text | Self::Char | Self::Citext | Self::CString)
    }
}

impl Type {
    pub fn new(mut oid: Oid, mut modifier: i32) -> Self {
        let is_builtin = |oid: Oid| oid.to_u32() < pg_sys::FirstGenbkiObjectId;
        if !is_builtin(oid) {
            // SAFETY: a catalog look-up.
            oid = unsafe { pg_sys::getBaseTypeAndTypmod(oid, &mut modifier) };
        }
        let class = match oid {
            pg_sys::TEXTOID | pg_sys::VARCHAROID => Class::Text,
            pg_sys::BPCHAROID => Class::Char,
            pg_sys::NAMEOID | pg_sys::CSTRINGOID | pg_sys::UNKNOWNOID => Class::CString,
            pg_sys::INT2OID => Class::Int2,
            pg_sys::INT4OID => Class::Int4,
            pg_sys::INT8OID => Class::Int8,
            pg_sys::FLOAT4OID => Class::Float4,
            pg_sys::FLOAT8OID => Class::Float8,
            pg_sys::NUMERICOID => Class::Numeric,
            pg_sys::UUIDOID => Class::Uuid,
            pg_sys::DATEOID => Class::Date,
            pg_sys::BYTEAOID => Class::Bytea,
            _ if !is_builtin(oid) && catalog::is_citext(oid) => Class::Citext,
            _ => Class::Other,
        };
        Self { oid, modifier, class }
    }

    /// The type that SQL means by this text; raises an error if there is none.
    pub fn parse(text: &str) -> Self {
        let (mut oid, mut modifier) = (Oid::INVALID, -1);
        // SAFETY: reads a C string into two locals.
        unsafe { versions::parse_type_string(encoding::c_string(text), &mut oid, &mut modifier) };
        Self::new(oid, modifier)
    }

    /// The enum or `citext` of that name, in the schema or else on the search path.
    pub fn harmless(schema: Option<&str>, name: &str) -> Option<Self> {
        // SAFETY: catalog look-ups that tolerate what is missing; that cache's keys are a name and
        // a schema.
        unsafe {
            let in_schema = schema.and_then(catalog::schema).map(|schema| {
                pg_sys::GetSysCacheOid(
                    SysCacheIdentifier::TYPENAMENSP as c_int,
                    pg_sys::Anum_pg_type_oid as i16,
                    Value::name(name).datum,
                    schema.into(),
                    pg_sys::Datum::null(),
                    pg_sys::Datum::null(),
                )
            });
            let oid = in_schema
                .filter(|oid| *oid != Oid::INVALID)
                .unwrap_or_else(|| pg_sys::TypenameGetTypid(encoding::c_string(name)));
            let ty = (oid != Oid::INVALID).then(|| Self::new(oid, -1))?;
            (ty.oid == oid && (pg_sys::type_is_enum(oid) || ty.class == Class::Citext))
                .then_some(ty)
        }
    }

    /// Whether both have one representation, whatever their declared lengths and scales.
    pub fn is_like(self, other: Self) -> bool {
        self.oid == other.oid
    }

    pub fn has_modifier(self) -> bool {
        self.modifier >= 0
    }

    pub fn without_modifier(self) -> Self {
        Self { modifier: -1, ..self }
    }

    pub fn class(self) -> Class {
        self.class
    }

    /// As it is written in SQL.
    pub fn name(self) -> String {
        // SAFETY: a catalog look-up that returns a C string.
        unsafe {
            encoding::from_c_string(pg_sys::format_type_with_typemod(self.oid, self.modifier))
        }
    }

    /// The precision and scale of a `numeric` that declares them.
    pub fn precision_and_scale(self) -> Option<(u16, i16)> {
        let packed = self.modifier - pg_sys::VARHDRSZ as i32;
        // The scale is a signed number of eleven bits.
        let scale = (packed as i16) << 5 >> 5;
        (self.class == Class::Numeric && packed >= 0).then_some(((packed >> 16) as u16, scale))
    }

    pub fn is_collatable(self) -> bool {
        // SAFETY: a catalog look-up.
        unsafe { pg_sys::type_is_collatable(self.oid) }
    }

    pub fn is_row(self) -> bool {
        // SAFETY: a catalog look-up.
        unsafe { pg_sys::type_is_rowtype(self.oid) }
    }

    /// Whether a value of this type can hold one of the other, at any depth.
    pub fn contains(self, other: Oid) -> bool {
        self.contains_any(&[other])
    }

    /// Whether a value is printed as the present name of a catalog object.
    pub fn prints_object_names(self) -> bool {
        self.contains_any(&[
            pg_sys::ACLITEMOID,
            pg_sys::REGCLASSOID,
            pg_sys::REGCOLLATIONOID,
            pg_sys::REGCONFIGOID,
            pg_sys::REGDICTIONARYOID,
            pg_sys::REGNAMESPACEOID,
            pg_sys::REGOPERATOROID,
            pg_sys::REGOPEROID,
            pg_sys::REGPROCEDUREOID,
            pg_sys::REGPROCOID,
            pg_sys::REGROLEOID,
            pg_sys::REGTYPEOID,
        ])
    }

    fn contains_any(self, others: &[Oid]) -> bool {
        others.contains(&self.oid)
            || self.class == Class::Other && self.parts().iter().any(|p| p.contains_any(others))
    }

    /// The types of an array's elements, a range's bounds or a row's fields.
    fn parts(self) -> Vec<Self> {
        // SAFETY: catalog look-ups; the descriptor is a copy that `PgTupleDesc` frees.
        unsafe {
            let inner = match pg_sys::get_typtype(self.oid) as u8 {
                pg_sys::TYPTYPE_COMPOSITE => {
                    let shape = pg_sys::lookup_rowtype_tupdesc_copy(self.oid, -1);
                    let shape = PgTupleDesc::from_pg_is_copy(shape);
                    let fields = shape.iter().filter(|field| !field.attisdropped);
                    return fields.map(|field| Self::new(field.atttypid, -1)).collect();
                }
                pg_sys::TYPTYPE_RANGE => pg_sys::get_range_subtype(self.oid),
                pg_sys::TYPTYPE_MULTIRANGE => pg_sys::get_multirange_range(self.oid),
                _ => pg_sys::get_element_type(self.oid),
            };
            Vec::from_iter((inner != Oid::INVALID).then(|| Self::new(inner, -1)))
        }
    }

    /// The stored length, whether values are passed by value, and their alignment.
    pub(super) fn storage(self) -> (i16, bool, std::ffi::c_char) {
        let (mut length, mut by_value, mut alignment) = (0, false, 0);
        // SAFETY: a catalog look-up into three locals.
        unsafe {
            pg_sys::get_typlenbyvalalign(self.oid, &mut length, &mut by_value, &mut alignment)
        };
        (length, by_value, alignment)
    }
}
