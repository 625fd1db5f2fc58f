//! Datums that know their type.

use std::borrow::Cow;
use std::ffi::CStr;
use std::{ptr, slice};

use pgrx::PgTupleDesc;
use pgrx::pg_sys::{self, Datum, Oid};

use super::{Class, Type, encoding};

unsafe extern "C-unwind" {
    fn datumIsEqual(a: Datum, b: Datum, by_value: bool, length: i32) -> bool;
    fn psi_fetch_external(value: *mut pg_sys::varlena, result: *mut pg_sys::varlena) -> bool;
}

/// A value that is not NULL. Reading it as a type that it does not have panics.
#[derive(Clone, Copy)]
pub struct Value {
    pub(super) datum: Datum,
    ty: Type,
}

impl Value {
    /// # Safety
    /// The datum must be a live value of that type.
    pub(super) unsafe fn new(datum: Datum, ty: Type) -> Self {
        Self { datum, ty }
    }

    fn builtin(datum: impl Into<Datum>, ty: Oid) -> Self {
        Self { datum: datum.into(), ty: Type::new(ty, -1) }
    }

    /// The result of a function that returns `void`.
    pub fn void() -> Self {
        Self::builtin(0, pg_sys::VOIDOID)
    }

    pub(super) fn internal<T>(pointer: *mut T) -> Self {
        Self::builtin(pointer, pg_sys::INTERNALOID)
    }

    /// A `name`, cut to length as identifiers are.
    pub fn name(name: &str) -> Self {
        let text = Datum::from(encoding::c_string(name));
        // SAFETY: `namein` takes a C string.
        let name =
            unsafe { pg_sys::OidFunctionCall1Coll(pg_sys::F_NAMEIN.into(), Oid::INVALID, text) };
        Self::builtin(name, pg_sys::NAMEOID)
    }

    /// A `numeric` from its decimal text.
    pub fn numeric(text: &str) -> Self {
        super::text_form::parse(Type::new(pg_sys::NUMERICOID, -1), text)
    }

    pub fn jsonb(text: &str) -> Self {
        super::text_form::parse(Type::new(pg_sys::JSONBOID, -1), text)
    }

    /// Of a `jsonb`.
    pub fn json_text(self) -> String {
        assert_eq!(self.ty.oid, pg_sys::JSONBOID);
        super::text_form::Printer::new(self.ty).print(&self).into_owned()
    }

    pub fn text_array(items: impl IntoIterator<Item = impl ToString>) -> Self {
        let items = items.into_iter().map(|item| Self::from(item.to_string().as_str()));
        Self::array(items, pg_sys::TEXTOID, pg_sys::TEXTARRAYOID)
    }

    pub fn int2_array(items: impl IntoIterator<Item = i16>) -> Self {
        Self::array(items.into_iter().map(Self::from), pg_sys::INT2OID, pg_sys::INT2ARRAYOID)
    }

    fn array(items: impl Iterator<Item = Self>, element: Oid, array: Oid) -> Self {
        let mut datums: Vec<Datum> = items.map(|item| item.datum).collect();
        let (length, by_value, alignment) = Type::new(element, -1).storage();
        let (first, count) = (datums.as_mut_ptr(), datums.len() as i32);
        // SAFETY: both callers pass items of the element type.
        let datum = unsafe {
            pg_sys::construct_array(first, count, element, length.into(), by_value, alignment)
        };
        Self::builtin(datum, array)
    }

    pub fn ty(self) -> Type {
        self.ty
    }

    /// An `oid`, or any type that is stored as one.
    pub fn oid(self) -> Oid {
        Oid::from(self.datum.value() as u32)
    }

    pub fn boolean(self) -> bool {
        self.datum.value() as u8 != 0
    }

    /// An integer, or a date's number of days.
    pub fn integer(self) -> i64 {
        let bits = self.datum.value();
        match self.ty.class {
            Class::Int2 => (bits as i16).into(),
            Class::Int4 | Class::Date => (bits as i32).into(),
            Class::Int8 => bits as i64,
            class => panic!("{class:?} is not an integer"),
        }
    }

    /// A `timestamptz`, in microseconds.
    pub fn timestamp(self) -> i64 {
        assert_eq!(self.ty.oid, pg_sys::TIMESTAMPTZOID);
        self.datum.value() as i64
    }

    pub fn float(self) -> f64 {
        match self.ty.class {
            Class::Float4 => f32::from_bits(self.datum.value() as u32).into(),
            Class::Float8 => f64::from_bits(self.datum.value() as u64),
            class => panic!("{class:?} is not a float"),
        }
    }

    /// The contents of a `bytea` or `uuid`, text in the database's encoding, or a `numeric`'s
    /// decimal text.
    pub fn bytes(&self) -> &[u8] {
        // SAFETY: the class says how the datum is laid out.
        unsafe {
            match self.ty.class {
                Class::Text | Class::Char | Class::Citext | Class::Bytea => {
                    let plain = pg_sys::pg_detoast_datum_packed(self.datum.cast_mut_ptr());
                    pgrx::varlena_to_byte_slice(plain)
                }
                Class::CString => CStr::from_ptr(self.datum.cast_mut_ptr()).to_bytes(),
                Class::Uuid => slice::from_raw_parts(self.datum.cast_mut_ptr(), 16),
                Class::Numeric => {
                    let output = pg_sys::F_NUMERIC_OUT.into();
                    CStr::from_ptr(pg_sys::OidOutputFunctionCall(output, self.datum)).to_bytes()
                }
                class => panic!("{class:?} has no plain bytes"),
            }
        }
    }

    /// [`Value::bytes`] as UTF-8.
    pub fn text(&self) -> Cow<'_, str> {
        encoding::to_utf8_lossy(self.bytes())
    }

    /// A `bytea`'s contents, copied once however they are stored.
    pub fn to_vec(self) -> Vec<u8> {
        assert_eq!(self.ty.class, Class::Bytea);
        let size = self.size();
        let mut bytes = Vec::<u8>::with_capacity(size);
        let header = bytes.as_mut_ptr().wrapping_sub(pg_sys::VARHDRSZ);
        // SAFETY: on success exactly `size` bytes are written, all after the header's place.
        unsafe {
            let fetch = || psi_fetch_external(self.datum.cast_mut_ptr(), header.cast());
            match pg_sys::ffi::pg_guard_ffi_boundary(fetch) {
                true => bytes.set_len(size),
                false => bytes.extend_from_slice(self.bytes()),
            }
        }
        bytes
    }

    /// The size of a variable-length value's contents, without fetching them; else 0.
    pub fn size(self) -> usize {
        if self.ty.class != Class::Bytea && self.ty.storage().0 != -1 {
            return 0;
        }
        // SAFETY: the datum is a varlena.
        unsafe { pg_sys::toast_raw_datum_size(self.datum) - pg_sys::VARHDRSZ }
    }

    /// A copy of a variable-length value, in the current memory context.
    pub(super) fn copy(self) -> Self {
        assert_eq!(self.ty.storage().0, -1);
        // SAFETY: the datum is a varlena.
        let copy = unsafe { pg_sys::pg_detoast_datum_copy(self.datum.cast_mut_ptr()) };
        Self { datum: copy.into(), ..self }
    }

    /// Whether both are stored as the same bytes, which implies that they are equal.
    pub fn is_identical(self, other: Self) -> bool {
        let (length, by_value, _) = self.ty.storage();
        // SAFETY: both datums are of the type described.
        self.ty.oid == other.ty.oid
            && unsafe {
                let compare = || datumIsEqual(self.datum, other.datum, by_value, length.into());
                pg_sys::ffi::pg_guard_ffi_boundary(compare)
            }
    }

    /// The elements of an array of any shape, which live in the current memory context.
    pub fn elements(self) -> Vec<Option<Self>> {
        // SAFETY: the datum is checked to be an array, whose header names its element type.
        // PostgreSQL fills both lists with `count` items.
        unsafe {
            assert!(pg_sys::get_element_type(self.ty.oid) != Oid::INVALID, "not an array");
            let array = pg_sys::pg_detoast_datum_copy(self.datum.cast_mut_ptr());
            let array = array.cast::<pg_sys::ArrayType>();
            let ty = Type::new((*array).elemtype, -1);
            let (length, by_value, alignment) = ty.storage();
            let (mut datums, mut nulls, mut count) = (ptr::null_mut(), ptr::null_mut(), 0);
            pg_sys::deconstruct_array(
                array,
                (*array).elemtype,
                length.into(),
                by_value,
                alignment,
                &mut datums,
                &mut nulls,
                &mut count,
            );
            let element = |i| (!*nulls.add(i)).then(|| Self { datum: *datums.add(i), ty });
            (0..count as usize).map(element).collect()
        }
    }

    /// The fields of a row.
    pub fn fields(self) -> Vec<Option<Self>> {
        assert!(self.ty.is_row(), "not a row");
        // SAFETY: the datum is a tuple, whose header names its descriptor; `PgTupleDesc`
        // releases that.
        unsafe {
            let header: pg_sys::HeapTupleHeader =
                pg_sys::pg_detoast_datum(self.datum.cast_mut_ptr()).cast();
            let names = (*header).t_choice.t_datum;
            let shape = pg_sys::lookup_rowtype_tupdesc(names.datum_typeid, names.datum_typmod);
            let attributes = PgTupleDesc::from_pg(shape);
            let live = attributes.iter().filter(|field| !field.attisdropped);
            // The server's own reader refuses a row from before a change to its type.
            live.map(|field| {
                let mut is_null = false;
                let datum = pg_sys::GetAttributeByNum(header, field.attnum, &mut is_null);
                (!is_null).then(|| Self::new(datum, Type::new(field.atttypid, field.atttypmod)))
            })
            .collect()
        }
    }
}

impl From<Oid> for Value {
    fn from(oid: Oid) -> Self {
        Self::builtin(oid, pg_sys::OIDOID)
    }
}

impl From<bool> for Value {
    fn from(value: bool) -> Self {
        Self::builtin(value, pg_sys::BOOLOID)
    }
}

impl From<i16> for Value {
    fn from(value: i16) -> Self {
        Self::builtin(value, pg_sys::INT2OID)
    }
}

impl From<i32> for Value {
    fn from(value: i32) -> Self {
        Self::builtin(value, pg_sys::INT4OID)
    }
}

impl From<i64> for Value {
    fn from(value: i64) -> Self {
        Self::builtin(value, pg_sys::INT8OID)
    }
}

impl From<&str> for Value {
    fn from(text: &str) -> Self {
        // SAFETY: the argument is a C string.
        Self::builtin(unsafe { pg_sys::cstring_to_text(encoding::c_string(text)) }, pg_sys::TEXTOID)
    }
}

impl From<&[u8]> for Value {
    fn from(bytes: &[u8]) -> Self {
        let length = i32::try_from(bytes.len()).expect("a bytea is shorter than 2 GB");
        // SAFETY: copies `length` bytes, whatever they are, behind a varlena header.
        let copy = unsafe { pg_sys::cstring_to_text_with_len(bytes.as_ptr().cast(), length) };
        Self::builtin(copy, pg_sys::BYTEAOID)
    }
}
