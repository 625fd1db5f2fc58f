//! Values as text that no setting of the session affects.
//!
//! Removing a row must log the very bytes that adding it did, whoever does either.

use std::borrow::Cow;
use std::ffi::{CStr, c_int};
use std::ptr;

use pgrx::pg_sys::{self, Oid};

use super::{Type, Value, encoding, session};

const BYTEA_OUTPUT_HEX: c_int = 1;
const XMLBINARY_BASE64: c_int = 0;
const XMLOPTION_CONTENT: c_int = 1;

unsafe extern "C" {
    static mut bytea_output: c_int;
    static mut xmlbinary: c_int;
    static mut xmloption: c_int;
}

/// Prints values of one type, for as long as the memory context it was made in lasts.
pub struct Printer {
    ty: Type,
    output: *mut pg_sys::FmgrInfo,
    has_money: bool,
}

impl Printer {
    pub fn new(ty: Type) -> Self {
        let mut output = ptr::null_mut::<pg_sys::FmgrInfo>();
        if !ty.class.is_text() && !ty.class.is_integer() {
            let (mut function, mut is_varlena) = (Oid::INVALID, false);
            // SAFETY: catalog look-ups into memory of the right size.
            unsafe {
                pg_sys::getTypeOutputInfo(ty.oid, &mut function, &mut is_varlena);
                output = pg_sys::palloc0(size_of::<pg_sys::FmgrInfo>()).cast();
                pg_sys::fmgr_info(function, output);
            }
        }
        Self { ty, output, has_money: ty.contains(pg_sys::MONEYOID) }
    }

    pub fn print<'a>(&self, value: &'a Value) -> Cow<'a, str> {
        assert!(value.ty().oid == self.ty.oid, "a value of another type");
        if self.ty.class.is_text() {
            return value.text();
        }
        if self.output.is_null() {
            return value.integer().to_string().into();
        }
        // SAFETY: the function is the type's own, and returns a C string.
        let print =
            || unsafe { CStr::from_ptr(pg_sys::OutputFunctionCall(self.output, value.datum)) };
        encoding::to_utf8_lossy(with_fixed_settings(self.has_money, print).to_bytes())
    }
}

/// Reads what a [`Printer`] printed.
pub fn parse(ty: Type, text: &str) -> Value {
    // SAFETY: the function is the type's own, and takes a C string.
    with_fixed_settings(ty.contains(pg_sys::MONEYOID), || unsafe {
        let (mut function, mut parameter) = (Oid::INVALID, Oid::INVALID);
        pg_sys::getTypeInputInfo(ty.oid, &mut function, &mut parameter);
        let text = encoding::c_string(text);
        Value::new(pg_sys::OidInputFunctionCall(function, text, parameter, ty.modifier), ty)
    })
}

/// `jsonb_build_object` of names and values, under the session's own settings.
pub fn json_object(fields: &[(&str, Option<Value>)]) -> Value {
    let (no_collation, jsonb) = (Oid::INVALID, pg_sys::JSONBOID);
    let values = fields.iter().flat_map(|&(name, value)| [Some(Value::from(name)), value]);
    // SAFETY: builds and evaluates a call whose constants carry their own types; the result of
    // `evaluate_expr` is a constant, and this function's is never NULL.
    unsafe {
        let mut arguments = ptr::null_mut();
        for value in values {
            let constant = match value {
                None => pg_sys::makeNullConst(pg_sys::TEXTOID, -1, no_collation),
                Some(value) => value.constant(),
            };
            arguments = pg_sys::lappend(arguments, constant.cast());
        }
        let function = pg_sys::F_JSONB_BUILD_OBJECT_ANY.into();
        let form = pg_sys::CoercionForm::COERCE_EXPLICIT_CALL;
        let call =
            pg_sys::makeFuncExpr(function, jsonb, arguments, no_collation, no_collation, form);
        let result = pg_sys::evaluate_expr(call.cast(), jsonb, -1, no_collation);
        Value::new((*result.cast::<pg_sys::Const>()).constvalue, Type::new(jsonb, -1))
    }
}

/// Only `money` goes through the settings' machinery, which costs more than a row's logging.
///
/// The body must not change a setting itself, as a user's function may.
pub(super) fn with_fixed_settings<T>(has_money: bool, body: impl FnOnce() -> T) -> T {
    let _restore = Variables::fixed().install();
    if !has_money {
        return body();
    }
    // SAFETY: the setting is undone at the end of its nesting level, here or by the abort.
    unsafe {
        let level = pg_sys::NewGUCNestLevel();
        session::set_for_nesting_level(c"lc_monetary", c"C");
        let result = body();
        pg_sys::AtEOXact_GUC(true, level);
        result
    }
}

/// The variables behind the settings that input and output functions read.
struct Variables {
    date_style: c_int,
    interval_style: c_int,
    time_zone: *mut pg_sys::pg_tz,
    extra_float_digits: c_int,
    bytea_output: c_int,
    xml_binary: c_int,
    xml_option: c_int,
    array_nulls: bool,
    quote_all_identifiers: bool,
}

/// Puts the session's values back when dropped, also during an error.
struct Restore(Variables);

impl Variables {
    fn fixed() -> Self {
        thread_local! {
            // SAFETY: this zone needs no file, and zones are never freed.
            static GMT: *mut pg_sys::pg_tz = unsafe { pg_sys::pg_tzset(c"GMT".as_ptr()) };
        }
        Self {
            date_style: pg_sys::USE_ISO_DATES as c_int,
            interval_style: pg_sys::INTSTYLE_POSTGRES as c_int,
            time_zone: GMT.with(|zone| *zone),
            extra_float_digits: 1,
            bytea_output: BYTEA_OUTPUT_HEX,
            xml_binary: XMLBINARY_BASE64,
            xml_option: XMLOPTION_CONTENT,
            array_nulls: true,
            quote_all_identifiers: false,
        }
    }

    fn install(mut self) -> Restore {
        self.swap();
        Restore(self)
    }

    fn swap(&mut self) {
        // SAFETY: plain variables of this thread, each given a value that its setting allows.
        unsafe {
            ptr::swap(&raw mut pg_sys::DateStyle, &mut self.date_style);
            ptr::swap(&raw mut pg_sys::IntervalStyle, &mut self.interval_style);
            ptr::swap(&raw mut pg_sys::session_timezone, &mut self.time_zone);
            ptr::swap(&raw mut pg_sys::extra_float_digits, &mut self.extra_float_digits);
            ptr::swap(&raw mut bytea_output, &mut self.bytea_output);
            ptr::swap(&raw mut xmlbinary, &mut self.xml_binary);
            ptr::swap(&raw mut xmloption, &mut self.xml_option);
            ptr::swap(&raw mut pg_sys::Array_nulls, &mut self.array_nulls);
            ptr::swap(&raw mut pg_sys::quote_all_identifiers, &mut self.quote_all_identifiers);
        }
    }
}

impl Drop for Restore {
    fn drop(&mut self) {
        self.0.swap();
    }
}
