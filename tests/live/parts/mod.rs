//! A query in parts buys one answer, whatever its client does with the pass and the sealed shares.
//!
//! Every partner here is a confined login, unless a test needs a statement that those may not run.

mod partner;
mod servers;

use pgpsi::Result;
use pgpsi_core::grant::{Request, Step};
use pgpsi_core::query::Epsilon;
use pgpsi_core::run::Talk;

use partner::{ByHand, DECLARED, EPSILON, Owner, Partner, Sealed, matches, request_of, share};
use servers::Server;

const OPENED: (&str, &str) = ("55000", "already been opened");
const PAST_CAPACITY: (&str, &str) = ("54000", "more keys than the grant's capacity");
const NOT_ITS_PASS: (&str, &str) = ("42501", "the pass is not for this psi query");
const NO_PRIMARY: (&str, &str) = ("25006", "without the primary");
const REBUILT: (&str, &str) = ("40001", "the index was rebuilt");
const REGRANTED: (&str, &str) = ("40001", "the grant changed");

fn noisy(owner: &Owner, name: &str) -> Partner {
    owner.partner(name, &format!("'{{count,sum}}', {EPSILON}"))
}

#[track_caller]
fn assert_refused<T>(result: Result<T>, (sqlstate, message): (&str, &str)) {
    let Err(error) = result else { panic!("not refused with: {message}") };
    assert!(error.sqlstate() == sqlstate && error.message().contains(message), "{error:?}");
}

/// Opens the request in four sessions, whose commits then all wait for one lock.
fn commit_at_once(partner: &Partner, request: &Request) -> Vec<Result<()>> {
    let mut holder = partner.primary.connect("postgres");
    holder.run("BEGIN", &[]).unwrap();
    holder.run("LOCK psi.passes", &[]).unwrap();
    std::thread::scope(|scope| {
        let threads = [(); 4].map(|()| scope.spawn(|| partner.arm(&partner.primary, request)));
        partner.primary.wait_until(
            "count(*) = 4 FROM pg_stat_activity
             WHERE datname = current_database() AND wait_event_type = 'Lock'",
        );
        drop(holder);
        threads.map(|thread| thread.join().unwrap().map(drop)).into()
    })
}

#[test]
#[ignore = "needs a server"]
fn only_one_seal_of_each_part_opens_a_total_and_a_refusal_loses_nothing() {
    let owner = Owner::create("seals");
    let (partner, rival) = (noisy(&owner, "partner"), noisy(&owner, "rival"));
    let (query, other, rivals) = (partner.sealed(), partner.sealed(), rival.sealed());
    let ((pass, seals), total) = (query.pass_and_seals(), query.request());
    let open = |pass: &[u8], seals: Vec<Vec<u8>>| {
        partner.arm(&owner, &total.at_step(Step::Total { pass: pass.into(), seals }))
    };
    let picked = |parts: &[usize]| Vec::from_iter(parts.iter().map(|part| seals[*part].clone()));
    let with_last = |last: &[u8]| [&seals[..3], &[last.into()]].concat();
    let mut flipped = seals[3].clone();
    flipped[24] ^= 1;
    for wrong in [
        picked(&[]),
        picked(&[0, 1, 2]),
        picked(&[0, 1, 2, 2]),
        picked(&[0, 1, 2, 3, 3]),
        picked(&[1, 0, 2, 3]),
        with_last(&[]),
        with_last(&flipped),
        with_last(&other.pass_and_seals().1[3]),
        with_last(&rivals.pass_and_seals().1[3]),
        other.pass_and_seals().1,
    ] {
        assert_refused(open(&pass, wrong), ("42501", "do not make up this psi query"));
    }
    let (rivals_pass, rivals_seals) = rivals.pass_and_seals();
    assert_refused(open(&rivals_pass, rivals_seals), REGRANTED);
    assert_refused(share(&rivals.spread, 0, &partner), REGRANTED);

    // Another epsilon, more keys or fewer parts than were paid for.
    let changes: [fn(&mut Request); 3] = [
        |request| request.task.epsilon = Epsilon::from_millionths(10_000_000_000).ok(),
        |request| request.task.keys += 1,
        |request| request.task.part.count = 2,
    ];
    for change in changes {
        let mut changed = total.clone();
        change(&mut changed);
        assert_refused(partner.arm(&owner, &changed), NOT_ITS_PASS);
        assert_refused(partner.arm(&owner, &changed.of_part(0, &pass)), NOT_ITS_PASS);
    }

    for (query, partner) in [(&query, &partner), (&other, &partner), (&rivals, &rival)] {
        assert_eq!(query.open(partner).unwrap(), owner.totals());
    }
    assert_eq!(owner.audit(), ["count,sum|800|4|"; 3]);
    assert_eq!(owner.charged()[1], 3 * 20000);
}

#[test]
#[ignore = "needs a server"]
fn a_pass_is_of_no_use_to_another_member_of_the_granted_role() {
    let owner = Owner::create("members");
    owner.sql(
        "CREATE ROLE members_all; CREATE ROLE members_a LOGIN IN ROLE members_all;
         CREATE ROLE members_b LOGIN IN ROLE members_all;
         SELECT psi.grant('members', 'members_all', '{count,sum}', exact => true)",
    );
    let [first, second] = ["members_a", "members_b"].map(|role| owner.asked_by(role));
    let query = first.sealed();
    assert_refused(share(&query.spread, 0, &second), NOT_ITS_PASS);
    assert_refused(query.open(&second), NOT_ITS_PASS);
    assert_eq!(query.open(&first).unwrap(), owner.totals());
}

#[test]
#[ignore = "needs a server"]
fn a_total_is_opened_once() {
    let owner = Owner::create("opened");
    let partner = noisy(&owner, "partner");
    let query = partner.sealed();
    // An opening that was never committed has shown nothing, and so does not count.
    let mut session = partner.connect();
    session.open(&query.request()).unwrap();
    session.run("ROLLBACK", &[]).unwrap();
    let rolled_back = ByHand(|request: &Request, talk: Talk| {
        let mut session = partner.arm(&owner, request)?;
        talk(&mut session).and_then(|()| session.run("ROLLBACK", &[]).map(drop))
    });
    assert_eq!(query.open(&rolled_back).unwrap(), owner.totals());
    assert_refused(query.open(&partner), OPENED);
    // Nor do fresh shares buy another.
    let again = Sealed { shares: partner.shares(&query.spread), spread: query.spread };
    assert_refused(again.open(&partner), OPENED);

    let mut outcomes = commit_at_once(&partner, &partner.sealed().request());
    outcomes.retain(Result::is_err);
    assert_eq!(outcomes.len(), 3);
    outcomes.into_iter().for_each(|outcome| assert_refused(outcome, OPENED));

    let superuser = owner.asked_by("postgres");
    let twice_from_a_savepoint = ByHand(|request: &Request, talk: Talk| {
        let mut session = superuser.arm(&owner, request)?;
        session.run("SAVEPOINT s", &[])?;
        talk(&mut session).unwrap();
        session.run("ROLLBACK TO s", &[])?;
        talk(&mut session)
    });
    let query = superuser.sealed();
    assert_refused(query.open(&twice_from_a_savepoint), ("08P01", "out of order"));
    assert_refused(query.open(&superuser), OPENED);

    let query = partner.sealed();
    owner.sql("DELETE FROM psi.passes");
    assert_refused(query.open(&partner), ("55000", "no record of this psi query"));
}

#[test]
#[ignore = "needs a server"]
fn each_repeated_part_of_an_intersection_is_charged_and_audited() {
    let (owner, half) = (Owner::create("repeats"), DECLARED / 2);
    let partner =
        owner.partner("partner", &format!("'{{intersect}}', keys_per_day => {}", 6 * half));
    let spread = partner.start_intersection().unwrap();
    let part = |number| request_of(|hosts| matches(&spread, number, hosts));
    assert_eq!(partner.matches(&spread), owner.matches());
    assert_eq!(owner.audit(), ["intersect|30000|2|"]);
    assert_eq!(owner.charged(), [DECLARED, 0]);
    partner.arm(&owner, &part(1)).unwrap();
    assert_eq!(owner.audit()[1..], ["intersect|15000|2|1"]);
    assert_eq!(owner.charged(), [3 * half, 0]);

    // Of four first runs, one is prepaid and the budget has room for one more.
    let spread = partner.start_intersection().unwrap();
    let mut outcomes = commit_at_once(&partner, &request_of(|hosts| matches(&spread, 0, hosts)));
    outcomes.retain(Result::is_err);
    assert_eq!(outcomes.len(), 2);
    outcomes.into_iter().for_each(|outcome| assert_refused(outcome, ("53400", "is used up")));
    assert_eq!(owner.audit()[2..], ["intersect|30000|2|", "intersect|15000|2|0"]);
    assert_eq!(owner.charged(), [6 * half, 0]);
    assert!(!matches(&spread, 1, &partner).unwrap().is_empty());

    owner.sql("DELETE FROM psi.passes");
    assert_refused(partner.arm(&owner, &part(0)), ("55000", "no record of this psi query"));
}

#[test]
#[ignore = "needs a server"]
fn a_rebuild_or_a_changed_grant_ends_a_query() {
    let owner = Owner::create("changed");
    let partner = noisy(&owner, "partner");
    for (change, refusal) in [
        ("REINDEX INDEX members", REBUILT),
        ("SELECT psi.alter_grant('members', 'changed_partner', capacity => 1300)", REGRANTED),
        (
            "SELECT psi.alter_grant('members', 'changed_partner', keys_per_day => 99999999)",
            REGRANTED,
        ),
        ("SELECT psi.revoke('members', 'changed_partner')", ("42501", "permission denied")),
    ] {
        let query = partner.sealed();
        // Between a part's commit and its first message, no lock holds the change off.
        let overtaken = ByHand(|request: &Request, talk: Talk| {
            let mut session = partner.arm(&owner, request).unwrap();
            owner.sql(change);
            talk(&mut session)
        });
        assert_refused(share(&query.spread, 0, &overtaken), refusal);
        assert_refused(share(&query.spread, 1, &partner), refusal);
        assert_refused(query.open(&partner), refusal);
    }
}

#[test]
#[ignore = "needs a server"]
fn a_passed_capacity_shows_only_in_one_total_and_closes_the_grant() {
    let owner = Owner::create("outgrown");
    let partner = noisy(&owner, "partner");
    let (earlier, spread) = (partner.sealed(), partner.start_totals().unwrap());
    owner.sql("INSERT INTO t SELECT k, 0 FROM generate_series(2001, 3000) k");
    let later = Sealed { shares: partner.shares(&spread), spread };
    let sizes = |query: &Sealed| Vec::from_iter(query.shares.iter().map(Vec::len));
    assert_eq!(sizes(&later), sizes(&earlier));
    owner.sql("DELETE FROM t WHERE k > 2000");

    let mut beside = partner.connect();
    beside.open(&earlier.request()).unwrap();
    let mut session = partner.connect();
    session.open(&later.request()).unwrap();
    let closed = "SELECT count(*) FROM psi.charges WHERE charged_at = 'infinity'";
    assert_eq!(owner.sql(closed), "0");
    session.run("ROLLBACK", &[]).unwrap();
    let closed_before_it_is_told = ByHand(|request: &Request, talk: Talk| {
        let mut session = partner.arm(&owner, request).unwrap();
        assert_eq!(owner.sql(closed), "1");
        talk(&mut session)
    });
    assert_refused(later.open(&closed_before_it_is_told), PAST_CAPACITY);
    assert_refused(beside.chain(), PAST_CAPACITY);
    assert_refused(share(&earlier.spread, 0, &partner), PAST_CAPACITY);
    assert_refused(partner.start_totals(), PAST_CAPACITY);
    assert_eq!((owner.audit().len(), owner.charged()[1]), (2, 2 * 20000));

    owner.sql("SELECT psi.alter_grant('members', 'outgrown_partner', capacity => 1300)");
    assert_eq!(partner.sealed().open(&partner).unwrap(), owner.totals());
}

#[test]
#[ignore = "needs a server"]
fn a_standby_runs_parts_and_only_the_primary_keeps_count() {
    let primary = Server::primary("of_parts");
    let owner = Owner::create_on(primary.host(), "spread");
    let counter = noisy(&owner, "counter");
    let unlimited = owner.partner("unlimited", "'{intersect}', keys_per_day => NULL");
    let limited = owner.partner("limited", "'{intersect}'");
    let standby = primary.standby("for_parts");
    let mut replica = owner.clone();
    replica.host = standby.host();
    let alone = Partner { primary: replica.clone(), for_parts: replica.clone(), ..counter.clone() };
    let on_standby = |partner| Partner { for_parts: replica.clone(), ..partner };

    assert_refused(alone.start_totals(), NO_PRIMARY);
    let spread = counter.start_totals().unwrap();
    let query = Sealed { shares: alone.shares(&spread), spread };
    assert_refused(query.open(&alone), NO_PRIMARY);

    for partner in [limited, unlimited, owner.asked_by("postgres")].map(on_standby) {
        let (before, spread) = (owner.audit().len(), partner.start_intersection().unwrap());
        let request = request_of(|hosts| matches(&spread, 1, hosts));
        let mut session = replica.connect(&partner.role);
        session.open(&request).unwrap();
        let nonce = session.nonce();
        assert_refused(session.chain(), NO_PRIMARY);
        // No ticket can take the place of the one opening.
        assert_refused(counter.connect().ticket(&query.request(), &nonce), ("08P01", "no ticket"));

        assert_eq!(partner.matches(&spread), owner.matches());
        let mut session = replica.connect(&partner.role);
        session.open(&request).unwrap();
        let ticket = partner.connect().ticket(&request, &nonce).unwrap();
        assert_refused(session.redeem(&ticket), ("42501", "the ticket is not for"));
        assert_eq!(owner.audit()[before..], ["intersect|30000|2|", "intersect|15000|2|1"]);
    }
    assert_eq!(query.open(&counter).unwrap(), owner.totals());
    let keys = request_of(|hosts| query.open(hosts)).charge() + DECLARED + DECLARED / 2;
    assert_eq!(owner.charged(), [keys, 20000]);
    assert!(!standby.log().contains("psi audit"));
}

#[test]
#[ignore = "needs a server"]
fn a_crash_forgets_no_opening_and_a_pass_expires() {
    let server = Server::primary("crashing");
    let owner = Owner::create_on(server.host(), "crashed");
    let (counter, asker) = (noisy(&owner, "counter"), owner.partner("asker", "'{intersect}'"));
    let (opened, kept, late) = (counter.sealed(), counter.sealed(), counter.sealed());
    let (totals, spread) = (owner.totals(), asker.start_intersection().unwrap());
    let part = request_of(|hosts| matches(&spread, 0, hosts));

    assert_eq!(opened.open(&counter).unwrap(), totals);
    server.crash_and_restart();
    assert_refused(opened.open(&counter), OPENED);
    assert_eq!(kept.open(&counter).unwrap(), totals);
    asker.arm(&owner, &part).unwrap();
    server.crash_and_restart();
    asker.arm(&owner, &part).unwrap();
    assert_eq!(owner.audit()[3..], ["intersect|30000|2|", "intersect|15000|2|0"]);

    server.restart_eight_hours_later();
    let expired = ("57014", "the psi query has expired");
    assert_refused(share(&late.spread, 0, &counter), expired);
    assert_refused(late.open(&counter), expired);
    assert_refused(asker.arm(&owner, &part), expired);
    assert_eq!(owner.sql("SELECT count(*) FROM psi.passes"), "4");
    counter.start_totals().unwrap();
    assert_eq!(owner.sql("SELECT count(*) FROM psi.passes"), "1");
}
