//! Calls from PostgreSQL into this library, and the errors that go back.

use std::ffi::c_char;
use std::{ptr, vec};

use pgpsi_core::{Condition, Error, ErrorKind, Result};
use pgrx::pg_sys::{self, Datum};

use super::{Type, Value, encoding, give_to_context, in_context};

unsafe extern "C-unwind" {
    fn psi_report(
        level: i32,
        sqlstate: *const c_char,
        message: *const c_char,
        detail: *const c_char,
        hint: *const c_char,
        constraint: *const c_char,
    );
}

/// One call of a function that the install script declares.
pub struct Call(pub(super) pg_sys::FunctionCallInfo);

/// A row of a set-returning function's result.
pub type Row = Vec<Option<Value>>;

/// Exports `symbol => handler` pairs to the install script.
///
/// Under `value` a handler is a `fn(&Call) -> Result<Option<Value>>`, and under `rows` a
/// `fn(&Call) -> Result<Vec<Row>>`.
macro_rules! sql_functions {
    ($($shape:ident $symbol:literal => $handler:path;)*) => {$(
        #[allow(unsafe_code)]
        const _: () = {
            use pgrx::pg_sys;

            #[unsafe(export_name = concat!("pg_finfo_", $symbol))]
            extern "C" fn convention() -> &'static pg_sys::Pg_finfo_record {
                &pg_sys::Pg_finfo_record { api_version: 1 }
            }

            #[unsafe(export_name = $symbol)]
            unsafe extern "C-unwind" fn function(info: pg_sys::FunctionCallInfo) -> pg_sys::Datum {
                // SAFETY: only the function manager calls this.
                unsafe { $crate::pg::call::$shape(info, $handler) }
            }
        };
    )*};
}
pub(crate) use sql_functions;

impl Call {
    /// The argument at `position`, unless it is NULL.
    pub fn argument(&self, position: usize) -> Option<Value> {
        // SAFETY: the call has `nargs` arguments, of the types that its expression gives. Type
        // input and libpq's fast path have none that does, and pass the declared types.
        unsafe {
            let argument = (*self.0).args.as_slice((*self.0).nargs as usize)[position];
            let flinfo = (*self.0).flinfo;
            let mut ty = pg_sys::get_fn_expr_argtype(flinfo, position as i32);
            if ty == pg_sys::InvalidOid {
                let (mut declared, mut count) = (ptr::null_mut(), 0);
                pg_sys::get_func_signature((*flinfo).fn_oid, &mut declared, &mut count);
                ty = std::slice::from_raw_parts(declared, count as usize)[position];
            }
            (!argument.isnull).then(|| Value::new(argument.value, Type::new(ty, -1)))
        }
    }

    /// Fewer than this library knows, until the extension has been updated to it.
    pub fn argument_count(&self) -> usize {
        // SAFETY: the call's information is valid.
        unsafe { (*self.0).nargs as usize }
    }

    /// An argument that may not be NULL.
    pub fn required(&self, position: usize, name: &str) -> Result<Value> {
        let missing = || format!("argument \"{name}\" must not be null");
        self.argument(position).ok_or_else(|| Error::new(ErrorKind::InvalidArgument, missing()))
    }
}

/// The elements of a `text[]` argument.
pub fn strings(list: Value, argument: &str) -> Result<Vec<String>> {
    let strings = list.elements().into_iter().map(|item| Some(item?.text().into_owned()));
    strings.collect::<Option<_>>().ok_or_else(|| {
        Error::new(
            ErrorKind::InvalidArgument,
            format!("argument \"{argument}\" must not contain nulls"),
        )
    })
}

/// Serves a function that returns one value.
///
/// # Safety
/// `info` must be the function manager's.
pub unsafe fn value(
    info: pg_sys::FunctionCallInfo,
    handler: fn(&Call) -> Result<Option<Value>>,
) -> Datum {
    let result = enter(|| handler(&Call(info)));
    // SAFETY: `info` is valid. A trigger must answer with a null pointer, never with NULL.
    unsafe {
        let is_trigger = pgrx::is_a((*info).context, pg_sys::NodeTag::T_TriggerData);
        (*info).isnull = result.is_none() && !is_trigger;
    }
    result.map_or(Datum::null(), |value| value.datum)
}

/// Serves a set-returning function: the first call computes all rows, and each returns one.
///
/// # Safety
/// `info` must be the function manager's.
pub unsafe fn rows(
    info: pg_sys::FunctionCallInfo,
    handler: fn(&Call) -> Result<Vec<Row>>,
) -> Datum {
    // SAFETY: `init_MultiFuncCall` checks that the caller accepts a set. The rows and the
    // iterator over them belong to the context that lasts until `end_MultiFuncCall`.
    enter(|| unsafe {
        if (*(*info).flinfo).fn_extra.is_null() {
            let state = pg_sys::init_MultiFuncCall(info);
            let context = (*state).multi_call_memory_ctx;
            let rows = in_context(context, || handler(&Call(info)).map(|rows| pack(info, rows)))?;
            (*state).user_fctx = give_to_context(context, rows.into_iter());
        }
        let state = pg_sys::per_MultiFuncCall(info);
        let result = (*info).resultinfo.cast::<pg_sys::ReturnSetInfo>();
        let next = (*(*state).user_fctx.cast::<vec::IntoIter<Datum>>()).next();
        if next.is_some() {
            (*result).isDone = pg_sys::ExprDoneCond::ExprMultipleResult;
        } else {
            pg_sys::end_MultiFuncCall(info, state);
            (*result).isDone = pg_sys::ExprDoneCond::ExprEndResult;
            (*info).isnull = true;
        }
        Ok(next.unwrap_or(Datum::null()))
    })
}

/// Makes each row one datum: its only column, or a tuple of the function's result type.
unsafe fn pack(info: pg_sys::FunctionCallInfo, rows: Vec<Row>) -> Vec<Datum> {
    let mut shape: pg_sys::TupleDesc = ptr::null_mut();
    let pack_row = |row: Row| match row[..] {
        [Some(only)] => only.datum,
        // SAFETY: a function with several result columns has a composite result type.
        _ => unsafe {
            if shape.is_null() {
                pg_sys::get_call_result_type(info, ptr::null_mut(), &mut shape);
                shape = pg_sys::BlessTupleDesc(shape);
            }
            pg_sys::HeapTupleHeaderGetDatum((*super::table::form_tuple(shape, &row)).t_data)
        },
    };
    rows.into_iter().map(pack_row).collect()
}

/// The way in for every call from PostgreSQL: a panic or an `Err` leaves as an `ERROR`.
pub(super) fn enter<T: Copy>(body: impl FnOnce() -> Result<T>) -> T {
    // SAFETY: callers are `extern` functions that hold nothing to drop, and `body` is consumed
    // by then, so PostgreSQL may jump over these frames.
    unsafe {
        match pg_sys::panic::pgrx_extern_c_guard(|| body().map_err(|error| Report::new(&error))) {
            Ok(value) => value,
            Err(report) => {
                report.send(pg_sys::PGERROR);
                unreachable!("an error does not return")
            }
        }
    }
}

/// Raises an error from where no `Result` can carry it.
pub(super) fn raise(error: &Error) -> ! {
    notify(error, pg_sys::PGERROR);
    unreachable!("an error does not return")
}

/// Sends the client a `NOTICE`.
pub fn inform(notice: &Error) {
    notify(notice, pg_sys::NOTICE);
}

/// Sends the client a `WARNING`.
pub fn warn(warning: &Error) {
    notify(warning, pg_sys::WARNING);
}

/// Sends the client a `NOTICE`.
pub fn notice(notice: &Error) {
    notify(notice, pg_sys::NOTICE);
}

/// Writes to the server's log, and not to the client.
pub fn log(message: &str) {
    notify(&Condition::Notice.error(message), pg_sys::LOG_SERVER_ONLY);
}

fn notify(notice: &Error, level: u32) {
    let report = Report::new(notice);
    // SAFETY: the boundary catches an interrupt that the report may service.
    unsafe { pg_sys::ffi::pg_guard_ffi_boundary(|| report.send(level)) }
}

/// An error in PostgreSQL's memory and encoding. pgrx's own reports cannot carry a SQLSTATE
/// that PostgreSQL does not list.
#[derive(Clone, Copy)]
struct Report([*const c_char; 5]);

impl Report {
    fn new(error: &Error) -> Self {
        let fields = [
            Some(error.sqlstate()),
            Some(error.message()),
            error.detail(),
            error.hint(),
            error.constraint(),
        ];
        Self(fields.map(|text| text.map_or(ptr::null(), |text| encoding::c_string(text) as _)))
    }

    unsafe fn send(self, level: u32) {
        let [sqlstate, message, detail, hint, constraint] = self.0;
        // SAFETY: each is a C string or, if optional, null; a SQLSTATE has five characters.
        unsafe { psi_report(level as i32, sqlstate, message, detail, hint, constraint) }
    }
}
