//! Running one query: a client [`Plan`]s it and drives it over a channel, and a [`Server`] answers
//! one message at a time.

#[cfg(test)]
mod join_tests;
mod plan;
mod planner;
mod questions;
mod received;
mod report;
mod savings;
mod server;
mod spread;
#[cfg(test)]
pub(crate) mod testing;
mod watch;

pub use plan::{Exchange, Plan, Question, Role};
pub use planner::{Choice, charge, choices, choose};
pub use received::Received;
pub use report::PreparedReport;
#[cfg(any(test, feature = "fuzzing"))]
pub(crate) use savings::Savings;
pub use server::{Loopback, Server};
pub use spread::{Hosts, KeyName, OwnSizes, Spread, Talk, Unopened, name_of};
pub use watch::{FetchTags, FreshTags, Watch};
