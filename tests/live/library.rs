//! The public Rust interface.

use pgpsi::{Client, ErrorKind, Protocol, Report};
use pgpsi_driver::{Libpq, Statement, Transport, wait_in_poll};

use crate::Database;

const SHOP: &str = "
    CREATE TABLE t (k int, spend numeric(12, 2));
    INSERT INTO t VALUES (1, 0.10), (1, 0.20), (2, 19.99), (3, 5), (NULL, 7);
    CREATE INDEX members ON t USING psi (k) INCLUDE (spend)";

#[test]
#[ignore = "needs a server"]
fn one_connection_serves_many_queries_each_at_its_own_snapshot() {
    let database = Database::create("many", SHOP);
    database.grant("{intersect,count,sum}");
    let mut client = database.client();
    let mut members = client.index("members").unwrap();
    assert_eq!(members.intersect(&[2, 9, 1, 2]).unwrap(), [&2, &1, &2]);
    assert_eq!(members.count(&[Some("01"), None, Some("1")]).unwrap(), 1);
    assert_eq!(members.sum(&[1, 2, 2], &["spend"]).unwrap()[0].to_string(), "20.29");

    database.sql("INSERT INTO t VALUES (9, 1)");
    assert_eq!(members.count(&[9]).unwrap(), 1);
    database.sql("REINDEX INDEX members");
    assert_eq!(members.count(&[9]).unwrap(), 1);
}

#[test]
#[ignore = "needs a server"]
fn jobs_give_the_answer_of_one() {
    let database = Database::create("jobs", SHOP);
    database.grant("{count,sum}");
    let (mut client, keys) = (database.client(), Vec::from_iter(2..1000));
    let mut members = client.index("members").unwrap().with_jobs(3.try_into().unwrap());
    assert_eq!(members.sum(&keys, &["spend"]).unwrap()[0].to_string(), "24.99");
    let refusal = members.with_protocol(Some(Protocol::Shares)).count(&keys).unwrap_err();
    assert_eq!(refusal.kind(), ErrorKind::InvalidArgument);
    assert_eq!((client.last_protocol(), client.last_parts()), (Some(Protocol::Vole), 3));
}

#[test]
#[ignore = "needs a server"]
fn answers_under_epsilon_come_with_their_margins() {
    let database = Database::create("noisy", SHOP);
    database.sql(
        r#"SELECT psi.confine('noisy_partner');
        SELECT psi.grant('members', 'noisy_partner', '{count,sum}', epsilon => 1000,
            bounds => '{"spend": [0, 10]}')"#,
    );
    let mut client = database.client();
    let mut members = client.index("members").unwrap();
    assert_eq!((members.epsilon(), members.epsilon_left()), (Some(1000.0), Some(10_000.0)));
    assert_eq!(Vec::from_iter(members.bounds()), [("spend", 0.into(), 10.into())]);
    let sum = members.sum(&[1, 2], &["spend"]).unwrap()[0].to_f64();
    assert!((sum - 10.30).abs() < 0.5, "{sum}");
    assert_eq!(members.warnings()[0].message(), "the answer has noise: spend ± 0.03");

    let mut members = members.with_epsilon(Some(1.0));
    for _ in 0..10 {
        let (count, figure) = (members.count(&[9]).unwrap(), members.figures()[0]);
        assert_eq!(count as f64, figure.value.to_f64().max(0.0));
        assert_eq!(figure.margin, Some(3.into()));
    }
    let mut members = members.with_epsilon(Some(1000.1));
    assert_eq!(members.count(&[1]).unwrap_err().kind(), ErrorKind::Denied);
    assert_eq!(members.figures(), []);
}

#[test]
#[ignore = "needs a server"]
fn a_report_has_the_groups_of_plain_sql() {
    let setup = "CREATE TABLE t AS SELECT n % 9 AS k, nullif(n % 3, 0) AS shop,
            date '2026-11-01' + n % 7 AS sold_on, (n - 9.5)::numeric(6, 2) AS spend
        FROM generate_series(1, 90) n;
        CREATE INDEX members ON t USING psi (k) INCLUDE (shop, sold_on, spend)";
    let database = Database::create("report", setup);
    database.sql(
        "SELECT psi.grant('members', 'report_partner', '{count,sum}', '{spend}', exact => true,
            dimensions => '{shop,sold_on}')",
    );
    let mut client = database.client();
    let mut members = client.index("members").unwrap();
    assert_eq!(Vec::from_iter(members.dimensions().map(|of| &of.name)), ["shop", "sold_on"]);
    let keys = [1, 1, 1, 2, 3, 4, 99];
    let arms = [Some(10), Some(10), Some(9), Some(9), None, Some(10), Some(7)];
    let days = [3, 1, 2, 4, 1, 2, 1].map(|day| format!("2026-11-0{day}"));
    let report = Report::new().column("arm", arms).column("seen_on", days);
    let asked = (report.clone().count().rows().count_of("spend").sum("spend").avg("spend"))
        .by("arm")
        .by("shop")
        .filter("sold_on <> 2026-11-03")
        .window("sold_on", "seen_on", -1..=2);
    let table = members.report(&keys, &asked).unwrap();
    assert_eq!(table.labels, ["arm", "shop"]);
    assert_eq!(table.figures, ["count", "rows", "count_spend", "sum_spend", "avg_spend"]);
    let lines = table.groups.iter().map(|group| {
        let figures = group.figures.iter().map(|figure| figure.map(|of| of.value.to_string()));
        let cells = group.labels.iter().cloned().chain(figures);
        Vec::from_iter(cells.map(Option::unwrap_or_default)).join("|")
    });
    let plain =
        "SELECT arm, shop, count(DISTINCT k), count(*), count(spend), sum(spend), avg(spend)
        FROM (VALUES (1, 10, 1), (1, 9, 2), (2, 9, 4), (3, NULL, 1), (4, 10, 2)) own (k, arm, day)
        JOIN t USING (k)
        WHERE sold_on <> '2026-11-03' AND sold_on - date '2026-10-31' - day BETWEEN -1 AND 2
        GROUP BY 1, 2 ORDER BY 1, 2";
    assert_eq!(Vec::from_iter(lines).join("\n"), database.sql(plain));

    let table = members.report(&keys, &Report::new().filter_in("shop", [2])).unwrap();
    let plain = "SELECT count(DISTINCT k) FROM t WHERE k IN (1, 2, 3, 4) AND shop = 2";
    assert_eq!(table.groups[0].figures[0].unwrap().value.to_string(), database.sql(plain));

    let report = report.by("arm");
    assert_eq!(members.report(&[1], &report).unwrap_err().kind(), ErrorKind::InvalidArgument);
    let error = members.report(&keys, &report.by("spend")).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::UnknownColumn);
}

#[test]
#[ignore = "needs a server"]
fn a_sample_is_some_of_the_matches() {
    let database = Database::create("sample", SHOP);
    database.sql("SELECT psi.grant('members', 'sample_partner', '{sample}', sample_size => 2)");
    let mut client = database.client();
    let mut members = client.index("members").unwrap();
    assert_eq!(members.sample_size(), Some(2));
    let drawn = members.sample(&[3, 8, 1, 2, 9], 2).unwrap();
    assert!([[&3, &1], [&3, &2], [&1, &2]].iter().any(|pair| drawn == pair), "{drawn:?}");
    assert_eq!(members.sample(&[3, 8, 3], 2).unwrap(), [&3, &3]);
    assert_eq!(members.sample(&[1], 3).unwrap_err().kind(), ErrorKind::Denied);
}

#[test]
#[ignore = "needs a server"]
fn composite_keys_are_tuples() {
    let setup =
        "CREATE TABLE t AS SELECT 'a' AS x, 1 AS y; CREATE INDEX members ON t USING psi (x, y)";
    let mut client = Database::create("tuples", setup).client();
    let mut members = client.index("members").unwrap();
    assert_eq!(members.intersect(&[("a", 2), ("a", 1)]).unwrap(), [&("a", 1)]);
    assert_eq!(members.count(&["a"]).unwrap_err().kind(), ErrorKind::InvalidArgument);
}

#[test]
#[ignore = "needs a server"]
fn a_handle_never_asks_by_rules_that_have_changed() {
    let setup = "CREATE TABLE t AS SELECT 'Ann' AS k; CREATE INDEX members ON t USING psi (k)";
    let database = Database::create("rules", setup);
    let mut client = database.client();
    let mut members = client.index("members").unwrap();
    assert_eq!(members.count(&["ANN"]).unwrap(), 0);
    database.sql("ALTER INDEX members SET (normalize = 'casefold'); REINDEX INDEX members");
    assert_eq!(members.count(&["ANN"]).unwrap_err().kind(), ErrorKind::Changed);
    assert_eq!(members.count(&["ANN"]).unwrap(), 1);
}

#[test]
#[ignore = "needs a server"]
fn errors_are_typed_and_leave_the_connection_idle() {
    let database = Database::create("errors", SHOP);
    let mut client = database.client();
    assert_eq!(client.index("absent").unwrap_err().kind(), ErrorKind::UnknownIndex);
    assert_eq!(client.index("t").unwrap_err().kind(), ErrorKind::UnknownIndex);
    let mut members = client.index("members").unwrap();
    assert_eq!(members.count(&["one"]).unwrap_err().kind(), ErrorKind::InvalidKey);
    assert_eq!(members.sum(&[1], &["spend"]).unwrap_err().kind(), ErrorKind::Denied);

    // The handle still believes in its grant, so it is the server that refuses.
    database.grant("{sum}");
    let refusal = members.intersect(&[1]).unwrap_err();
    assert_eq!((refusal.kind(), refusal.sqlstate()), (ErrorKind::Denied, "42501"));
    let state = "SELECT state FROM pg_stat_activity WHERE usename = 'errors_partner'";
    assert_eq!(database.sql(state), "idle");

    database.grant("{intersect,sum}");
    let mut members = client.index("members").unwrap();
    assert_eq!(members.sum(&[1], &["absent"]).unwrap_err().kind(), ErrorKind::UnknownColumn);
    assert_eq!(members.with_protocol(Some(Protocol::Filter)).intersect(&[1]).unwrap(), [&1]);
}

#[test]
#[ignore = "needs a server"]
fn a_lost_connection_fails_every_later_query() {
    let database = Database::create("lost", SHOP);
    let mut client = database.client();
    let mut members = client.index("members").unwrap();
    database.sql(
        "SELECT pg_terminate_backend(pid, 60000) FROM pg_stat_activity WHERE usename = 'lost_partner'",
    );
    for _ in 0..2 {
        assert_eq!(members.count(&[1]).unwrap_err().kind(), ErrorKind::Connection);
    }
    let refused = Client::connect("dbname=absent").err().unwrap();
    assert_eq!(refused.kind(), ErrorKind::Connection);
}

#[test]
#[ignore = "needs a server"]
fn the_owners_temp_file_limit_is_no_used_up_budget() {
    let setup = "CREATE TABLE t AS SELECT generate_series(1, 100) AS k, '' AS note;
        CREATE INDEX members ON t USING psi (k) INCLUDE (note);
        ALTER ROLE spill_partner SET temp_file_limit = 0";
    let database = Database::create("spill", setup);
    database.sql(
        "SELECT psi.grant('members', 'spill_partner', '{intersect,count}', keys_per_day => 3)",
    );
    // This keeps other merges off, so a query sorts the new rows in a file of its own.
    let mut owner = Libpq::connect("dbname=spill", wait_in_poll).unwrap();
    for sql in ["BEGIN", "SELECT psi.merge('members')"] {
        owner.send(Statement { sql, parameters: &[] }).and_then(|()| owner.receive()).unwrap();
    }
    database.sql("INSERT INTO t SELECT generate_series(101, 140), repeat('x', 1000000)");
    let mut client = database.client();
    let mut members = client.index("members").unwrap();
    for (keys, kind) in [(&[1][..], ErrorKind::Server), (&[1, 2, 3, 4], ErrorKind::Exhausted)] {
        let error = members.count(keys).unwrap_err();
        assert_eq!((error.kind(), error.sqlstate()), (kind, "53400"), "{error}");
    }
}
