//! How bytes travel between a client and a server of any two releases.
//!
//! There are two ways to change what is sent. A new field is for an addition, and says whether an
//! older peer may ignore it. A new version is for anything else.

mod envelope;
mod fields;
mod link;
mod version;

pub use envelope::MAX_MESSAGE_BYTES;
pub(crate) use envelope::{Sequence, unexpected};
pub(crate) use fields::{Field, FieldWriter, Fields};
pub use link::Channel;
pub(crate) use link::Link;
pub(crate) use version::{Side, Versions, WIRE_VERSION};
