//! How much a server may make libpq take in, keep and work.
//!
//! Every byte that libpq is given counts against the server until it comes out again, in a result
//! or a notice. What never does may have been kept, as parameters and notifications are.

use std::mem::MaybeUninit;
use std::time::Duration;

use nix::libc;

use pgpsi_core::wire::MAX_MESSAGE_BYTES;
use pgpsi_core::{Error, Result};

/// For the start of a connection, and for all that belongs to no result.
const NOISE_BYTES: usize = 256 << 10;
/// The longest reply, as it travels.
pub(super) const REPLY_BYTES: usize = on_the_wire(MAX_MESSAGE_BYTES) + NOISE_BYTES;
/// Parsing a sound reply takes microseconds until it is whole.
const PARSING_TIME: Duration = Duration::from_secs(1);

#[derive(Default)]
pub struct Allowance {
    unexplained_bytes: usize,
    /// Since the last result, by parsing that gave none.
    wasted: Usage,
    /// Of memory that parsing has touched for the first time in this query, and of the results.
    touched_bytes: usize,
    result_bytes: usize,
}

/// By one thread.
#[derive(Default)]
struct Usage {
    time: Duration,
    /// Of memory touched for the first time.
    bytes: usize,
}

impl Allowance {
    pub(super) fn receive(&mut self, bytes: usize) -> Result<()> {
        self.unexplained_bytes += bytes;
        if self.unexplained_bytes > REPLY_BYTES { Err(too_much()) } else { Ok(()) }
    }

    /// Runs `PQisBusy`, in which libpq parses.
    ///
    /// Counting bytes is not enough. libpq compares each new parameter with all earlier ones, and
    /// loses 2 kB for each description of parameters, which is 11 bytes.
    pub fn parse(&mut self, is_busy: impl FnOnce() -> bool) -> Result<bool> {
        let before = Usage::now();
        let is_busy = is_busy();
        let after = Usage::now();
        self.touched_bytes += after.bytes.saturating_sub(before.bytes);
        if !is_busy {
            return Ok(false);
        }
        self.wasted.time += after.time.saturating_sub(before.time);
        self.wasted.bytes += after.bytes.saturating_sub(before.bytes);
        if self.wasted.time > PARSING_TIME || self.wasted.bytes > MAX_MESSAGE_BYTES {
            return Err(flooded());
        }
        Ok(true)
    }

    /// Notes a result. `text_bytes` are those of its error, and of the notices before it.
    pub fn settle(&mut self, value_bytes: usize, text_bytes: usize) -> Result<()> {
        if value_bytes > MAX_MESSAGE_BYTES {
            return Err(too_much());
        }
        let bytes = value_bytes + text_bytes;
        self.unexplained_bytes = self.unexplained_bytes.saturating_sub(on_the_wire(bytes));
        self.wasted = Usage::default();
        // What libpq loses can be spread over many sound replies.
        self.result_bytes += bytes;
        if self.touched_bytes > 2 * self.result_bytes + MAX_MESSAGE_BYTES {
            return Err(flooded());
        }
        self.require_quiet()
    }

    /// Sound queries touch a few fresh pages each, which must not add up over a connection's life.
    pub(super) fn begin_query(&mut self) {
        (self.touched_bytes, self.result_bytes) = (0, 0);
    }

    /// For when no reply is on its way.
    pub fn require_quiet(&self) -> Result<()> {
        if self.unexplained_bytes > NOISE_BYTES { Err(flooded()) } else { Ok(()) }
    }
}

impl Usage {
    fn now() -> Self {
        let mut usage = MaybeUninit::<libc::rusage>::zeroed();
        // SAFETY: any bytes make a `rusage`, and `sysconf` only reads.
        let (usage, page_bytes) = unsafe {
            libc::getrusage(libc::RUSAGE_THREAD, usage.as_mut_ptr());
            (usage.assume_init(), libc::sysconf(libc::_SC_PAGESIZE))
        };
        let micros = |time: libc::timeval| time.tv_sec as u64 * 1_000_000 + time.tv_usec as u64;
        Self {
            time: Duration::from_micros(micros(usage.ru_utime) + micros(usage.ru_stime)),
            bytes: usage.ru_minflt as usize * page_bytes as usize,
        }
    }
}

/// With room for PostgreSQL's framing, and for that of TLS in records as small as 1 kB.
const fn on_the_wire(bytes: usize) -> usize {
    bytes + bytes / 32 + 512
}

pub(super) fn too_much() -> Error {
    Error::malformed("the server sent more than a reply may hold")
        .with_detail(format!("The limit is {} MB.", MAX_MESSAGE_BYTES >> 20))
}

fn flooded() -> Error {
    Error::malformed("the server sent too much that is no reply")
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Whether a thousand results pass, each of which makes the parser keep 256 kB.
    fn passes(result_bytes: usize, results_per_query: usize) -> bool {
        // SAFETY: only keeps this process to pages of the usual size, so that each is counted.
        unsafe { libc::prctl(libc::PR_SET_THP_DISABLE, 1, 0, 0, 0) };
        let (mut allowance, mut kept) = (Allowance::default(), Vec::new());
        (0..1000).all(|number| {
            if number % results_per_query == 0 {
                allowance.begin_query();
            }
            let parse = || {
                kept.push(std::hint::black_box(vec![1_u8; 256 << 10]));
                false
            };
            allowance.parse(parse).and_then(|_| allowance.settle(result_bytes, 0)).is_ok()
        })
    }

    #[test]
    fn memory_that_is_lost_over_many_replies_adds_up() {
        assert!(!passes(0, 1000));
        assert!(passes(256 << 10, 1000));
        assert!(passes(0, 10));
    }
}
