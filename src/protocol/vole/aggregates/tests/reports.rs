//! What an honest client gets of a report, and what the messages show either side.

use std::collections::{BTreeMap, BTreeSet};

use super::*;
use crate::crypto::defence::Defence;
use crate::crypto::random::Generator;
use crate::error::ErrorKind;
use crate::grant::PublicLabels;
use crate::key::GivenKeys;
use crate::query::{
    Comparison, DimensionKind, Grouping, Repeats, Report, ReportAnswer, RowCondition, Statistic,
    Window, print_day,
};
use crate::run::{Plan, Question};
use crate::store::ValueColumn;

pub const REGIONS: [&str; 3] = ["north", "south", "a label that is rather long"];

/// A row of the owner's.
#[derive(Clone, Copy)]
pub(super) struct Sale {
    pub key: u64,
    pub spend: Option<i64>,
    pub region: Option<usize>,
    pub day: i32,
}

/// A row of the client's: a key, its group and its date.
pub(super) type Exposure = (u64, u32, Option<i32>);

/// An index of sales, with a grant of aggregates by `region` and `day`.
pub(super) struct Shop {
    fixture: Fixture,
    pub rights: Rights,
}

impl Shop {
    pub fn new(sales: &[Sale]) -> Self {
        let mut fixture = Fixture::with_layout(0..0, |layout| {
            layout.values.extend([ValueColumn { sum: None, binary: false }; 2]);
            layout.stores = Stores::NONE;
        });
        let Fixture { index, store, host, .. } = &mut fixture;
        let mut builder = Builder::new(index, host);
        for Sale { key: number, spend, region, day } in sales {
            let amount = spend.map_or(Amount::Zero, |spend| Amount::Units(spend.into()));
            let region = region.map(|at| REGIONS[at].into());
            let texts = [spend.map(|spend| spend.to_string()), region, Some(print_day(*day))];
            let cells = texts
                .each_ref()
                .map(|text| Cell { amount, join_value: text.as_ref().map(String::as_bytes) });
            let mut change = Vec::new();
            index.layout.encode_change(Sign::Insert, Some(key(*number)), &cells, &mut change);
            builder.push(&change).unwrap();
        }
        *store = MemoryBlocks::default();
        builder.finish(store).unwrap();
        let rights = Rights {
            queries: vec![QueryKind::Count, QueryKind::Sum],
            dimensions: vec!["region".into(), "day".into()],
            ..Rights::all(vec!["spend".into()])
        };
        Self { fixture, rights }
    }

    /// With ε = 1, bounds of 0 to 100 and to 5 rows, and the first two regions as labels.
    pub fn noisy(mut self, groups_per_key: u32, days_per_key: u32, capacity: u64) -> Self {
        let bounds = [("spend", 100), ("*", 5)].map(|(name, high)| ColumnBounds {
            measure: Measure::named(name),
            low: 0.into(),
            high: high.into(),
        });
        let labels = REGIONS[..2].iter().map(|label| label.to_string()).collect();
        self.rights.privacy = Some(Privacy {
            labels: vec![PublicLabels { column: "region".into(), labels }],
            groups_per_key,
            days_per_key,
            ..Privacy::new("1".parse().unwrap(), bounds.into(), capacity)
        });
        self
    }

    pub fn description(&mut self) -> Description {
        let mut index = self.fixture.description().index;
        let text = DimensionKind::Text { is_padded: false, is_bytewise: true };
        let kinds =
            [("spend", DimensionKind::Number), ("region", text), ("day", DimensionKind::Date)];
        let column = |(name, kind): (&str, _)| Column {
            kind: Some(kind),
            ..Column::new(name.into(), "any".into())
        };
        index.value_columns = kinds.map(column).into();
        Description::new(index, self.rights.clone())
    }

    pub fn ask(&mut self, report: &Report, own: &[Exposure]) -> (Result<ReportAnswer>, Bodies) {
        let (description, (report, keys)) = (self.description(), with_own(report, own));
        let (host, mut bodies) = (ProcessHost::new(1), Bodies::default());
        let Fixture { index, store, .. } = &mut self.fixture;
        let answer = (|| {
            let question = report.prepare(&description, &(&keys).sorted()?, None)?;
            let plan = Plan::new(&description, &question, &keys, Some(Protocol::Vole), None)?;
            let server = Server::new(plan.request().clone(), &description, index.clone())?;
            let mut channel =
                Tapped(Loopback::new(server, store, &host), Bodies::default(), &|_, _| {});
            let answer = plan.run(&mut channel, &host);
            bodies = channel.1;
            answer
        })();
        (answer, bodies)
    }

    /// Opens a report as `adjust` leaves its task, and lets `role` be its client.
    pub fn play<T>(
        &mut self,
        (report, own): (&Report, &[Exposure]),
        adjust: impl FnOnce(&mut Task),
        role: impl FnOnce(ClientSide) -> Result<T>,
    ) -> Result<T> {
        let (description, (report, keys)) = (self.description(), with_own(report, own));
        let keys = keys.sorted()?;
        let question = report.prepare(&description, &keys, None)?;
        let mut task = description.task(&question.wanted(), keys.distinct() as u64)?;
        question.seats().inspect(|all| (task.own_groups, task.seats) = (all.told_groups, all.most));
        adjust(&mut task);
        let keys = (&keys.distinct, question.seats());
        play(&mut self.fixture, &description, task, keys, &|_, _| {}, role).0
    }
}

/// Fills in the groups and dates of a report that has room for them.
fn with_own(report: &Report, own: &[Exposure]) -> (Report, Vec<Option<Digest>>) {
    let mut report = report.clone();
    if let Some(groups) = &mut report.own_groups {
        groups.extend(own.iter().map(|(_, group, _)| group));
    }
    if let Some(window) = &mut report.window {
        window.dates.extend(own.iter().map(|(_, _, date)| date));
    }
    (report, own.iter().map(|(number, ..)| Some(key(*number))).collect())
}

/// Of the keys and of `spend`, with any window from the client's date for so many days.
pub(super) fn report(by_own: bool, by_region: bool, days: Option<i32>) -> Report {
    let window = |days| Window { column: "day".into(), from: 0, to: days - 1, dates: Vec::new() };
    let region = Grouping { column: "region".into(), unit: None };
    Report {
        own_groups: by_own.then(Vec::new),
        groupings: by_region.then_some(region).into_iter().collect(),
        window: days.map(window),
        ..Report::of(vec![Statistic::Keys, Statistic::Sum("spend".into())])
    }
}

type Table = BTreeMap<(u32, Option<String>), Vec<Option<i64>>>;

fn table(answer: Result<ReportAnswer>) -> Table {
    let rows = answer.unwrap().rows.into_iter().map(|row| {
        let figures = row.figures.iter().map(|figure| Some(figure.as_ref()?.count())).collect();
        ((row.own_group, row.labels.first().cloned().flatten()), figures)
    });
    rows.collect()
}

/// A join of every row with every other, in which a repeated row multiplies.
fn plain(sales: &[Sale], report: &Report, own: &[Exposure]) -> Table {
    let mut groups = BTreeMap::<_, (BTreeSet<u64>, Option<i64>)>::new();
    for (sale, (_, group, date)) in sales
        .iter()
        .flat_map(|sale| own.iter().filter(|own| own.0 == sale.key).map(move |own| (sale, own)))
    {
        let within =
            |window: &Window| date.is_some_and(|date| (0..=window.to).contains(&(sale.day - date)));
        if report.window.as_ref().is_none_or(within) {
            let region = sale.region.filter(|_| !report.groupings.is_empty());
            let group = if report.own_groups.is_some() { *group } else { 0 };
            let (keys, sum) =
                groups.entry((group, region.map(|at| REGIONS[at].into()))).or_default();
            keys.insert(sale.key);
            *sum = sale.spend.map(|spend| spend + sum.unwrap_or(0)).or(*sum);
        }
    }
    groups
        .into_iter()
        .map(|(group, (keys, sum))| (group, vec![Some(keys.len() as i64), sum]))
        .collect()
}

fn random_sales(count: usize, keys: u64, generator: &mut Generator) -> Vec<Sale> {
    let sale = |_| Sale {
        key: generator.below(keys),
        spend: Some(generator.below(200) as i64 - 50).filter(|spend| spend % 4 != 0),
        region: Some(generator.below(4) as usize).filter(|at| *at < REGIONS.len()),
        day: generator.below(20) as i32 - 10,
    };
    (0..count).map(sale).collect()
}

/// Each key is in up to three of five groups, and has one date in all of them or none.
fn random_exposures(keys: std::ops::Range<u64>, generator: &mut Generator) -> Vec<Exposure> {
    let of_key = |key| {
        let (first, date) = (generator.below(3) as u32, generator.below(20) as i32 - 12);
        let groups = first..=first + generator.below(3) as u32;
        groups.map(move |group| (key, group, Some(date + group as i32).filter(|_| date != 0)))
    };
    keys.flat_map(of_key).collect()
}

#[test]
fn every_shape_of_exact_report_is_a_plain_join() {
    let mut generator = Generator::from_seed([3; 32]);
    let mut sales = random_sales(400, 120, &mut generator);
    // Its rows are kept apart from its entry.
    sales
        .extend(random_sales(3000, 1, &mut generator).iter().map(|sale| Sale { key: 70, ..*sale }));
    let (mut shop, own) = (Shop::new(&sales), random_exposures(60..160, &mut generator));
    let once = Vec::from_iter(own.chunk_by(|one, other| one.0 == other.0).map(|rows| rows[0]));
    for shape in 0..8 {
        let report = report(shape & 1 != 0, shape & 2 != 0, (shape & 4 != 0).then_some(6));
        let own = if report.own_groups.is_some() { &own } else { &once };
        assert_eq!(table(shop.ask(&report, own).0), plain(&sales, &report, own), "{shape}");
    }

    let repeated = [&own[..], &own[..50], &own[..9]].concat();
    let report = Report { repeats: Repeats::Multiply, ..report(true, true, Some(3)) };
    assert_eq!(shop.ask(&report, &repeated).0.err().unwrap().kind(), ErrorKind::Denied);
    for right in [QueryKind::WeightedSum, QueryKind::Join] {
        shop.rights.queries.push(right);
        shop.rights.columns.extend(shop.rights.dimensions.clone());
        assert_eq!(table(shop.ask(&report, &repeated).0), plain(&sales, &report, &repeated));
    }
}

#[test]
fn a_report_adds_up_over_slices_pages_and_rounds() {
    let mut generator = Generator::from_seed([4; 32]);
    let sales = random_sales(30_000, 12_000, &mut generator);
    let own =
        Vec::from_iter((0..1100).map(|key| (key, key as u32 % 100, Some(-(key as i32) % 70))));
    let report = report(true, true, Some(100));
    assert_eq!(table(Shop::new(&sales).ask(&report, &own).0), plain(&sales, &report, &own));
}

#[test]
fn under_min_count_an_empty_group_looks_like_a_small_one() {
    let sale = |key, region| Sale { key, spend: Some(1), region: Some(region), day: 0 };
    let mut shop = Shop::new(&[sale(0, 0), sale(1, 0), sale(2, 1), sale(3, 2)]);
    shop.rights.min_count = 2;
    let [with, without] = [2, 9].map(|last| {
        table(shop.ask(&report(false, true, None), &[0, 1, last].map(|key| (key, 0, None))).0)
    });
    assert_eq!(with, without);
    assert_eq!(Vec::from_iter(with.into_values()), [[None; 2], [Some(2); 2], [None; 2]]);
    let whole = shop.ask(&report(false, false, Some(1)), &[(0, 0, Some(0)), (1, 0, Some(1))]).0;
    assert_eq!(whole.err().unwrap().kind(), ErrorKind::Withheld);
}

#[test]
fn an_exact_report_gives_no_key_for_the_labels_of_a_group_without_matches() {
    use super::super::ask::Greeted;
    use crate::crypto::mpc::Session;

    let sale = |key, region| Sale { key, spend: None, region: Some(region), day: 0 };
    let mut shop = Shop::new(&[sale(0, 0), sale(1, 1), sale(2, 2)]);
    let asked = (&report(false, true, None), &[(0, 0, None)][..]);
    // What it can read with each key that it was given, and with that of a listed label.
    let role = |mut client: ClientSide| {
        let mut greeted = Greeted::new(&mut client)?;
        let (totals, conversation) =
            (greeted.no_totals(&client), greeted.gates.conversation.clone());
        let session = Session::new(&conversation.clone(), async move {
            let (opened, _) = greeted.add_slices(totals).await?.take(0, &conversation).await?;
            let opened = opened.into_iter().flatten();
            let keys = Vec::from_iter(opened.map(|group| group.key).chain([Vec::new()]));
            let tries = keys.iter().flat_map(|key| (0..3).map(move |layer| (layer, key)));
            let read = tries
                .filter_map(|(layer, key)| greeted.outline.labels.open(layer, key).ok()?.pop()?);
            Ok(Vec::from_iter(read.filter(|label| REGIONS.contains(&label.as_str()))))
        });
        crate::protocol::parts::turns::converse(&mut client, session)
    };
    assert_eq!(shop.play(asked, |_| {}, role).unwrap(), [REGIONS[0]]);
}

#[test]
fn without_its_noise_a_report_has_each_cell_clamped_and_other_labels_under_null() {
    let sale = |key, spend, region, day| Sale { key, spend: Some(spend), region, day };
    let sales = [
        [sale(0, 70, Some(0), 1), sale(0, 70, Some(0), 1), sale(0, 5, Some(0), 2)],
        [sale(0, 9, Some(0), 3), sale(1, -8, Some(1), 1), sale(2, 3, Some(2), 1)],
        [sale(3, 4, None, 1), sale(3, 50, None, 0), sale(4, 6, Some(1), 1)],
    ];
    let mut shop = Shop::new(sales.as_flattened()).noisy(1, 3, 10);
    let mut report = report(true, true, Some(2));
    report
        .conditions
        .push(RowCondition { column: "day".into(), comparison: Comparison::Greater(print_day(0)) });
    let own = [(0, 1, Some(1)), (1, 0, Some(0)), (2, 0, Some(1)), (3, 0, Some(0)), (4, 1, None)];
    let found = Defence::Noise.without(|| table(shop.ask(&report, &own).0));
    // For each own group: NULL, north and south.
    let expected = [[2, 7], [0, 0], [1, 0], [0, 0], [1, 105], [0, 0]];
    assert_eq!(Vec::from_iter(found.into_values()), expected.map(|figures| figures.map(Some)));
}

#[test]
fn the_sizes_of_a_noisy_report_are_the_same_for_any_rows() {
    let mut generator = Generator::from_seed([5; 32]);
    let tables =
        [Vec::new(), random_sales(1, 1, &mut generator), random_sales(2000, 20, &mut generator)];
    let outlines = tables.map(|sales| {
        let own = [(0, 0, Some(0)), (0, 1, Some(5))];
        let (answer, Bodies { sent, received }) =
            Shop::new(&sales).noisy(2, 4, 20).ask(&report(true, true, Some(7)), &own);
        (
            Vec::from_iter(table(answer).into_keys()),
            Vec::from_iter(sent.iter().chain(&received).map(Vec::len)),
        )
    });
    assert!(outlines[0].0.len() == 6 && outlines.iter().all(|outline| *outline == outlines[0]));
}

#[test]
fn what_the_client_sends_is_uniform_and_as_long_for_any_groups_and_dates() {
    let mut generator = Generator::from_seed([6; 32]);
    let sales = random_sales(500, 300, &mut generator);
    let spread = random_exposures(0..300, &mut generator);
    // One key in three groups, and all others in the first, with one date.
    let bunched =
        Vec::from_iter((0..300).map(|key| (key, 0, Some(0))).chain([(0, 1, None), (0, 4, None)]));
    for mut shop in [Shop::new(&sales), Shop::new(&sales).noisy(3, 2, 300)] {
        for days in [None, Some(4)] {
            let [one, other] =
                [&spread, &bunched].map(|own| shop.ask(&report(true, true, days), own).1.sent);
            assert!(one.len() > 8 && one.iter().map(Vec::len).eq(other.iter().map(Vec::len)));
            for body in other.iter().filter(|body| body.len() > 200) {
                let (ones, bits) =
                    (body.iter().map(|byte| byte.count_ones()).sum::<u32>(), 8 * body.len());
                let excess = f64::from(ones) - bits as f64 / 2.0;
                assert!(
                    excess.abs() < 300.0 + 3.0 * (bits as f64).sqrt(),
                    "{ones} of {bits} bits are 1"
                );
            }
        }
    }
}

#[test]
fn rows_that_a_large_key_has_lost_leave_no_trace() {
    let (mut shop, long) = (Shop::new(&[]), "x".repeat(70_000));
    // Each is merged by itself, and the key has just one row after each.
    let updates = [
        vec![(Sign::Insert, 10, "NaN")],
        vec![(Sign::Delete, 10, "NaN"), (Sign::Insert, 20, "20")],
    ];
    for changes in updates {
        let Fixture { index, store, host, .. } = &mut shop.fixture;
        for (sign, spend, text) in changes {
            let day = print_day(0);
            let cells = [text, &long, &day].map(|text| Cell {
                amount: Amount::Units(spend.into()),
                join_value: Some(text.as_bytes()),
            });
            store.log.push(Vec::new());
            index.layout.encode_change(sign, Some(key(0)), &cells, store.log.last_mut().unwrap());
        }
        crate::store::merge(index, store, crate::store::Depth::Due, host).unwrap();
        store.log.clear();
    }
    let found = table(shop.ask(&report(false, false, Some(1)), &[(0, 0, Some(0))]).0);
    assert_eq!(Vec::from_iter(found.into_values()), [[Some(1), Some(20)]]);
}
