"""`epsilon_per_month`. It is charged as keys are, so test_budgets.py and test_tickets.py apply."""

import subprocess
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

import pytest
from psycopg import errors

import pgpsi
from harness import Database
from noisy import ASKED, Agency
from servers import copy_of

pytestmark = pytest.mark.filterwarnings("ignore::pgpsi.NoisyAnswerWarning")


def test_a_query_may_spend_what_is_left_and_no_more(db: Database) -> None:
    agency = Agency.of(db, "epsilon => 0.2, epsilon_per_month => 0.3, keys_per_day => 1000")
    assert agency.pgpsi("count members").status == 0
    assert "would spend epsilon 0.2, and 0.1 is left" in agency.pgpsi("count members").error
    with agency.index() as members:
        with pytest.raises(pgpsi.BudgetExceeded, match="daily key budget"):
            members.count(map(str, range(1000)), epsilon=0.1)
        members.count([], epsilon=0.1)
        with pytest.raises(pgpsi.BudgetExceeded, match="privacy budget"):
            members.count(ASKED, epsilon=0.001)
    with agency.own_server() as session, pytest.raises(errors.ConfigurationLimitExceeded):
        session.rows("SELECT psi.count('members', '{1}', 's')")
    ((epsilon_left, keys_left),) = db.sql("SELECT epsilon_left, keys_left FROM psi.grants")
    assert epsilon_left == 0 < keys_left <= 1000 - len(ASKED)
    assert agency.pgpsi("list").answer.split()[-2:] == [str(keys_left), "0"]


def test_a_statement_that_outruns_the_budget_still_tells_what_it_paid_for(db: Database) -> None:
    agency, details = Agency.of(db, "epsilon => 1000, epsilon_per_month => 1000"), []
    with agency.own_server() as session:
        session.connection.add_notice_handler(lambda notice: details.append(notice.message_detail))
        with pytest.raises(errors.ConfigurationLimitExceeded):
            session.rows(
                "SELECT psi.count('members', '{100}', 's'), psi.count('members', '{}', 's')"
            )
    assert [str(detail)[:8] for detail in details] in (["It is 1."], ["It is 0."])


def test_what_is_spent_comes_back_after_30_days(db: Database) -> None:
    agency = Agency.of(db, "epsilon => 1, epsilon_per_month => 1")
    assert agency.pgpsi("count members").status == 0
    for hours, left in [(719, 0), (2, 1)]:
        age = "UPDATE psi.charges SET charged_at = charged_at - %s * interval '1 hour'"
        db.sql(age, hours, user="postgres")
        assert agency.left() == left
        assert agency.pgpsi("count members").status == 1 - left


def test_nothing_that_the_owner_does_refunds_it(db: Database) -> None:
    agency = Agency.of(db, "epsilon => 1, keys_per_day => NULL")
    assert agency.pgpsi("count members").status == 0
    make = "CREATE INDEX members ON t USING psi (k) INCLUDE (items, spend)"
    for change in (
        f"SELECT psi.revoke('members', '{agency.role}'), psi.prune_audit('infinity')",
        f"SELECT psi.grant('members', '{agency.role}', '{{intersect}}')",
        "REINDEX INDEX CONCURRENTLY members",
        "ALTER TABLE t ALTER items TYPE bigint",
        f"DROP INDEX members; {make}",
        f"ALTER INDEX members RENAME TO old; SELECT psi.revoke('old', '{agency.role}'); {make}",
        f"""DROP INDEX members, old; ALTER TABLE t RENAME TO part;
            CREATE TABLE t (LIKE part) PARTITION BY LIST (k);
            ALTER TABLE t ATTACH PARTITION part DEFAULT; {make}""",
    ):
        db.sql(change)
        agency.grant()
        with agency.index() as members:
            assert agency.left() == members.epsilon_left == 9, change
    db.sql("CREATE INDEX ON part USING psi ((k || '')); DROP TABLE t")
    assert db.sql("TABLE psi.charges") == []


def test_a_dump_keeps_the_grant_the_charges_and_the_audit(
    db: Database, create_database: Callable[..., Database]
) -> None:
    agency, copy = Agency.of(db, "epsilon => 0.7, capacity => 77"), create_database(extension=False)
    assert agency.pgpsi("count members --epsilon 0.1").status == 0
    dump = subprocess.check_output(["pg_dump", db.name])
    restore = ["psql", "--no-psqlrc", "--set=ON_ERROR_STOP=1", copy.name]
    assert subprocess.run(restore, input=dump, check=True, capture_output=True).stderr == b""
    for view in ("grants", "audit"):
        assert copy.sql(f"TABLE psi.{view}") == db.sql(f"TABLE psi.{view}")
    restored = Agency(copy, agency.role)
    assert "±" in restored.pgpsi("sum members --columns spend").stderr
    assert restored.left() == 6.2


def test_standbys_and_the_primary_share_it_and_a_crash_loses_no_charge(db: Database) -> None:
    agency = Agency.of(db, "epsilon => 1, epsilon_per_month => 5.5, keys_per_day => NULL")
    with (
        copy_of(db, "primary", "synchronous_commit = off\nwal_writer_delay = 10s") as primary,
        copy_of(primary.db, "standby", standby=True) as standby,
        ThreadPoolExecutor(4) as pool,
    ):
        both = f"{standby.directory},{primary.directory}"
        alone = agency.pgpsi("count members", PGHOST=str(standby.directory))
        assert "without the primary" in alone.error
        assert agency.pgpsi("count members", PGHOST=both).status == 0

        def is_answered(hosts: str) -> bool:
            outcome = agency.pgpsi("count members", PGHOST=hosts)
            assert "±" in outcome.stderr or "privacy budget" in outcome.error
            return outcome.status == 0

        assert sum(pool.map(is_answered, [both, str(primary.directory)] * 4)) == 4
        primary.control("restart", "--mode=immediate")
        assert Agency(primary.db, agency.role).left() == 0.5
        assert primary.db.value("SELECT sum(epsilon) FROM psi.audit") == 5
