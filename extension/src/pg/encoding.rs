//! Text between the database's encoding and UTF-8.

use std::borrow::Cow;
use std::ffi::{CStr, c_char, c_int};

use pgrx::pg_sys::{self, Oid};

const UTF8: c_int = pg_sys::pg_enc::PG_UTF8 as c_int;
const SQL_ASCII: c_int = pg_sys::pg_enc::PG_SQL_ASCII as c_int;

unsafe extern "C-unwind" {
    fn FindDefaultConversion(schema: Oid, from: c_int, to: c_int) -> Oid;
}

/// Text that has no exact UTF-8 form, with U+FFFD for each character that has none.
pub struct Lossy(pub String);

/// Converts text of the database's encoding. Never raises an error, so a trigger may call it.
pub fn to_utf8(bytes: &[u8]) -> Result<Cow<'_, str>, Lossy> {
    // SAFETY: reads a setting of the connection.
    let database = || unsafe { pg_sys::GetDatabaseEncoding() };
    if bytes.is_ascii() || [UTF8, SQL_ASCII].contains(&database()) {
        let lossy = |_| Lossy(String::from_utf8_lossy(bytes).into_owned());
        return str::from_utf8(bytes).map(Cow::Borrowed).map_err(lossy);
    }
    convert(bytes, database()).map(Cow::Owned)
}

/// Whether all of the database's text has a UTF-8 form.
pub fn is_utf8() -> bool {
    // SAFETY: reads a setting of the connection.
    unsafe { pg_sys::GetDatabaseEncoding() == UTF8 }
}

/// [`to_utf8`], taking what it can get.
pub fn to_utf8_lossy(bytes: &[u8]) -> Cow<'_, str> {
    to_utf8(bytes).unwrap_or_else(|lossy| Cow::Owned(lossy.0))
}

/// A name or other C string of the database's encoding.
///
/// # Safety
/// `text` must be a C string.
pub(super) unsafe fn from_c_string(text: *const c_char) -> String {
    // SAFETY: the caller vouches for the pointer.
    to_utf8_lossy(unsafe { CStr::from_ptr(text) }.to_bytes()).into_owned()
}

/// A C string in the database's encoding and the current memory context.
pub(super) fn c_string(text: &str) -> *mut c_char {
    // SAFETY: the copy is bounded by the length and ends in a zero; the conversion returns
    // either that copy or a new C string.
    unsafe {
        let copy = pg_sys::pnstrdup(text.as_ptr().cast(), text.len());
        pg_sys::pg_any_to_server(copy, CStr::from_ptr(copy).count_bytes() as c_int, UTF8)
    }
}

/// Writes each character that the database's encoding lacks as `\u{5317}`, so that it can be kept.
pub fn escape_missing(text: &str) -> String {
    // SAFETY: reads a setting of the connection.
    let database = unsafe { pg_sys::GetDatabaseEncoding() };
    if text.is_ascii() || [UTF8, SQL_ASCII].contains(&database) {
        return text.into();
    }
    let function = builtin_conversion(UTF8, database);
    let written = |character: char| {
        let (own, mut buffer) = (character.to_string(), [0; 32]);
        let is_kept = character.is_ascii()
            || convert_start(function, [UTF8, database], own.as_bytes(), &mut buffer) > 0;
        if is_kept { own } else { character.escape_unicode().to_string() }
    };
    text.chars().map(written).collect()
}

/// That sign for a message, which would fail in an encoding that lacks it.
pub fn plus_minus() -> &'static str {
    // SAFETY: reads the session's state.
    let of_client = unsafe { pg_sys::pg_get_client_encoding() };
    if is_utf8() && of_client == UTF8 { "±" } else { "+/-" }
}

fn convert(mut rest: &[u8], encoding: c_int) -> Result<String, Lossy> {
    const STEP_BYTES: usize = 1 << 16;
    let function = builtin_conversion(encoding, UTF8);
    let growth = pg_sys::MAX_CONVERSION_GROWTH as usize;
    let mut buffer = vec![0; rest.len().min(STEP_BYTES) * growth + 1];
    let (mut text, mut exact) = (String::with_capacity(rest.len()), true);
    while let Some(&first) = rest.first() {
        let step = &rest[..rest.len().min(STEP_BYTES)];
        let mut used = convert_start(function, [encoding, UTF8], step, &mut buffer);
        if used > 0 {
            text += &CStr::from_bytes_until_nul(&buffer).unwrap_or_default().to_string_lossy();
        } else {
            // SAFETY: in a server encoding the first byte alone gives a character's length.
            used = unsafe { pg_sys::pg_encoding_mblen(encoding, rest.as_ptr().cast()) } as usize;
            exact &= first.is_ascii();
            text.push(if first.is_ascii() { first.into() } else { char::REPLACEMENT_CHARACTER });
        }
        rest = rest.get(used..).unwrap_or_default();
    }
    if exact { Ok(text) } else { Err(Lossy(text)) }
}

/// Through `search_path` a session could pick another. It is invalid if there is none.
fn builtin_conversion(from: c_int, to: c_int) -> Oid {
    let builtin = Oid::from(pg_sys::PG_CATALOG_NAMESPACE);
    // SAFETY: a catalog look-up, behind the boundary that catches its errors.
    unsafe { pg_sys::ffi::pg_guard_ffi_boundary(|| FindDefaultConversion(builtin, from, to)) }
}

/// Converts as much as it can into a C string in `buffer`, and returns how many bytes that was.
fn convert_start(function: Oid, [from, to]: [c_int; 2], bytes: &[u8], buffer: &mut [u8]) -> usize {
    if function == Oid::INVALID {
        return 0;
    }
    // SAFETY: both lengths are the buffers' own, and the source is only read.
    unsafe {
        pg_sys::pg_do_encoding_conversion_buf(
            function,
            from,
            to,
            bytes.as_ptr().cast_mut(),
            bytes.len() as c_int,
            buffer.as_mut_ptr(),
            buffer.len() as c_int,
            true,
        ) as usize
    }
}
