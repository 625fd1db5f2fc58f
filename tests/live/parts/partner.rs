//! A partner who runs each step of a query in parts by hand, and the owner whom it asks.

use std::ops::Range;
use std::sync::{LazyLock, Mutex};
use std::time::{Duration, Instant};

use pgpsi::{Error, ErrorKind, Result};
use pgpsi_core::grant::{Description, Request, Step};
use pgpsi_core::host::ProcessHost;
use pgpsi_core::key::{self, Digest};
use pgpsi_core::query::{Measure, Part, Wanted};
use pgpsi_core::run::{Hosts, OwnSizes, Spread, Talk};
use pgpsi_core::wire::Channel;
use pgpsi_driver::{Libpq, Statement, Transport, wait_in_poll};

/// The partner's keys. The table has those up to 1,000.
const ASKED: Range<i64> = 700..1500;
const IS_ASKED: &str = "k >= 700 AND k < 1500";
/// What the partner declares for an intersection, which needs that many to have two parts.
pub const DECLARED: u64 = 30_000;
/// So large that there is no noise.
pub const EPSILON: &str = "epsilon => 20000, epsilon_per_month => 1000000, capacity => 1200, \
                           bounds => '{\"v\": [0, 9]}'";

static HOST: LazyLock<ProcessHost> = LazyLock::new(|| ProcessHost::new(1));

pub struct Session(Libpq);

impl Session {
    pub fn run(&mut self, sql: &'static str, parameters: &[&[u8]]) -> Result<Vec<u8>> {
        self.0.send(Statement { sql, parameters })?;
        self.0.receive()
    }

    pub fn open(&mut self, request: &Request) -> Result<()> {
        self.run("BEGIN", &[])?;
        self.run("SELECT psi.open($1::text, $2::bytea)", &[b"members", &request.encode()]).map(drop)
    }

    pub fn chain(&mut self) -> Result<()> {
        self.run("COMMIT AND CHAIN", &[]).map(drop)
    }

    pub fn nonce(&mut self) -> Vec<u8> {
        self.run("SELECT psi.nonce()", &[]).unwrap()
    }

    pub fn ticket(mut self, request: &Request, nonce: &[u8]) -> Result<Vec<u8>> {
        let open = "SELECT psi.open_for_standby($1::text, $2::bytea, $3::bytea)";
        self.run("BEGIN", &[])?;
        self.run(open, &[b"members", &request.encode(), nonce])?;
        self.chain()?;
        self.run("SELECT psi.ticket()", &[])
    }

    pub fn redeem(&mut self, ticket: &[u8]) -> Result<()> {
        self.run("SELECT psi.redeem($1::bytea)", &[ticket]).map(drop)
    }
}

impl Channel for Session {
    fn send(&mut self, message: &[u8]) -> Result<()> {
        self.0.send(Statement { sql: "SELECT psi.exchange($1::bytea)", parameters: &[message] })
    }

    fn receive(&mut self) -> Result<Vec<u8>> {
        self.0.receive()
    }
}

/// A database with the index `members`, on one server.
#[derive(Clone)]
pub struct Owner {
    pub host: String,
    name: &'static str,
}

impl Owner {
    /// On the test cluster.
    pub fn create(name: &'static str) -> Self {
        assert!(std::env::var_os("PSI_CTL").is_some(), "run this through make test-live");
        Self::create_on(std::env::var("PGHOST").unwrap(), name)
    }

    pub fn create_on(host: String, name: &'static str) -> Self {
        Self { host: host.clone(), name: "postgres" }.sql(&format!("CREATE DATABASE {name}"));
        let owner = Self { host, name };
        owner.sql(
            "CREATE EXTENSION pg_psi;
             CREATE TABLE t AS SELECT k, k % 10 AS v FROM generate_series(1, 1000) k;
             CREATE INDEX members ON t USING psi (k) INCLUDE (v)",
        );
        owner
    }

    /// What a superuser's statement prints. Its commit is durable, whatever the server's setting.
    pub fn sql(&self, statement: &str) -> String {
        let options = "options='-c synchronous_commit=on'";
        crate::psql(&format!("{} {options}", self.conninfo("postgres")), statement)
    }

    pub fn wait_until(&self, condition: &str) {
        let began = Instant::now();
        while self.sql(&format!("SELECT {condition}")) != "t" {
            assert!(began.elapsed() < Duration::from_secs(60), "never true: {condition}");
            std::thread::sleep(Duration::from_millis(20));
        }
    }

    pub fn connect(&self, role: &str) -> Session {
        Session(Libpq::connect(&self.conninfo(role), wait_in_poll).unwrap())
    }

    /// A new confined login, with a grant of these arguments.
    pub fn partner(&self, name: &str, grant: &str) -> Partner {
        let role = format!("{}_{name}", self.name);
        self.sql(&format!(
            "SELECT psi.create_partner('{role}'); SELECT psi.grant('members', '{role}', {grant})"
        ));
        self.asked_by(&role)
    }

    pub fn asked_by(&self, role: &str) -> Partner {
        Partner { role: role.into(), primary: self.clone(), for_parts: self.clone() }
    }

    /// The count and the sum, by plain SQL.
    pub fn totals(&self) -> String {
        self.sql(&format!("SELECT count(*), sum(v) FROM t WHERE {IS_ASKED}"))
    }

    pub fn matches(&self) -> String {
        self.sql(&format!("SELECT string_agg(k::text, ',' ORDER BY k) FROM t WHERE {IS_ASKED}"))
    }

    /// The query, keys, parts and repeated part of each record.
    pub fn audit(&self) -> Vec<String> {
        let all = "SELECT query, keys, parts, repeated_part FROM psi.audit ORDER BY asked_at";
        self.sql(all).lines().map(String::from).collect()
    }

    /// The keys and the epsilon.
    pub fn charged(&self) -> [u64; 2] {
        ["keys", "epsilon_millionths / 1000000"].map(|column| {
            let sum = format!("SELECT coalesce(sum({column}), 0) FROM psi.charges");
            self.sql(&sum).parse().unwrap()
        })
    }

    fn conninfo(&self, role: &str) -> String {
        format!("host={} dbname={} user={role}", self.host, self.name)
    }
}

#[derive(Clone)]
pub struct Partner {
    pub role: String,
    pub primary: Owner,
    pub for_parts: Owner,
}

impl Partner {
    pub fn connect(&self) -> Session {
        self.primary.connect(&self.role)
    }

    /// A count and a sum, in four parts.
    pub fn start_totals(&self) -> Result<Spread> {
        let wanted = Wanted::totals(vec![Measure::Keys, Measure::named("v")], false);
        self.start(&wanted, ASKED.count() as u64, 4)
    }

    pub fn start_intersection(&self) -> Result<Spread> {
        self.start(&Wanted::Matches, DECLARED, 2)
    }

    fn start(&self, wanted: &Wanted, keys: u64, parts: u32) -> Result<Spread> {
        let described = self.connect().run("SELECT psi.describe('members')", &[])?;
        let (description, sizes) =
            (Description::decode(&described)?, OwnSizes { keys, groups: None, seats: 1 });
        let spread = Spread::start(&description, wanted, sizes, None, parts, self)?;
        assert_eq!(spread.parts(), parts);
        Ok(spread)
    }

    pub fn shares(&self, spread: &Spread) -> Vec<Vec<u8>> {
        (0..spread.parts()).map(|part| share(spread, part, self).unwrap()).collect()
    }

    /// A query of which only the opening is left.
    pub fn sealed(&self) -> Sealed {
        let spread = self.start_totals().unwrap();
        Sealed { shares: self.shares(&spread), spread }
    }

    /// As [`Owner::matches`] prints them.
    pub fn matches(&self, spread: &Spread) -> String {
        let found = (0..spread.parts()).flat_map(|part| matches(spread, part, self).unwrap());
        let mut found = Vec::from_iter(found);
        found.sort_unstable();
        Vec::from_iter(found.iter().map(i64::to_string)).join(",")
    }

    /// Leaves it ready for its first message, with a ticket if the server wants one.
    pub fn arm(&self, server: &Owner, request: &Request) -> Result<Session> {
        let mut session = server.connect(&self.role);
        session.open(request)?;
        let nonce = session.nonce();
        if !nonce.is_empty() {
            session.redeem(&self.connect().ticket(request, &nonce)?)?;
        }
        session.chain().map(|()| session)
    }
}

impl Hosts for Partner {
    fn on_primary(&self, request: &Request, talk: Talk) -> Result<()> {
        talk(&mut self.arm(&self.primary, request)?)
    }

    fn on_any(&self, request: &Request, talk: Talk) -> Result<()> {
        talk(&mut self.arm(&self.for_parts, request)?)
    }
}

/// Hosts that do with each step as a test says.
pub struct ByHand<F>(pub F);

impl<F: Fn(&Request, Talk) -> Result<()> + Sync> Hosts for ByHand<F> {
    fn on_primary(&self, request: &Request, talk: Talk) -> Result<()> {
        self.0(request, talk)
    }

    fn on_any(&self, request: &Request, talk: Talk) -> Result<()> {
        self.0(request, talk)
    }
}

pub struct Sealed {
    pub spread: Spread,
    pub shares: Vec<Vec<u8>>,
}

impl Sealed {
    /// As [`Owner::totals`] prints them.
    pub fn open(&self, hosts: &dyn Hosts) -> Result<String> {
        let figures = self.spread.total(&self.shares, hosts, &*HOST)?;
        Ok(format!("{}|{}", figures[0].value, figures[1].value))
    }

    pub fn request(&self) -> Request {
        request_of(|hosts| self.open(hosts))
    }

    pub fn pass_and_seals(&self) -> (Vec<u8>, Vec<Vec<u8>>) {
        let Step::Total { pass, seals } = self.request().step else { panic!("it is no total") };
        (pass, seals)
    }
}

pub fn share(spread: &Spread, part: u32, hosts: &dyn Hosts) -> Result<Vec<u8>> {
    spread.share(part, None, keys(spread, part).1, hosts, &*HOST)
}

pub fn matches(spread: &Spread, part: u32, hosts: &dyn Hosts) -> Result<Vec<i64>> {
    let (keys, digests) = keys(spread, part);
    let mut pieces = Vec::new();
    spread.receive(part, None, &digests, (hosts, &*HOST), &mut |piece| {
        pieces.push(piece);
        Ok(())
    })?;
    let (names, found) = spread.matches(&mut pieces.into_iter().map(Ok))?;
    let found: std::collections::HashMap<_, _> = names.into_iter().zip(found).collect();
    let is_found = digests.iter().flatten().map(|digest| found[&pgpsi_core::run::name_of(digest)]);
    Ok(keys
        .into_iter()
        .zip(is_found)
        .filter_map(|(key, is_found)| is_found.then_some(key))
        .collect())
}

/// The request that a step would send.
pub fn request_of<T>(step: impl FnOnce(&dyn Hosts) -> Result<T>) -> Request {
    let kept = Mutex::new(None);
    _ = step(&ByHand(|request: &Request, _: Talk| {
        *kept.lock().unwrap() = Some(request.clone());
        Err(Error::new(ErrorKind::Canceled, "it is not sent"))
    }));
    kept.into_inner().unwrap().expect("a request")
}

fn keys(spread: &Spread, part: u32) -> (Vec<i64>, Vec<Option<Digest>>) {
    let schema = &spread.description().index.layout.key;
    let all = ASKED.map(|key| (key, schema.digest(&[Some(key::Part::Integer(key))])));
    all.filter(|(_, digest)| Part::number_of(&digest.unwrap(), spread.parts()) == part).unzip()
}
