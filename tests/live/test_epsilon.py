"""Answers under epsilon, against the clamped totals of plain SQL; and what else a partner sees."""

import math
import pickle
from decimal import Decimal

import pytest
from psycopg import errors

import pgpsi
from by_hand import Partner
from harness import Database
from noisy import ASKED, FAR, Agency, with_margins

pytestmark = pytest.mark.filterwarnings("ignore::pgpsi.NoisyAnswerWarning")

MATCHING = "FROM far.members WHERE k IN (SELECT k FROM leads)"
# How far one key can move each figure.
SPANS = {"count": 1, "spend": 60, "items": 4, "rows": 3}


@pytest.mark.parametrize("epsilon", [0.25, 5000])
def test_every_client_gives_the_clamped_truth_within_its_margin(
    db: Database, epsilon: float
) -> None:
    agency = Agency.of(db, f"epsilon => {2 * epsilon}")
    db.sql("DELETE FROM t WHERE k = '9'; INSERT INTO t VALUES ('10', 1e9, 2e9), ('11', NULL, NULL)")
    answers = []
    for arguments in ("count members", "sum members --columns spend,items,*"):
        outcome = agency.pgpsi(f"{arguments} --epsilon {epsilon}")
        answers.append(with_margins(outcome.rows[0], outcome.stderr))
    with agency.index() as members:
        count, total = (
            members.count(ASKED, epsilon=epsilon),
            members.sum(ASKED, "spend", epsilon=epsilon),
        )
        assert isinstance(count, pgpsi.NoisyCount)
        assert isinstance(total, pgpsi.NoisySum)
        answers += [{"count": (Decimal(count), Decimal(count.margin))}]
        answers += [{"spend": (total, total.margin)}]
    with agency.own_server() as session:
        session.rows(f"SET psi.epsilon = {epsilon}")
        for statement in (
            "SELECT psi.count('members', ARRAY(TABLE leads), 's')",
            "SELECT psi.sum('members', ARRAY(TABLE leads), 'items', server => 's')",
            f"SELECT sum(spend) {MATCHING}",
            f"SELECT count(DISTINCT k), count(*), sum(spend), sum(items) {MATCHING}",
        ):
            answers.append(session.figures(statement))

    truth = agency.truth()
    for answer in answers:
        for name, (value, margin) in answer.items():
            assert abs(value - truth[name]) <= FAR * margin, (name, answer)
            # The figures of one query share its epsilon. Rounding adds a little.
            expected = math.log(20) * SPANS[name] * len(answer) / epsilon
            assert 0.98 * expected - 1 <= margin <= 1.05 * expected + 1, (name, answer)
    assert db.sql("SELECT DISTINCT epsilon, protocol FROM psi.audit") == [(epsilon, "vole")]
    assert agency.left() == (20 - len(answers)) * epsilon
    assert db.value("SELECT query FROM psi.audit ORDER BY asked_at DESC LIMIT 1") == "count,sum"


def test_the_noise_is_fresh_and_as_large_as_epsilon_needs(db: Database) -> None:
    agency = Agency.of(db, "epsilon => 0.05, epsilon_per_month => 2")
    with agency.index() as members:
        counts = [members.count(ASKED[:3]) for _ in range(40)]
    truth = db.value("SELECT count(DISTINCT k) FROM t WHERE k = ANY (%s)", ASKED[:3])
    # Its mean size is 20. Chance fails either check once in a hundred million runs.
    assert 6 < sum(abs(count - truth) for count in counts) / len(counts) < 50
    assert min(counts) < 0 < max(counts)


def test_a_sum_of_nothing_is_noise_and_never_null(db: Database) -> None:
    with Agency.of(db, "epsilon => 0.00001").own_server() as session:
        sums = [
            session.figures(f"SELECT sum(spend) FROM far.members WHERE k IN ({keys})")["spend"][0]
            for keys in ("'absent'", "SELECT k FROM leads WHERE k = 'absent'") * 2
        ]
    assert len(set(sums)) > 2


def test_pythons_numbers_show_their_margins_and_stay_numbers(db: Database) -> None:
    with Agency.of(db).index() as members:
        assert (members.epsilon, members.epsilon_left) == (1, 10)
        bounds = {name: [*map(int, pair)] for name, pair in members.bounds.items()}
        assert bounds == {"*": [0, 3], "spend": [-10, 50], "items": [0, 4]}
        with pytest.warns(pgpsi.NoisyAnswerWarning, match="has noise: (count ± 3|rows ± 9)"):
            count, (total,) = members.count(ASKED), members.sum(ASKED, ["*"])
        assert members.epsilon_left == 8
    assert (repr(count), repr(total)) == (f"{count + 0} ± 3", f"{total + 0} ± 9")
    assert (str(count), str(total)) == (f"{count + 0}", f"{total + 0}")
    assert repr(pickle.loads(pickle.dumps([count, total]))) == repr([count, total])


def test_what_is_refused_costs_nothing(db: Database) -> None:
    agency = Agency.of(db)
    agency.alter("""bounds => '{"spend": [0, 5]}'""")
    db.sql("CREATE TABLE u (k text); CREATE INDEX open ON u USING psi (k)")
    db.sql("SELECT psi.grant('open', %s, '{intersect}')", agency.role)
    for arguments, words in [
        ("count members --epsilon 1.5", "and at most 1."),
        ("count members --epsilon 0.0009", "at least 0.001"),
        ("count members --protocol shares", "by: vole"),
        ("sum members --columns *", 'no bounds for "*"'),
        ("sum members --columns hidden", "hidden"),
        ("intersect members --watch state", "The grant allows: count, sum."),
        ("intersect open --or members", "The grant allows: count, sum."),
        ("count members --output absent/file", "absent"),
    ]:
        assert words in agency.pgpsi(arguments).error
    with agency.index() as members, agency.own_server() as session:
        for bad in ("0", "-1", "nan", "inf", "1e-9"):
            assert agency.pgpsi(f"count members --epsilon {bad}").status == 2
            with pytest.raises(pgpsi.InvalidArgument):
                members.count(ASKED, epsilon=float(bad))
            with pytest.raises(errors.InvalidParameterValue, match=r"psi\.epsilon"):
                session.rows(f"SET psi.epsilon = '{bad}'; SELECT sum(spend) {MATCHING}")
        for figures, words in [
            ("sum(spend), count(*)", "bounds"),
            ("avg(spend)", "bounds"),
            ("spend", "outside an aggregate"),
        ]:
            with pytest.raises(errors.InsufficientPrivilege, match=words):
                session.rows(f"SELECT {figures} {MATCHING}")
        plan = [line.strip() for (line,) in session.rows(f"EXPLAIN SELECT sum(spend) {MATCHING}")]
        assert "Epsilon: 1" in plan
    assert (agency.left(), db.sql("TABLE psi.audit")) == (10, [])


def test_past_the_capacity_queries_are_refused_until_it_is_raised(db: Database) -> None:
    agency = Agency.of(db)
    room = db.value("SELECT capacity_left FROM psi.grants")
    db.insert([f"new{number}", 1, 1, 1] for number in range(room))
    assert agency.pgpsi("count members").status == 0
    refusals = set()
    for key in ("one too many", "two too many"):
        db.insert([[key, 1, 1, 1]])
        refusals.add(agency.pgpsi("count members").error)
    (refusal,) = refusals
    assert "raise capacity" in refusal
    assert db.sql("SELECT capacity_left, epsilon_left FROM psi.grants") == [(-2, 9)]
    # Or a partner who can add and remove keys could test any key at the limit.
    db.sql("DELETE FROM t WHERE k LIKE '%too many'")
    assert agency.pgpsi("count members").error == refusal
    assert db.value("SELECT count(*) FROM psi.audit") == 2
    agency.alter("capacity => NULL")
    assert agency.pgpsi("count members").status == 0


def test_no_serializable_transaction_can_dodge_the_closing_of_a_grant(db: Database) -> None:
    """Another of the partner's could make just the commit that closes it fail."""
    role = f"{db.name}_agency"
    db.sql("SELECT psi.create_partner(%s)", role, user="postgres")
    db.sql("CREATE TABLE t AS SELECT '1' AS k; CREATE INDEX members ON t USING psi (k)")
    db.sql("SELECT psi.grant('members', %s, '{count}', epsilon => 1)", role)
    db.sql(f"ALTER ROLE {role} SET default_transaction_isolation = serializable", user="postgres")
    with Partner(db, role) as partner:
        partner.run("BEGIN")
        with pytest.raises(errors.FeatureNotSupported, match="serializable"):
            partner.open_noisy_count()
    assert db.pgpsi("count members", "1\n", PGUSER=role).status == 0


def all_that_is_seen(agency: Agency) -> list[object]:
    """Apart from the noisy values themselves."""
    agency.db.sql("DELETE FROM psi.charges", user="postgres")
    seen: list[object] = [agency.db.sql("SELECT psi.describe('members')", user=agency.role)]
    seen += [agency.pgpsi(arguments) for arguments in ("list", "describe members")]
    for question in ("count members", "sum members --columns spend,*", "join members"):
        outcome = agency.pgpsi(f"{question} --stats")
        seen += [outcome.status, outcome.stderr.splitlines()[:-1], outcome.stats | {"seconds": 0}]
    with agency.own_server() as session:
        columns = "SELECT attname, atttypid, atttypmod, attnotnull FROM pg_attribute"
        seen += session.rows(f"{columns} WHERE attrelid = 'far.members'::regclass")
        seen += session.rows(f"EXPLAIN SELECT sum(spend) {MATCHING}")
        session.rows(f"SELECT sum(spend), sum(items) {MATCHING}")
        return [*seen, *session.notices]


def test_nothing_else_that_a_partner_sees_depends_on_one_key(db: Database) -> None:
    agency = Agency.of(db)
    seen = all_that_is_seen(agency)
    assert "hidden" not in str(seen)
    for change in (
        "INSERT INTO t VALUES ('10', 'NaN', NULL, 1), (NULL, 1, 1, 1)",
        "INSERT INTO t SELECT '10', 9e9, 2e9, n FROM generate_series(1, 3000) n",
        "SELECT psi.merge('members')",
        "DELETE FROM t WHERE k IN ('9', '10'); REINDEX INDEX members",
    ):
        db.sql(change)
        assert all_that_is_seen(agency) == seen, change


def test_only_a_confined_login_with_no_other_grant_on_the_table_is_served(db: Database) -> None:
    agency, group = Agency.of(db), f"{db.name}_group"
    db.sql(f"CREATE ROLE {group}; ALTER ROLE {agency.role} NOINHERIT", user="postgres")
    db.sql("CREATE INDEX other ON t USING psi (k)")
    db.sql("SELECT psi.grant('other', %s, '{intersect}')", group)
    db.sql(f"CREATE ROLE {group}_super SUPERUSER", user="postgres")
    for held in (group, "owner", f"{group}_super"):
        db.sql(f"GRANT {held} TO {agency.role}", user="postgres")
        assert "epsilon beside another" in agency.pgpsi("count members").error
        as_that_role = agency.pgpsi("intersect other", PGOPTIONS=f"-c role={held}")
        assert "epsilon beside another" in as_that_role.error
        db.sql(f"REVOKE {held} FROM {agency.role}", user="postgres")
    assert agency.pgpsi("count members").status == 0
    db.sql("SELECT psi.unconfine(%s)", agency.role, user="postgres")
    for arguments in ("count members", "describe members"):
        assert "not confined" in agency.pgpsi(arguments).error
    assert agency.left() == 9
