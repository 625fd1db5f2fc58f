//! Dates, timestamps and intervals.

use pgrx::pg_sys;

use super::{Type, Value};

const MICROSECONDS_PER_DAY: i64 = 86_400_000_000;

/// The types that have a date in them.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Dated {
    Date,
    Timestamp,
    TimestampTz,
}

impl Type {
    pub fn dated(self) -> Option<Dated> {
        match self.oid {
            pg_sys::DATEOID => Some(Dated::Date),
            pg_sys::TIMESTAMPOID => Some(Dated::Timestamp),
            pg_sys::TIMESTAMPTZOID => Some(Dated::TimestampTz),
            _ => None,
        }
    }

    /// Whether it is one of those that can be added to a date.
    pub fn is_duration(self) -> bool {
        self.oid == pg_sys::INTERVALOID || self.class.is_integer()
    }
}

impl Value {
    /// An integer, or an interval that has neither months nor hours.
    pub fn whole_days(self) -> Option<i64> {
        if self.ty().oid != pg_sys::INTERVALOID {
            return Some(self.integer());
        }
        // SAFETY: the datum points to an interval.
        let interval = unsafe { *self.datum.cast_mut_ptr::<pg_sys::Interval>() };
        (interval.month == 0 && interval.time == 0).then_some(interval.day.into())
    }

    /// A date's days from 2000-01-01, unless it is infinite.
    pub fn day(self) -> Option<i32> {
        assert!(self.ty().dated() == Some(Dated::Date));
        Some(self.integer() as i32).filter(|day| ![i32::MIN, i32::MAX].contains(day))
    }

    /// When a day from 2000-01-01 begins in UTC, as a timestamp of either type, if it has one.
    pub fn midnight(day: i64, ty: Type) -> Option<Self> {
        const DAYS: std::ops::Range<i64> = -2_451_545..106_751_983;
        assert!(ty.dated().is_some_and(|dated| dated != Dated::Date));
        // SAFETY: both types are microseconds from 2000-01-01, and these are within their range.
        DAYS.contains(&day).then(|| unsafe { Self::new((day * MICROSECONDS_PER_DAY).into(), ty) })
    }
}

/// Whether the session's time zone has always had UTC's time.
pub fn session_is_utc() -> bool {
    let mut offset = 0;
    // SAFETY: a session always has a zone.
    unsafe { pg_sys::pg_get_timezone_offset(pg_sys::session_timezone, &mut offset) && offset == 0 }
}
