//! A query in parts on a sample index, and edits to what its client carries between the steps.

use std::cell::LazyCell;
use std::sync::Mutex;

use super::sample::{ASKED, HOST, PRESENT, SampleIndex, Tap, Tapped, wanted};
use super::scenarios::{Run, allow, pick};
use super::{edit, layout, sealed, unsealed};
use crate::error::{ErrorKind, Result};
use crate::grant::{Description, Holder, Lineage, Pass, Request, Step};
use crate::query::{Part, QueryKind};
use crate::run::{Hosts, Loopback, OwnSizes, Server, Spread, Talk};
use crate::store::StoredIndex;

const HOLDER: Holder =
    Holder { role: 10, granted_to: Some(11), lineage: Lineage { timeline: 1, database: 5 } };
const NOW: i64 = 0;

/// Serves every step from one table, as often as it is asked.
pub(super) struct OneHost<'a>(Mutex<(&'a mut SampleIndex, Tap<'a>, Option<Request>)>);

impl<'a> OneHost<'a> {
    pub fn new(table: &'a mut SampleIndex, tap: Tap<'a>) -> Self {
        Self(Mutex::new((table, tap, None)))
    }

    fn last_request(&self) -> Request {
        self.0.lock().expect("no panic").2.clone().expect("a request")
    }
}

impl Hosts for OneHost<'_> {
    fn on_primary(&self, request: &Request, talk: Talk) -> Result<()> {
        let (table, tap, last) = &mut *self.0.lock().expect("no panic");
        let (request, description) = (Request::decode(&request.encode())?, table.description()?);
        let pass = match request.step {
            Step::Start => Pass::issue(&request, &description, &table.index, HOLDER, NOW),
            _ => Pass::verify(&request, &description, &table.index, HOLDER, NOW)?,
        };
        *last = Some(request.clone());
        let server = Server::with_pass(request, &description, table.index.clone(), Some(pass))?;
        talk(&mut Tapped(Loopback::new(server, &mut table.store, &HOST), &mut **tap))
    }

    fn on_any(&self, request: &Request, talk: Talk) -> Result<()> {
        self.on_primary(request, talk)
    }
}

/// A sum in two parts that has run to its end.
struct Finished {
    table: SampleIndex,
    spread: Spread,
    shares: Vec<Vec<u8>>,
    /// Those of its last part and of its total.
    requests: [Request; 2],
}

impl Finished {
    fn all() -> [Self; 2] {
        let exact = SampleIndex::new(layout());
        [exact.clone().under_epsilon(), exact].map(|table| Self::run(table).expect("a sound query"))
    }

    fn run(mut table: SampleIndex) -> Result<Self> {
        let (description, keys) = (table.description()?, ASKED.map(|key| table.digest(key)));
        let (sizes, tap) = (OwnSizes { keys: 500, groups: None, seats: 1 }, &mut |_: &mut _| {});
        let hosts = OneHost::new(&mut table, tap);
        let spread = Spread::start(&description, &wanted(QueryKind::Sum), sizes, None, 2, &hosts)?;
        assert_eq!(spread.parts(), 2);
        let share = |part| {
            let own = keys.iter().flatten().filter(|key| Part::number_of(key, 2) == part);
            spread.share(part, None, Vec::from_iter(own.copied().map(Some)), &hosts, &HOST)
        };
        let (shares, part) = (vec![share(0)?, share(1)?], hosts.last_request());
        let sum: i64 = ASKED.into_iter().filter(|key| PRESENT.contains(key)).sum();
        assert_eq!(spread.total(&shares, &hosts, &HOST)?[0].value, sum.into());
        let requests = [part, hosts.last_request()];
        Ok(Self { table, spread, shares, requests })
    }
}

/// Edits the request of a part or a total. The server must refuse it, unless it still has the same
/// question, pass and seals.
pub(super) fn passes() -> Run {
    let described = |mut query: Finished| {
        (query.table.description().expect("a sound index"), query.table.index, query.requests)
    };
    let queries = LazyCell::new(move || Finished::all().map(described));
    Box::new(move |input| {
        let Some(([query, step, _], script)) = input.split_first_chunk() else { return };
        let (description, index, requests) = pick(&*queries, *query);
        let honest = pick(requests, *step);
        let mut bytes = honest.encode();
        edit::apply(script, &mut bytes);
        if let Ok(mut request) = admit(&bytes, description, index) {
            request.task.part.number = honest.task.part.number;
            assert_eq!((&request.task, &request.step), (&honest.task, &honest.step));
        }
    })
}

fn admit(bytes: &[u8], description: &Description, index: &StoredIndex) -> Result<Request> {
    let request = Request::decode(bytes)?;
    Pass::verify(&request, description, index, HOLDER, NOW)?;
    request.authorize(description).map(|()| request)
}

/// Edits a started query or one part's share, as they pass between processes, and opens the total.
pub(super) fn shares() -> Run {
    let queries = LazyCell::new(Finished::all);
    Box::new(move |input| {
        let Some(([query, victim, _], script)) = input.split_first_chunk() else { return };
        let query = pick(&*queries, *query);
        let (mut spread, mut shares) = (query.spread.encode(), query.shares.clone());
        if let Some(share) = shares.get_mut(usize::from(victim % 3)) {
            let mut body = unsealed(share);
            edit::apply(script, &mut body);
            *share = sealed(&body);
        } else {
            edit::apply(script, &mut spread);
        }
        let Ok(spread) = Spread::decode(&spread) else { return };
        let (mut table, tap) = (query.table.clone(), &mut |_: &mut _| {});
        let total = spread.total(&shares, &OneHost::new(&mut table, tap), &HOST);
        // A share may carry any error of its part's, which then reads as the server's.
        use ErrorKind::{Changed, Denied, InvalidArgument, Limit, Malformed, Server};
        allow(total, &[Changed, Denied, InvalidArgument, Limit, Malformed, Server]);
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::crypto::random::Generator;

    #[test]
    fn passes_and_shares_survive_many_edits() {
        let mut generator = Generator::from_seed([9; 32]);
        for (mut run, edits) in [(passes(), 5000), (shares(), 150)] {
            (0..edits).for_each(|_| run(&generator.array::<{ 3 + edit::BYTES }>()));
        }
    }
}
