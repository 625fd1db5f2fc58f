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

    /// When a day from 2000-01-01 begins in UTC, as a timestamp of either type. Outside their
    /// range that is an infinity.
    pub fn midnight(day: i64, ty: Type) -> Self {
        assert!(ty.dated().is_some_and(|dated| dated != Dated::Date));
        let microseconds = match day {
            ..-2_451_545 => i64::MIN,
            106_751_983.. => i64::MAX,
            _ => day * MICROSECONDS_PER_DAY,
        };
        // SAFETY: both types are microseconds from 2000-01-01, within their range or infinite.
        unsafe { Self::new(microseconds.into(), ty) }
    }

    /// SQL's cast, but to an infinity where that would be out of a timestamp's range.
    pub fn saturating_cast(self, ty: Type) -> Self {
        let overflow = &mut 0;
        // SAFETY: each function takes the value's type, and returns the other.
        unsafe {
            let time = self.datum.value() as i64;
            let microseconds = match (self.ty().dated(), ty.dated()) {
                (Some(Dated::Date), Some(Dated::Timestamp)) => {
                    pg_sys::date2timestamp_opt_overflow(time as i32, overflow)
                }
                (Some(Dated::Date), Some(Dated::TimestampTz)) => {
                    pg_sys::date2timestamptz_opt_overflow(time as i32, overflow)
                }
                (Some(Dated::Timestamp), Some(Dated::TimestampTz)) => {
                    pg_sys::timestamp2timestamptz_opt_overflow(time, overflow)
                }
                _ => return self.cast(ty),
            };
            Self::new(microseconds.into(), ty)
        }
    }
}

/// Whether the session's time zone has always had UTC's time.
pub fn session_is_utc() -> bool {
    let mut offset = 0;
    // SAFETY: a session always has a zone.
    unsafe { pg_sys::pg_get_timezone_offset(pg_sys::session_timezone, &mut offset) && offset == 0 }
}
