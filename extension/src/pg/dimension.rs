//! Which types can be dimensions: those whose values the core can compare by their text.

use pgpsi_core::query::DimensionKind;
use pgrx::pg_sys::{self, Oid};

use super::order::{Order, enum_labels};
use super::{Class, Type, encoding};

/// `None` for a column that cannot be a dimension.
pub fn kind(ty: Type, collation: Oid) -> Option<DimensionKind> {
    Some(match (ty.class, ty.oid) {
        (Class::Text | Class::Char | Class::CString, _) => match Order::of(ty, collation) {
            Order::Text { collation, .. } if collation.is_deterministic => DimensionKind::Text {
                is_padded: ty.class == Class::Char,
                is_bytewise: collation.is_bytewise() && encoding::is_utf8(),
            },
            _ => return None,
        },
        (Class::Int2 | Class::Int4 | Class::Int8 | Class::Numeric, _) => DimensionKind::Number,
        (Class::Uuid, _) => DimensionKind::Uuid,
        (Class::Date, _) => DimensionKind::Date,
        (_, pg_sys::BOOLOID) => DimensionKind::Boolean,
        (_, pg_sys::TIMESTAMPOID) => DimensionKind::Timestamp,
        (_, pg_sys::TIMESTAMPTZOID) => DimensionKind::TimestampTz,
        // SAFETY: a catalog look-up.
        (_, oid) if unsafe { pg_sys::type_is_enum(oid) } => DimensionKind::Enum(enum_labels(oid)),
        _ => return None,
    })
}
