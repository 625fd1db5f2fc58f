//! Choosing a protocol: the cheapest that the grant allows, given what the client has cached.

use std::any::Any;

use super::savings::Savings;
use crate::error::{Error, ErrorKind, Result};
use crate::grant::Description;
use crate::protocol::{Cache, Protocol};
use crate::query::{IndexInfo, Task, Wanted};

/// A protocol that could answer a question, and what it would cost.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct Choice {
    /// The protocol.
    pub protocol: Protocol,
    /// Estimated traffic, both ways together.
    pub bytes: u64,
    /// Estimated time on one core a side, over a link of 100 Mbit/s.
    pub seconds: f64,
}

/// The protocols that may answer for so many distinct keys: those that `auto` may pick and then
/// the others, each best first.
pub fn choices(
    description: &Description,
    wanted: &Wanted,
    keys: u64,
    cache: Option<&dyn Cache>,
) -> Result<Vec<Choice>> {
    let task = description.task(wanted, keys)?;
    Cached::load(description, &task, None, cache).rank(description, &task)
}

/// The protocol that a query of so many distinct keys would run by, or why it would be refused.
pub fn choose(
    description: &Description,
    wanted: &Wanted,
    keys: u64,
    named: Option<Protocol>,
    cache: Option<&dyn Cache>,
) -> Result<Protocol> {
    let task = description.task(wanted, keys)?;
    Cached::load(description, &task, named, cache).choose(description, &task, named)
}

/// The keys that such a query would take from a budget, or why it would be refused.
pub fn charge(
    description: &Description,
    wanted: &Wanted,
    keys: u64,
    named: Option<Protocol>,
    cache: Option<&dyn Cache>,
) -> Result<u64> {
    let protocol = choose(description, wanted, keys, named, cache)?;
    Ok((protocol.spec().charge)(&description.task(wanted, keys)?))
}

/// What the cache has that bears on a query.
#[derive(Default)]
pub(super) struct Cached<'a> {
    /// The protocol with a download that the query might run by.
    protocol: Option<Protocol>,
    copy: Option<Box<dyn Any>>,
    /// Only without a copy, and only if no protocol is named.
    savings: Option<Savings<'a>>,
}

impl<'a> Cached<'a> {
    pub fn load(
        description: &'a Description,
        task: &Task,
        named: Option<Protocol>,
        cache: Option<&'a dyn Cache>,
    ) -> Self {
        let index = &description.index;
        let usable = description.rights.protocols_for(task.kind()).into_iter();
        let mut usable = usable.filter(|protocol| named.is_none_or(|named| named == *protocol));
        let found = usable.find_map(|protocol| {
            let download = protocol.spec().download.as_ref()?;
            Some((protocol, download, (download.bytes)(index)?))
        });
        let (Some(cache), Some((protocol, download, bytes))) = (cache, found) else {
            return Self::default();
        };
        let copy = (download.load)(cache, index);
        let saves = copy.is_none() && named.is_none();
        let savings = saves.then(|| Savings::load(cache, index, bytes)).flatten();
        Self { protocol: Some(protocol), copy, savings }
    }

    pub fn has_copy_for(&self, protocol: Protocol) -> bool {
        self.protocol == Some(protocol) && self.copy.is_some()
    }

    pub fn take_copy_for(&mut self, protocol: Protocol) -> Option<Box<dyn Any>> {
        self.copy.take().filter(|_| self.protocol == Some(protocol))
    }

    pub fn choose(
        &self,
        description: &Description,
        task: &Task,
        named: Option<Protocol>,
    ) -> Result<Protocol> {
        if let Some(protocol) = named {
            description.authorize_task(task)?;
            return description.authorize_protocol(task, protocol).map(|()| protocol);
        }
        let best = self.rank(description, task)?.first().map(|choice| choice.protocol);
        if let Some(protocol) = best.filter(|protocol| protocol.is_automatic()) {
            return Ok(protocol);
        }
        let (kind, name) = (task.kind(), &description.index.name);
        let message = format!("auto has no protocol for {kind} on index {name}");
        let error = Error::new(ErrorKind::Unsupported, message);
        Err(match best {
            Some(protocol) => error
                .with_detail(
                    "Those that the grant allows and the index can serve run only when named.",
                )
                .with_hint(format!("Name a protocol, such as {protocol}.")),
            None => error
                .with_detail("The grant allows only protocols of a later release.")
                .with_hint("Upgrade the client."),
        })
    }

    /// Notes what the download would have saved a query that ran by `used`, or that it was made.
    pub fn settle(self, index: &IndexInfo, task: &Task, used: Protocol) {
        let (Some(savings), Some(downloading)) = (self.savings, self.protocol) else { return };
        let cost =
            |protocol: Protocol| (protocol.spec().estimate)(index, task, true).total_seconds();
        if used == downloading {
            savings.spend()
        } else {
            savings.add(cost(used), cost(downloading))
        }
    }

    /// If no protocol may answer, it fails with the first one's reason.
    fn rank(&self, description: &Description, task: &Task) -> Result<Vec<Choice>> {
        description.authorize_task(task)?;
        let (mut choices, mut refusal) = (Vec::new(), Ok(()));
        for protocol in description.rights.protocols_for(task.kind()) {
            if let Err(error) = description.authorize_protocol(task, protocol) {
                refusal = refusal.and(Err(error));
                continue;
            }
            let estimate = protocol.spec().estimate;
            let cost = estimate(&description.index, task, self.has_copy_for(protocol));
            choices.push(Choice {
                protocol,
                bytes: cost.bytes as u64,
                seconds: cost.total_seconds(),
            });
        }
        if choices.is_empty() {
            refusal?;
        }
        let price = |choice: &Choice| {
            let saved = self.savings.as_ref().filter(|_| self.protocol == Some(choice.protocol));
            choice.seconds - saved.map_or(0.0, |saved| saved.seconds)
                + surcharge(description, task, choice.protocol)
        };
        choices.sort_by(|a, b| price(a).total_cmp(&price(b)));
        choices.sort_by_key(|choice| !choice.protocol.is_automatic());
        Ok(choices)
    }
}

/// The seconds that are added to the price of a protocol that charges for more keys than were asked.
fn surcharge(description: &Description, task: &Task, protocol: Protocol) -> f64 {
    const SECONDS: f64 = 5.0;
    match (protocol.spec().charge)(task) {
        charge if charge <= task.keys => 0.0,
        charge if description.budget.keys_left.is_some_and(|left| charge > left) => f64::INFINITY,
        _ => SECONDS,
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::grant::Rights;
    use crate::protocol::MemoryCache;
    use crate::query::QueryKind::{self, *};
    use crate::run::testing::{Fixture, digests};
    use crate::run::{Loopback, Plan, Server};
    use crate::store::Summary;
    use crate::store::bins::BinsShape;
    use crate::store::filter::FilterShape;

    /// The fixture's description, with the sizes of an index of 2^20 keys.
    fn enlarged(fixture: &mut Fixture) -> Description {
        let mut description = fixture.description();
        let summary = Summary { keys: 1 << 20, ..Summary::new(&description.index.layout) };
        description.index.sizes.keys = summary.keys;
        description.index.sizes.shapes.filter = Some(FilterShape::for_keys(summary.keys, 40));
        description.index.sizes.shapes.bins =
            Some(BinsShape::choose(&description.index.layout, &summary));
        description
    }

    /// What `auto` picks on such an index, with these queries granted.
    fn pick(granted: &[QueryKind], kind: QueryKind, keys: u64, cached: bool) -> Protocol {
        let mut description = enlarged(&mut Fixture::new(0..0));
        description.rights =
            Rights { queries: granted.into(), protocols: None, ..description.rights };
        let columns: &[&str] = if kind == Sum || kind == Join { &["value"] } else { &[] };
        let task = description.task(&Wanted::of_kind(kind, columns).unwrap(), keys).unwrap();
        let copy = cached.then(|| Box::new(()) as Box<dyn Any>);
        let cached = Cached { protocol: Some(Protocol::Filter), copy, savings: None };
        cached.rank(&description, &task).unwrap()[0].protocol
    }

    #[test]
    fn auto_follows_the_sizes_the_grant_and_the_cache() {
        assert_eq!(pick(&[Intersect], Intersect, 5535, false), Protocol::Bins);
        assert_eq!(pick(&[Intersect], Intersect, 5535, true), Protocol::Filter);
        assert_eq!(pick(&[Intersect], Intersect, 20_000, true), Protocol::Filter);
        assert_eq!(pick(&[Intersect], Intersect, 50_000, false), Protocol::Vole);
        assert_eq!(pick(&[Intersect], Intersect, 1 << 20, true), Protocol::Vole);
        assert_eq!(pick(&[Join], Join, 5535, true), Protocol::Bins);
        assert_eq!(pick(&[Join], Join, 1 << 20, true), Protocol::Vole);
        assert_eq!(pick(&[Count, Sum], Count, 5535, true), Protocol::Shares);
        assert_eq!(pick(&[Count, Sum], Sum, 5535, true), Protocol::Shares);
        assert_eq!(pick(&[Count, Intersect], Count, 5535, true), Protocol::Filter);
    }

    #[test]
    fn auto_pays_for_more_keys_than_it_asks_about_only_to_save_seconds() {
        let mut description = Fixture::new(0..10).description();
        let pick = |description: &Description, keys| {
            choose(description, &Wanted::Rows(vec!["value".into()]), keys, None, None).unwrap()
        };
        assert_eq!(
            [500, 2000].map(|keys| pick(&description, keys)),
            [Protocol::Bins, Protocol::Vole]
        );
        description.rights.protocols = Some(vec![Protocol::Ot, Protocol::Vole]);
        assert_eq!(pick(&description, 500), Protocol::Vole);

        let mut description = enlarged(&mut Fixture::new(0..0));
        description.rights.protocols = Some(vec![Protocol::Pepsi, Protocol::Vole]);
        assert_eq!(pick(&description, 100), Protocol::Vole);
        description.budget.keys_left = Some(100);
        assert_eq!(pick(&description, 100), Protocol::Pepsi);
    }

    #[test]
    fn repeated_small_queries_buy_the_filter() {
        use Protocol::{Bins, Filter};
        let mut fixture = Fixture::new(0..10);
        let (description, question) = (enlarged(&mut fixture), crate::query::Intersect);
        let mut ask = |count: i64, cache: Option<&dyn Cache>| {
            let keys: Vec<_> = digests(0..count).into_iter().map(Some).collect();
            let plan = Plan::new(&description, &question, &keys, None, cache).unwrap();
            let (request, Fixture { index, store, host, .. }) = (plan.request(), &mut fixture);
            let server = Server::new(request.clone(), &description, index.clone()).unwrap();
            let protocol = request.protocol;
            plan.run(&mut Loopback::new(server, store, host), host).unwrap();
            protocol
        };
        assert_eq!([1, 1, 1].map(|count| ask(count, None)), [Bins; 3]);
        let cache = MemoryCache::default();
        assert_eq!([5535, 5535].map(|count| ask(count, Some(&cache))), [Bins; 2]);
        assert_eq!([256, 1, 1].map(|count| ask(count, Some(&cache))), [Bins, Filter, Filter]);
        // The savings went with the download, so a lost filter is not bought again at once.
        cache.save(&cache.entries()[0].0, b"");
        assert_eq!([1, 1].map(|count| ask(count, Some(&cache))), [Bins, Filter]);
    }
}
