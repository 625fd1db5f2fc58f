//! The timer of `timer.c`, which ends the session.

use std::ffi::{CStr, c_char};
use std::time::Duration;

use pgpsi_core::{Condition, Result};

unsafe extern "C" {
    safe fn psi_create_timer() -> bool;
    fn psi_set_timer(milliseconds: u32, name: *const c_char);
}

/// Does nothing the second time.
pub fn create() -> Result<()> {
    if psi_create_timer() {
        return Ok(());
    }
    let cause = std::io::Error::last_os_error();
    Err(Condition::OutOfResources.error(format!("could not create a timer: {cause}")))
}

/// Ends the session after that long, naming that setting; `None` stops the timer.
pub fn set(limit: Option<(Duration, &'static CStr)>) {
    let (milliseconds, name) = limit.map_or((0, std::ptr::null()), |(after, name)| {
        (after.as_millis().clamp(1, u32::MAX.into()) as u32, name.as_ptr())
    });
    // SAFETY: the name is static or null, and the function raises no error.
    unsafe { psi_set_timer(milliseconds, name) }
}
