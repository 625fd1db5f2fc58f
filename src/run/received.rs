//! What a client has once the last message has come.

use crate::error::{Error, Result};
use crate::protocol::{Finish, Grouped};
use crate::query::{Measure, Task};

/// All that the server sent, not yet looked at.
pub struct Received<A>(Finish<A>);

/// For each given key, one more than its position among the distinct keys; 0 if it matches nothing.
pub(super) type Positions = Vec<u32>;

impl<A: 'static> Received<A> {
    pub(super) fn new(finish: impl FnOnce() -> Result<A> + 'static) -> Self {
        Self(Box::new(finish))
    }

    pub fn map<B: 'static>(self, convert: impl FnOnce(A) -> B + 'static) -> Received<B> {
        Received::new(|| self.open().map(convert))
    }
}

impl<A> Received<A> {
    /// How long this takes, and whether it fails, depends on the matches: so call it only
    /// once the server has heard the last of the query.
    pub fn open(self) -> Result<A> {
        (self.0)()
    }
}

pub(super) fn by_given_key(finish: Finish<Vec<bool>>, positions: Positions) -> Received<Vec<bool>> {
    Received::new(move || {
        let found = finish()?;
        Ok(positions.iter().map(|at| *at > 0 && found[*at as usize - 1]).collect())
    })
}

/// The server has a part in computing an exact count.
pub(super) fn checked(grouped: Grouped, task: &Task) -> Result<Grouped> {
    let place = task.wanted.measures().iter().position(|measure| *measure == Measure::Keys);
    let place = place.filter(|_| grouped.margins.is_none());
    let mut counts = grouped.groups.iter().filter_map(|group| Some(group.totals.as_ref()?[place?]));
    if counts.any(|count| count < 0 || count > i128::from(task.keys)) {
        return Err(Error::malformed("the count is out of range"));
    }
    Ok(grouped)
}
