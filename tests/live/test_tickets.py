"""Budgets on standbys: the primary charges, and a ticket serves once."""

import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace

import psycopg
import pytest
from psycopg import errors

import pgpsi
from by_hand import Partner
from harness import Database, lines, wait_until
from servers import Server, catch_up, copy_of

SIGN = "SELECT psi.open_for_standby('members', %b, %b)"


@dataclass(frozen=True)
class Pair:
    primary: Server
    standby: Server

    @property
    def hosts(self) -> str:
        return f"{self.standby.directory},{self.primary.directory}"

    def change(self, statement: str, user: str = "owner") -> None:
        self.primary.db.sql(statement, user=user)
        catch_up(self.primary, self.standby)

    def spent(self) -> tuple[int, int]:
        """According to the charges, and according to the audit."""
        total = "SELECT coalesce(sum(keys), 0) FROM psi.{}"
        db = self.primary.db
        return db.value(total.format("charges")), db.value(total.format("audit"))

    def ticket(self, nonce: bytes, keys: int, user: str = "partner") -> bytes:
        with Partner(self.primary.db, user) as partner:
            partner.run("BEGIN")
            partner.value(SIGN, partner.request(keys), nonce)
            partner.run("COMMIT AND CHAIN")
            return bytes(partner.value("SELECT psi.ticket()"))


@pytest.fixture
def pair(db: Database) -> Iterator[Pair]:
    db.offer_keys(range(10))
    db.sql("SELECT psi.grant('members', 'partner', '{intersect,count}', keys_per_day => 100)")
    with copy_of(db, "primary") as primary, copy_of(primary.db, "standby", standby=True) as standby:
        yield Pair(primary, standby)


def draw_nonce(partner: Partner, keys: int) -> bytes:
    partner.run("ROLLBACK", "BEGIN")
    partner.open(keys)
    return bytes(partner.value("SELECT psi.nonce()"))


def redeem(partner: Partner, ticket: bytes) -> None:
    partner.value("SELECT psi.redeem(%b)", ticket)


def test_every_client_of_a_confined_role_gets_its_ticket(
    db: Database, pair: Pair, monkeypatch: pytest.MonkeyPatch
) -> None:
    pair.change("SELECT psi.confine('partner')", user="postgres")
    # The standby answers: it does not have the new key.
    pair.standby.db.sql("SELECT pg_wal_replay_pause()", user="postgres")
    pair.primary.db.insert([["new"]])
    asked = ["1", "2", "new"]
    assert db.pgpsi("count members", lines(asked), PGHOST=pair.hosts).answer == "2\n"
    with psycopg.connect(host=pair.hosts, dbname=db.name, user="partner") as connection:
        client = pgpsi.Client(connection, cache_dir=False, hosts=f"host={pair.hosts}")
        assert client.index("members").count(asked) == 2
        with monkeypatch.context() as patch:
            patch.setenv("PGHOST", pair.hosts)
            assert pgpsi.Client(connection, cache_dir=False).index("members").count(asked) == 2
    with db.connect("postgres") as local:
        local.execute(f"""
            CREATE SERVER s FOREIGN DATA WRAPPER psi
                OPTIONS (dbname '{db.name}', host '{pair.hosts}');
            CREATE USER MAPPING FOR CURRENT_USER SERVER s OPTIONS (user 'partner')""")
        ask = "SELECT psi.count('members', %s::text[], 's')"
        assert local.execute(ask, [asked]).fetchall() == [(2,)]
    assert pair.spent() == (12, 12)
    assert "psi audit" not in pair.standby.log
    refusal = db.pgpsi("count members", lines(range(92)), PGHOST=pair.hosts).error
    assert "92 keys and 88 are left" in refusal


def test_parallel_clients_on_three_servers_get_the_budget_and_no_more(
    db: Database, pair: Pair
) -> None:
    def is_answered(first: Server) -> bool:
        hosts = f"{first.directory},{pair.primary.directory}"
        outcome = db.pgpsi("count members --protocol filter", lines(range(5, 12)), PGHOST=hosts)
        assert outcome.stdout == "5\n" or "is used up" in outcome.error
        return outcome.status == 0

    with copy_of(pair.primary.db, "second", standby=True) as second, ThreadPoolExecutor(12) as pool:
        answered = list(pool.map(is_answered, [pair.standby, second, pair.primary] * 8))
    assert sum(answered) == 100 // 7
    assert pair.spent() == (98, 98)


def test_without_the_primary_the_error_names_the_ways_out(db: Database, pair: Pair) -> None:
    pair.primary.control("stop", "--mode=immediate")
    for hosts in (pair.hosts, str(pair.standby.directory)):
        error = db.pgpsi("count members", "1\n", PGHOST=hosts).error
        for words in ("without the primary", "host=", "subscriber", "keys_per_day => NULL"):
            assert words in error
    with pair.standby.db.connect("partner") as connection:
        members = pgpsi.Client(connection, cache_dir=False).index("members")
        with pytest.raises(pgpsi.Error, match="without the primary") as failure:
            members.count(["1"])
        assert failure.value.sqlstate == "25006"
    with Partner(pair.standby.db) as partner:
        with pytest.raises(errors.ReadOnlySqlTransaction, match="no ticket"):
            partner.arm(1)
        assert not partner.is_answered()


def test_a_ticket_serves_once_and_only_its_own_request(pair: Pair) -> None:
    pair.change("SELECT psi.grant('members', 'stranger', '{intersect}', keys_per_day => NULL)")
    with Partner(pair.standby.db) as partner, Partner(pair.standby.db) as twin:
        ticket = pair.ticket(draw_nonce(partner, 10), 10)
        redeem(partner, ticket)
        partner.run("COMMIT AND CHAIN")
        assert partner.is_answered()
        for again in (partner, twin):
            draw_nonce(again, 10)
            with pytest.raises(errors.InsufficientPrivilege, match="ticket"):
                redeem(again, ticket)

        for keys, user in [(1, "partner"), (10, "stranger"), (10, "owner")]:
            ticket = pair.ticket(draw_nonce(partner, 10), keys, user)
            with pytest.raises(errors.InsufficientPrivilege, match="ticket"):
                redeem(partner, ticket)

        # One try for each nonce, whatever a savepoint catches.
        ticket = pair.ticket(draw_nonce(partner, 10), 10)
        partner.run("SAVEPOINT s")
        with pytest.raises(errors.InsufficientPrivilege, match="ticket"):
            redeem(partner, b"")
        partner.run("ROLLBACK TO s")
        with pytest.raises(errors.ObjectNotInPrerequisiteState):
            redeem(partner, ticket)
        partner.run("ROLLBACK TO s", "COMMIT AND CHAIN")
        assert not partner.is_answered()


def test_one_charge_buys_one_ticket_or_one_answer(pair: Pair) -> None:
    with Partner(pair.standby.db) as waiting, Partner(pair.primary.db) as partner:
        nonce = draw_nonce(waiting, 10)

        def open_for_standby(*then: str) -> None:
            partner.run("ROLLBACK", "BEGIN")
            partner.value(SIGN, partner.request(10), nonce)
            partner.run(*then)

        def assert_no_ticket() -> None:
            with pytest.raises(errors.ObjectNotInPrerequisiteState):
                partner.run("SELECT psi.ticket()")

        for unpaid in ([], ["ROLLBACK AND CHAIN"]):
            open_for_standby(*unpaid)
            assert_no_ticket()
        assert pair.spent() == (0, 0)
        open_for_standby("COMMIT AND CHAIN")
        assert not partner.is_answered()
        open_for_standby("COMMIT AND CHAIN", "SELECT psi.ticket()")
        assert not partner.is_answered()
        open_for_standby("COMMIT AND CHAIN", "SELECT psi.ticket()")
        assert_no_ticket()
        partner.run("ROLLBACK")
        partner.arm(10)
        assert_no_ticket()
        assert pair.spent() == (40, 40)

        with pytest.raises(errors.ReadOnlySqlTransaction, match="gives no tickets"):
            waiting.value(SIGN, waiting.request(10), nonce)


def test_a_nonce_cannot_be_saved_up(pair: Pair) -> None:
    pair.change("ALTER ROLE partner SET psi.idle_timeout = '300ms'", user="postgres")
    with Partner(pair.standby.db) as partner:
        draw_nonce(partner, 10)
        session = "SELECT FROM pg_stat_activity WHERE pid = %s"
        wait_until(lambda: not pair.standby.db.sql(session, partner.pid), "the session has ended")


def test_a_redeemed_ticket_cannot_be_saved_up(pair: Pair) -> None:
    pair.change("ALTER ROLE partner SET psi.idle_timeout = '2s'", user="postgres")
    with Partner(pair.standby.db) as partner:
        redeem(partner, pair.ticket(draw_nonce(partner, 10), 10))
        until = time.monotonic() + 2
        while time.monotonic() < until:
            partner.run("SELECT psi.describe('members')")
            time.sleep(0.1)
        partner.run("COMMIT AND CHAIN")
        with pytest.raises(errors.QueryCanceled, match="expired"):
            partner.greet()


def test_a_standby_that_is_behind_a_rebuild_costs_nothing(db: Database, pair: Pair) -> None:
    pair.standby.db.sql("SELECT pg_wal_replay_pause()", user="postgres")
    pair.primary.db.sql("REINDEX INDEX members")
    assert "yet to replay" in db.pgpsi("count members", "1\n", PGHOST=pair.hosts).error
    assert pair.spent() == (0, 0)


def test_a_promoted_copy_gives_no_tickets_for_the_primarys_standby(
    db: Database, pair: Pair
) -> None:
    with copy_of(pair.primary.db, "clone", standby=True) as clone:
        clone.control("promote")
        hosts = f"{pair.standby.directory},{clone.directory}"
        assert "another primary" in db.pgpsi("count members", "1\n", PGHOST=hosts).error


def test_a_copy_of_the_database_gives_no_tickets(db: Database, pair: Pair) -> None:
    with psycopg.connect(host=pair.primary.db.host, autocommit=True) as superuser:
        superuser.execute(f"CREATE DATABASE staging TEMPLATE {db.name}")
    staging = replace(pair.primary.db, name="staging")
    with Partner(pair.standby.db) as waiting, Partner(staging) as partner:
        nonce = draw_nonce(waiting, 1)
        with pytest.raises(errors.SerializationFailure, match="not have the same index"):
            partner.value(SIGN, partner.request(1), nonce)


def test_a_foreign_server_needs_its_password_at_the_primary_too(db: Database, pair: Pair) -> None:
    pair.change("ALTER ROLE partner PASSWORD 'sesame '", user="postgres")
    (pair.standby.directory / "pg_hba.conf").write_text("local all all scram-sha-256\n")
    pair.standby.control("restart")
    db.sql(
        f"""CREATE SERVER s FOREIGN DATA WRAPPER psi
                OPTIONS (dbname '{db.name}', host '{pair.hosts}');
            CREATE USER MAPPING FOR owner SERVER s OPTIONS (user 'partner', password 'sesame ');
            GRANT USAGE ON FOREIGN SERVER s TO owner""",
        user="postgres",
    )
    ask = "SELECT psi.count('members', '{1}', 's')"
    with pytest.raises(errors.ReadOnlySqlTransaction, match="password is required"):
        db.sql(ask)
    (pair.primary.directory / "pg_hba.conf").write_text("local all all scram-sha-256\n")
    pair.primary.control("restart")
    assert db.value(ask) == 1
