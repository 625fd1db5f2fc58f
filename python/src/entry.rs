//! The symbol by which Python loads the module. Until the processor is known to suit the build,
//! it does nothing but call C.

#![allow(unsafe_code)]

use std::ffi::{CStr, c_char};

use pyo3::ffi::{PyErr_Format, PyExc_ImportError, PyObject};

const REFUSAL: &CStr = c"this build of pgpsi needs a processor with %s\n\
    HINT: Build a wheel for any processor with \"make wheel PORTABLE=1\".";

unsafe extern "C" {
    safe fn pgpsi_missing_cpu_feature() -> *const c_char;
    fn PyInit_checked() -> *mut PyObject;
}

#[unsafe(no_mangle)]
extern "C" fn PyInit__native() -> *mut PyObject {
    let missing = pgpsi_missing_cpu_feature();
    // SAFETY: Python calls this with the GIL held, and the format takes the one C string.
    unsafe {
        if missing.is_null() {
            std::hint::black_box(PyInit_checked as unsafe extern "C" fn() -> _)()
        } else {
            PyErr_Format(PyExc_ImportError, REFUSAL.as_ptr(), missing)
        }
    }
}
