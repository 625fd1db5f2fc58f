//! What a role may ask, and the messages in which the two sides settle that before a query runs:
//! the server's [`Description`], the client's [`Request`], and on a standby a ticket.

mod authorize;
mod description;
mod request;
mod rights;
mod ticket;

pub use description::{Budget, Description};
pub use request::Request;
pub use rights::Rights;
pub use ticket::{Lineage, Nonce, no_primary};
