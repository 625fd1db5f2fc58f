//! What a role may ask, and the messages in which the two sides settle that before a query runs:
//! the server's [`Description`], the client's [`Request`], on a standby a ticket, and across
//! connections a [`Pass`].

mod authorize;
mod description;
mod dimensions;
mod pass;
mod privacy;
mod request;
mod rights;
mod suggest;
mod ticket;

pub use description::{Budget, Description};
pub use dimensions::public_labels;
pub use pass::{Holder, Pass};
pub use privacy::{ColumnBounds, Privacy, PublicLabels, past_capacity, require_capacity};
pub use request::{Request, Step};
pub use rights::Rights;
pub use suggest::{default_capacity, suggest_bounds};
pub use ticket::{Lineage, Nonce, no_primary};
