//! Queries in parts against the real server's role, and clients that cheat with passes and seals.

use std::sync::Mutex;

use super::*;
use crate::crypto::defence::Defence;
use crate::grant::{ColumnBounds, Holder, Lineage, Pass, Privacy};
use crate::host::ProcessHost;
use crate::key::Digest;
use crate::query::{DimensionKind, Grouping, Intersect, Join, Measure, QueryKind, Statistic};
use crate::run::testing::{Fixture, digests};
use crate::run::{Loopback, Plan, Question, Server};
use crate::store::{Amount, Cell, MemoryBlocks, Sign, StoredIndex, Stores};

/// Servers that all have one index, and that keep no record of what has been opened.
struct Owner {
    index: StoredIndex,
    store: MemoryBlocks,
    description: Description,
    holder: Holder,
    now: i64,
    /// Changes a request on its way.
    tamper: Box<dyn Fn(&Request) -> Request + Sync>,
    /// The first run of every part breaks off, once it has ended.
    repeats_parts: bool,
    reply_sizes: Mutex<Vec<usize>>,
}

struct Measured<'a>(Loopback<'a>, &'a Mutex<Vec<usize>>);

impl Channel for Measured<'_> {
    fn send(&mut self, message: &[u8]) -> Result<()> {
        self.0.send(message)
    }

    fn receive(&mut self) -> Result<Vec<u8>> {
        self.0.receive().inspect(|reply| self.1.lock().unwrap().push(reply.len()))
    }
}

impl Hosts for Owner {
    fn on_primary(&self, request: &Request, talk: Talk) -> Result<()> {
        let Self { index, description, holder, now, .. } = self;
        let request = Request::decode(&(self.tamper)(request).encode())?;
        let pass = match request.step {
            Step::Start => Pass::issue(&request, description, index, *holder, *now),
            _ => Pass::verify(&request, description, index, *holder, *now)?,
        };
        let server = Server::with_pass(request, description, index.clone(), Some(pass))?;
        let (mut store, host) = (self.store.clone(), ProcessHost::new(1));
        talk(&mut Measured(Loopback::new(server, &mut store, &host), &self.reply_sizes))
    }

    fn on_any(&self, request: &Request, talk: Talk) -> Result<()> {
        (0..=u8::from(self.repeats_parts)).try_for_each(|_| self.on_primary(request, talk))
    }
}

impl Owner {
    /// With a `capacity`, the grant has ε = 1 and bounds of 0 to 10.
    fn new(keys: std::ops::Range<i64>, capacity: Option<u64>) -> Self {
        let mut fixture = Fixture::with_layout(keys, |layout| layout.stores = Stores::NONE);
        let bounds =
            ColumnBounds { measure: Measure::named("value"), low: 0.into(), high: 10.into() };
        fixture.privacy =
            capacity.map(|keys| Privacy::new("1".parse().unwrap(), vec![bounds], keys));
        let mut description = fixture.description();
        description.index.value_columns[0].kind = Some(DimensionKind::Number);
        let lineage = Lineage { timeline: 1, database: 1 };
        Self {
            index: fixture.index,
            store: fixture.store,
            description,
            holder: Holder { role: 7, granted_to: Some(7), lineage },
            now: 0,
            tamper: Box::new(Request::clone),
            repeats_parts: false,
            reply_sizes: Mutex::default(),
        }
    }

    fn insert(&mut self, key: Digest, value: i64) {
        let (text, mut change) = (value.to_string(), Vec::new());
        let cell = Cell { amount: Amount::Units(value.into()), join_value: Some(text.as_bytes()) };
        self.index.layout.encode_change(Sign::Insert, Some(key), &[cell], &mut change);
        self.store.log.push(change);
    }

    /// By so many jobs, which must all be used.
    fn ask<Q: Question>(&self, question: &Q, keys: &[Option<Digest>], jobs: u32) -> Q::Answer {
        let plan = Plan::new(&self.description, question, keys, None, None).unwrap().in_parts(jobs);
        assert_eq!(plan.request().task.part.count, jobs);
        plan.exchange_in_parts(self, &ProcessHost::new(2)).unwrap().open().unwrap()
    }

    /// A count of keys 0 to 999 in four parts.
    fn start_count(&self) -> Spread {
        self.start(&Aggregate::count().wanted(), OwnSizes { keys: 1000, groups: None, seats: 1 })
    }

    fn start(&self, wanted: &Wanted, sizes: OwnSizes) -> Spread {
        let spread = Spread::start(&self.description, wanted, sizes, None, 4, self).unwrap();
        assert_eq!(spread.parts(), 4);
        Spread::decode(&spread.encode()).unwrap()
    }

    fn share(&self, spread: &Spread, part: u32) -> Result<Vec<u8>> {
        spread.share(part, None, of_part(&given(0..1000), part).0, self, &ProcessHost::new(1))
    }

    fn receive(
        &self,
        spread: &Spread,
        part: u32,
        report: Option<&Report>,
        keys: &[Option<Digest>],
    ) -> Vec<Vec<u8>> {
        let mut pieces = Vec::new();
        let mut keep = |piece| {
            pieces.push(piece);
            Ok(())
        };
        spread.receive(part, report, keys, (self, &ProcessHost::new(1)), &mut keep).unwrap();
        pieces
    }

    fn shares(&self, spread: &Spread) -> Vec<Vec<u8>> {
        (0..4).map(|part| self.share(spread, part).unwrap()).collect()
    }

    fn count(&self, spread: &Spread, shares: &[Vec<u8>]) -> Result<i64, ErrorKind> {
        let total = spread.total(shares, self, &ProcessHost::new(1));
        total.map(|figures| figures[0].count()).map_err(|error| error.kind())
    }
}

fn given(keys: std::ops::Range<i64>) -> Vec<Option<Digest>> {
    digests(keys).into_iter().map(Some).collect()
}

/// Those in one of four parts, and their positions.
fn of_part(keys: &[Option<Digest>], part: u32) -> (Vec<Option<Digest>>, Vec<u32>) {
    let numbered = keys.iter().copied().zip(0..);
    numbered.filter(|(key, _)| Part::number_of(&key.unwrap(), 4) == part).unzip()
}

#[test]
fn jobs_give_the_answers_of_one_connection_also_if_parts_are_repeated() {
    let owner = Owner { repeats_parts: true, ..Owner::new(0..3000, None) };
    let keys = [given(2000..62_000), vec![None], given(2000..2001)].concat();
    let matches = (2000..62_000).map(|key| key < 3000).chain([false, true]);
    assert!(owner.ask(&Intersect, &keys, 3).into_iter().eq(matches));
    let rows = owner.ask(&Join::of(&["value"]), &keys, 3).to_vecs();
    let row =
        |key: i64| Vec::from_iter((key < 3000).then(|| vec![Some(key.to_string().into_bytes())]));
    assert!(rows.into_iter().eq((2000..62_000).chain([3000, 2000]).map(row)));

    let weights = (2500..4000).map(|key| Some((key % 3).into())).collect();
    let sum = owner.ask(&Aggregate::sum(&["value"], Some(weights)), &given(2500..4000), 5);
    assert_eq!(sum[0].count(), (2500..3000).map(|key| key % 3 * key).sum::<i64>());
}

#[test]
fn the_number_of_parts_never_raises_the_charge() {
    let owner = Owner::new(0..10, None);
    for wanted in [Wanted::Matches, Aggregate::count().wanted()] {
        for keys in [0, 1, 100, 1000, 30_000, 1 << 20, 1 << 30] {
            let sizes = OwnSizes { keys, groups: None, seats: 1 };
            let spread =
                Spread::start(&owner.description, &wanted, sizes, None, 64, &owner).unwrap();
            assert!(spread.parts() == 1 || spread.request.charge() == keys, "{keys} keys");
            assert!(keys < 1 << 20 || spread.parts() == if keys == 1 << 20 { 16 } else { 64 });
        }
    }
}

#[test]
fn a_report_in_parts_is_the_same_from_totals_and_from_rows() {
    let mut owner = Owner::new(0..0, None);
    digests(0..700).into_iter().zip(0..).for_each(|(key, number)| owner.insert(key, number % 3));
    let by_value = vec![Grouping { column: "value".into(), unit: None }];
    let report = Report {
        groupings: by_value,
        ..Report::of(vec![Statistic::Keys, Statistic::Sum("value".into())])
    };
    let (keys, host) = (given(100..20_100), ProcessHost::new(1));
    let with_groups = |positions: Vec<u32>| Report {
        own_groups: Some(positions.iter().map(|at| at % 2).collect()),
        ..report.clone()
    };
    for queries in [vec![QueryKind::Join], vec![QueryKind::Count, QueryKind::Sum]] {
        let keys = if queries == [QueryKind::Join] { &keys[..] } else { &keys[..1200] };
        owner.description.rights.queries = queries;
        let parts = Vec::from_iter((0..4).map(|part| of_part(keys, part)));
        let sizes = parts.iter().map(|(keys, at)| {
            OwnSizes::of(
                &owner.description,
                Some(&with_groups(at.clone())),
                &keys.sorted().unwrap(),
            )
            .unwrap()
        });
        let wanted = with_groups(Vec::new()).wanted(&owner.description, Some(Protocol::Vole));
        let spread = owner.start(&wanted.unwrap(), sizes.reduce(OwnSizes::and).unwrap());
        let shares = (0..).zip(parts).map(|(part, (keys, at))| {
            if owner.description.rights.queries != [QueryKind::Join] {
                return spread.share(part, Some(&with_groups(at)), keys, &owner, &host).unwrap();
            }
            let mut pieces =
                owner.receive(&spread, part, Some(&with_groups(at)), &keys).into_iter().map(Ok);
            spread.share_of_rows(&with_groups(Vec::new()), &mut pieces).unwrap()
        });
        let answer =
            spread.report(&with_groups(Vec::new()), &Vec::from_iter(shares), &owner, &host);
        let rows = answer.unwrap().rows;
        assert_eq!(rows.len(), 6);
        for row in rows {
            let value: i64 = row.labels[0].as_ref().unwrap().parse().unwrap();
            assert!(
                row.figures.iter().map(|figure| figure.unwrap().count()).eq([100, 100 * value])
            );
        }
    }
}

#[test]
fn an_unopened_part_looks_the_same_whatever_matches_and_opens_only_whole() {
    let (keys, at) = of_part(&given(0..20_000), 1);
    let sizes = OwnSizes { keys: 20_000, groups: None, seats: 1 };
    for wanted in [Wanted::Matches, Join::of(&["value"]).wanted()] {
        let lengths = [10_000, 30_000].map(|first| {
            let owner = Owner::new(first..first + 3000, None);
            let spread = owner.start(&wanted, sizes);
            let pieces = owner.receive(&spread, 1, None, &keys);
            // Flags or padded values would be mostly zeros, and compress by the matches.
            let bytes = pieces[2..].concat();
            assert!(bytes.iter().filter(|byte| **byte == 0).count() < bytes.len() / 50);

            let open = |pieces: &[Vec<u8>]| -> Result<Vec<KeyName>> {
                let unopened = &mut pieces.iter().cloned().map(Ok);
                let (names, matches) = match wanted {
                    Wanted::Matches => spread.matches(unopened)?,
                    _ => spread.rows(unopened).map(|(names, joined)| {
                        (names, joined.group_of.iter().map(|group| *group > 0).collect())
                    })?,
                };
                Ok(names.into_iter().zip(matches).filter(|key| key.1).map(|key| key.0).collect())
            };
            let is_stored = |at: u32| (first..first + 3000).contains(&at.into());
            let mut stored = Vec::from_iter(keys.iter().zip(&at).filter(|key| is_stored(*key.1)));
            stored.sort_unstable();
            let expected = stored.iter().map(|key| name_of(&key.0.unwrap()));
            assert!(open(&pieces).unwrap().into_iter().eq(expected));
            for lost in 0..pieces.len() {
                assert!(open(&[&pieces[..lost], &pieces[lost + 1..]].concat()).is_err());
            }
            Vec::from_iter(pieces.iter().map(Vec::len))
        });
        assert_eq!(lengths[0], lengths[1]);
    }
}

#[test]
fn a_pass_does_not_show_how_long_the_labels_are() {
    let length = |values: [i64; 3]| {
        let mut owner = Owner::new(0..0, None);
        owner.description.rights.queries = vec![QueryKind::Count];
        digests(0..3).into_iter().zip(values).for_each(|(key, value)| owner.insert(key, value));
        let groupings = vec![Grouping { column: "value".into(), unit: None }];
        let report = Report { groupings, ..Report::of(vec![Statistic::Keys]) };
        let wanted = report.wanted(&owner.description, Some(Protocol::Vole)).unwrap();
        owner.start(&wanted, OwnSizes { keys: 1200, groups: None, seats: 1 }).pass.len()
    };
    assert_eq!(length([1, 2, 3]), length([1, 20_000, 3_000]));
}

#[test]
fn narrow_parts_must_be_paid_for_and_do_not_shrink_the_room_under_epsilon() {
    let mut owner = Owner::new(0..1, None);
    owner.description.index.sizes.keys = 1 << 26;
    let most = |wanted: Wanted, keys| {
        let task = owner.description.task(&wanted, keys).unwrap();
        let in_parts = |count| Task { part: Part { number: 0, count }, ..task.clone() };
        (1..2000)
            .take_while(|count| owner.description.authorize_start(&in_parts(*count)).is_ok())
            .last()
    };
    assert_eq!(most(Wanted::Matches, 1000), Some(16));
    assert_eq!(most(Wanted::Matches, 1 << 24), Some(64));
    assert_eq!(most(Aggregate::count().wanted(), 1000), Some(256));
    let room = |count| Part { number: 0, count }.capacity(1 << 20);
    assert!(room(8) > room(16) && room(16) > 1 << 16 && room(4096) == room(16));
}

#[test]
fn a_group_that_is_new_since_the_start_is_an_error() {
    let mut owner = Owner::new(0..3, None);
    owner.description.rights.queries = vec![QueryKind::Count];
    let by_value = vec![Grouping { column: "value".into(), unit: None }];
    let report = Report { groupings: by_value, ..Report::of(vec![Statistic::Keys]) };
    let wanted = report.wanted(&owner.description, None).unwrap();
    let spread = owner.start(&wanted, OwnSizes { keys: 4000, groups: None, seats: 1 });
    owner.insert(Digest([0; 32]), 99);
    let share = |part| spread.share(part, Some(&report), [None], &owner, &ProcessHost::new(1));
    assert_eq!((share(0).unwrap_err().kind(), share(1).is_ok()), (ErrorKind::Changed, true));
}

#[test]
fn noise_is_added_once_and_no_share_shows_its_parts_total() {
    let owner = Owner::new(0..600, Some(700));
    let spread = owner.start_count();
    let shares = owner.shares(&spread);
    assert_eq!(Defence::Noise.without(|| owner.count(&spread, &shares)), Ok(600));
    let margin = spread.total(&shares, &owner, &ProcessHost::new(1)).unwrap()[0].margin;
    assert_eq!(margin, Some(3.into()));
    // These servers open it again and again. Four draws would be off by 2.1 on average, not 0.85.
    let errors = (0..400).map(|_| (owner.count(&spread, &shares).unwrap() - 600).abs());
    assert!((220..470).contains(&errors.sum::<i64>()));

    // Every run has fresh masks and a fresh seal, and any one of them does.
    let runs = Vec::from_iter((0..6).map(|_| owner.share(&spread, 0).unwrap()));
    let held =
        runs.iter().map(|run| share::to_sealed(Share::decode(run).unwrap().content).unwrap());
    let (numbers, seals): (std::collections::BTreeSet<_>, std::collections::BTreeSet<_>) =
        held.map(|share| (share.numbers, share.sealed[..24].to_vec())).unzip();
    assert!(numbers.len() > 3 && seals.len() == 6);
    for run in runs {
        let shares = [&[run], &shares[1..]].concat();
        assert_eq!(Defence::Noise.without(|| owner.count(&spread, &shares)), Ok(600));
    }
}

#[test]
fn seals_that_are_missing_repeated_or_of_another_query_are_refused() {
    let mut owner = Owner::new(0..600, None);
    let (spread, other) = (owner.start_count(), owner.start_count());
    let (shares, of_other) = (owner.shares(&spread), owner.share(&other, 1).unwrap());
    let of_other = share::to_sealed(Share::decode(&of_other).unwrap().content).unwrap().sealed;
    assert_eq!(owner.count(&spread, &shares), Ok(600));
    assert_eq!(owner.count(&spread, &shares[1..]), Err(ErrorKind::InvalidArgument));
    type Change = fn(&mut Vec<Vec<u8>>, &[u8]);
    let changes: [Change; 6] = [
        |seals, _| _ = seals.pop(),
        |seals, _| seals.push(seals[0].clone()),
        |seals, _| seals[1] = seals[0].clone(),
        |seals, _| seals.swap(1, 2),
        |seals, _| seals[3][30] ^= 1,
        |seals, other| seals[1] = other.into(),
    ];
    for change in changes {
        let of_other = of_other.clone();
        owner.tamper = Box::new(move |request| {
            let Step::Total { pass, mut seals } = request.step.clone() else { unreachable!() };
            change(&mut seals, &of_other);
            request.at_step(Step::Total { pass, seals })
        });
        assert_eq!(owner.count(&spread, &shares), Err(ErrorKind::Denied));
    }
}

#[test]
fn a_pass_serves_one_question_role_grant_and_build_for_a_while() {
    type Change = fn(&mut Owner);
    fn asking(owner: &mut Owner, change: fn(&mut Task)) {
        owner.tamper = Box::new(move |request| {
            let mut request = request.clone();
            change(&mut request.task);
            request
        });
    }
    let changes: [(Change, ErrorKind); 13] = [
        (|owner| asking(owner, |task| task.keys += 1), ErrorKind::Denied),
        (|owner| asking(owner, |task| task.part.count = 3), ErrorKind::Denied),
        (|owner| asking(owner, |task| task.own_groups = 2), ErrorKind::Denied),
        (|owner| asking(owner, |task| task.epsilon = "0.5".parse().ok()), ErrorKind::Denied),
        (
            |owner| {
                asking(owner, |task| task.wanted = Wanted::totals(vec![Measure::Sum(0)], false))
            },
            ErrorKind::Denied,
        ),
        (|owner| owner.holder.role = 8, ErrorKind::Denied),
        (|owner| owner.holder.granted_to = Some(8), ErrorKind::Changed),
        (|owner| owner.holder.lineage.timeline = 2, ErrorKind::Changed),
        (|owner| owner.description.rights.keys_per_day = Some(5), ErrorKind::Changed),
        (
            |owner| owner.description.rights.privacy.as_mut().unwrap().bounds[0].high = 9.into(),
            ErrorKind::Changed,
        ),
        (
            |owner| owner.index = StoredIndex::generate(owner.index.layout.clone()),
            ErrorKind::Changed,
        ),
        (
            |owner| {
                let build = owner.index.build;
                owner.index = StoredIndex::generate(owner.index.layout.clone());
                owner.index.build = build;
            },
            ErrorKind::Denied,
        ),
        (|owner| owner.now = Pass::LIFETIME_MICROSECONDS + 1, ErrorKind::Canceled),
    ];
    for (number, (change, refusal)) in changes.into_iter().enumerate() {
        let mut owner = Owner::new(0..5, Some(10));
        let spread = owner.start_count();
        let shares = owner.shares(&spread);
        change(&mut owner);
        assert_eq!(owner.share(&spread, 0).unwrap_err().kind(), refusal, "{number}");
        assert_eq!(owner.count(&spread, &shares), Err(refusal), "{number}");
    }
}

#[test]
fn a_key_that_is_put_into_every_part_counts_once() {
    let owner = Owner::new(0..1, Some(10));
    let (spread, host) = (owner.start_count(), ProcessHost::new(1));
    let keys = PartKeys { distinct: DistinctKeys::as_given(&digests(0..1)), ..PartKeys::default() };
    let shares =
        (0..4).map(|part| spread.find_share(part, &keys, &owner, &host).unwrap()).collect();
    let total = Defence::Noise.without(|| spread.open_total(shares, &owner, &host)).unwrap();
    assert_eq!(total().unwrap().groups[0].totals, Some(vec![1.into()]));
}

/// Anyone can compute a digest, and a part can be run for nothing, again and again.
#[test]
fn a_crowded_part_looks_like_any_other_until_the_total_is_opened() {
    let outcome = |planted: u64, elsewhere: u64| {
        let mut owner = Owner::new(0..0, Some(2000));
        let spread = owner.start_count();
        let key = |first: u8, number: u64| {
            Digest(std::array::from_fn(|at| {
                if at == 0 { first } else { (number >> (8 * (at % 4))) as u8 }
            }))
        };
        let keys = (0..planted)
            .map(|number| key(0, number))
            .chain((0..elsewhere).map(|number| key(64 + 64 * (number % 3) as u8, number)));
        keys.for_each(|key| owner.insert(key, 0));
        let shares = (0..4).map(|part| owner.share(&spread, part)).collect::<Result<Vec<_>>>();
        let sizes = owner.reply_sizes.lock().unwrap().clone();
        (shares.ok().map(|shares| (sizes, owner.count(&spread, &shares).err()))).unzip()
    };
    let room = Part { number: 0, count: 4 }.capacity(2000);
    let (sizes, error) = outcome(room, 0);
    assert!(sizes.is_some() && error == Some(None));
    for (planted, elsewhere) in [(room + 1, 0), (500, 1501)] {
        assert_eq!(outcome(planted, elsewhere), (sizes.clone(), Some(Some(ErrorKind::Limit))));
    }
    assert_eq!(Defence::PartsStayPadded.without(|| outcome(room + 1, 0)), (None, None));
}
