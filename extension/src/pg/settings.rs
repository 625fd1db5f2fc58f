//! The settings. All but `psi.epsilon`, which is the partner's, are a superuser's.

use std::ffi::{CStr, c_char, c_int, c_void};
use std::ops::RangeInclusive;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicI32, AtomicPtr};
use std::time::Duration;

use pgpsi_core::query::Epsilon;
use pgpsi_core::{Error, ErrorKind, Result};
use pgrx::pg_sys::{self, GucSource};

unsafe extern "C-unwind" {
    fn psi_setting_is_given(name: *const c_char) -> bool;
}

/// Enough to speed a build up well without taking over a shared server.
const DEFAULT_MOST_THREADS: usize = 4;
const MINUTE_MILLISECONDS: c_int = 60_000;

pub static THREADS: Setting = Setting::new(
    c"psi.threads",
    c"Sets the most threads that one backend uses for a psi build, merge or query.",
);
pub static QUERY_TIMEOUT: Setting = Setting::new(
    c"psi.query_timeout",
    c"Sets the longest time for which a partner's psi query may run.",
);
pub static IDLE_TIMEOUT: Setting = Setting::new(
    c"psi.idle_timeout",
    c"Sets the longest time for which a partner's psi query may wait for the partner.",
);
static ALL: [&Setting; 3] = [&THREADS, &QUERY_TIMEOUT, &IDLE_TIMEOUT];

static REQUIRE_SSL: AtomicBool = AtomicBool::new(true);
static EPSILON: AtomicPtr<c_char> = AtomicPtr::new(std::ptr::null_mut());

pub struct Setting {
    pub name: &'static CStr,
    description: &'static CStr,
    value: AtomicI32,
    /// Whether the session began with a value that was then refused.
    is_displaced: AtomicBool,
}

/// Whether the setting that is being defined has taken a value other than its default.
static HAS_ACCEPTED: AtomicBool = AtomicBool::new(false);

impl Setting {
    const fn new(name: &'static CStr, description: &'static CStr) -> Self {
        Self { name, description, value: AtomicI32::new(0), is_displaced: AtomicBool::new(false) }
    }

    pub fn get(&self) -> usize {
        self.value.load(Relaxed) as usize
    }

    /// `None` for 0, which turns a time limit off.
    pub fn duration(&self) -> Option<Duration> {
        (self.get() > 0).then(|| Duration::from_millis(self.get() as u64))
    }
}

pub fn define_all() {
    let cores = std::thread::available_parallelism().map_or(1, usize::from);
    define(&THREADS, cores.min(DEFAULT_MOST_THREADS) as c_int, 1..=256, 0);
    define(&QUERY_TIMEOUT, 60 * MINUTE_MILLISECONDS, 0..=c_int::MAX, pg_sys::GUC_UNIT_MS);
    define(&IDLE_TIMEOUT, 5 * MINUTE_MILLISECONDS, 0..=c_int::MAX, pg_sys::GUC_UNIT_MS);
    // SAFETY: the strings and the variable are static.
    unsafe {
        // A value that is refused when the library loads gives way to the default, which is safe.
        pg_sys::DefineCustomBoolVariable(
            c"psi.require_ssl".as_ptr(),
            c"Refuses psi queries from other hosts over unencrypted connections.".as_ptr(),
            std::ptr::null(),
            REQUIRE_SSL.as_ptr(),
            true,
            pg_sys::GucContext::PGC_SUSET,
            0,
            None,
            None,
            None,
        );
        // It is text, and checked when it is used. A number that was set before the library loaded
        // would give way to the default if it was refused, and the query would spend more.
        pg_sys::DefineCustomStringVariable(
            c"psi.epsilon".as_ptr(),
            c"Sets what a psi query spends under a grant with epsilon.".as_ptr(),
            c"An empty string spends all that the grant allows a query.".as_ptr(),
            EPSILON.as_ptr(),
            c"".as_ptr(),
            pg_sys::GucContext::PGC_USERSET,
            0,
            None,
            None,
            None,
        );
        pg_sys::MarkGUCPrefixReserved(c"psi".as_ptr());
    }
}

/// `None` is all that the grant allows a query.
pub fn epsilon() -> Result<Option<Epsilon>> {
    // SAFETY: since the setting was defined, PostgreSQL keeps a C string there.
    let text = unsafe { CStr::from_ptr(EPSILON.load(Relaxed)) }.to_string_lossy();
    let read = || Epsilon::of_argument(text.trim().parse().unwrap_or(f64::NAN), "psi.epsilon");
    (!text.is_empty()).then(read).transpose()
}

pub fn requires_ssl() -> bool {
    REQUIRE_SSL.load(Relaxed)
}

/// Until the library is loaded, any client may give a setting a value when it connects. Loading
/// refuses that value, but the configured one is lost by then, and the default would apply.
pub fn require_as_configured() -> Result<()> {
    let Some(setting) = ALL.iter().find(|setting| setting.is_displaced.load(Relaxed)) else {
        return Ok(());
    };
    let name = setting.name.to_string_lossy();
    Err(Error::new(ErrorKind::Denied, format!("permission denied to set parameter \"{name}\""))
        .with_detail("The session began with a value for it that was refused.")
        .with_hint("Connect without that option. If there was none, the server's is not valid."))
}

fn define(setting: &'static Setting, default: c_int, range: RangeInclusive<c_int>, flags: u32) {
    /// PostgreSQL calls this only for a value that is allowed and in range.
    extern "C-unwind" fn accept(
        _: *mut c_int,
        _: *mut *mut c_void,
        source: GucSource::Type,
    ) -> bool {
        if source != GucSource::PGC_S_DEFAULT {
            HAS_ACCEPTED.store(true, Relaxed);
        }
        true
    }
    let Setting { name, description, value, is_displaced } = setting;
    HAS_ACCEPTED.store(false, Relaxed);
    // SAFETY: the strings and the variable are static.
    unsafe {
        let was_given = pg_sys::ffi::pg_guard_ffi_boundary(|| psi_setting_is_given(name.as_ptr()));
        pg_sys::DefineCustomIntVariable(
            name.as_ptr(),
            description.as_ptr(),
            std::ptr::null(),
            value.as_ptr(),
            default,
            *range.start(),
            *range.end(),
            pg_sys::GucContext::PGC_SUSET,
            flags as c_int,
            Some(accept),
            None,
            None,
        );
        is_displaced.store(was_given && !HAS_ACCEPTED.load(Relaxed), Relaxed);
    }
}
