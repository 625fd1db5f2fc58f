"""One query in parts, from the command and from Python, on a primary and two standbys."""

import os
import signal
import subprocess
import threading
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from decimal import Decimal
from pathlib import Path

import psycopg
import pytest

import pgpsi
from campaigns import as_csv
from conftest import administer
from harness import Database, Outcome, Rows, lines, wait_until
from noisy import FAR
from relay import Conversation, relay
from servers import Server, catch_up, copy_of, root

TABLE = """
    DROP TABLE IF EXISTS t;
    CREATE TABLE t AS
    SELECT (n % 1500 * 17)::text AS k, n % 90 - 30 AS spend, 'r' || n % 3 AS region
    FROM generate_series(1, 2000) n;
    CREATE INDEX members ON t USING psi (k) INCLUDE (spend, region);
    -- These stay pending.
    INSERT INTO t VALUES ('5', 7, 'r1'), ('17', 1, 'r2');
    DELETE FROM t WHERE k = '34'"""
EVERYTHING = "'{intersect,join,count,sum,weighted_sum,sample}', '{spend,region}', exact => true"
TOTALS = "'{count,sum}', '{spend}', dimensions => '{region}'"
# Enough for three parts of a total, and for two of an intersection.
FEW, MANY = ([str(key) for key in range(count)] for count in (700, 12_000))
ASKED = "t JOIN unnest(%s::text[]) WITH ORDINALITY asked (k, line) USING (k)"
SUM = "sum members --columns spend"


@dataclass(frozen=True)
class Cluster:
    primary: Server
    standbys: tuple[Server, Server]

    @property
    def db(self) -> Database:
        return self.primary.db

    @property
    def servers(self) -> list[Server]:
        return [self.primary, *self.standbys]

    @property
    def hosts(self) -> str:
        return ",".join(str(server.directory) for server in self.servers)

    def change(self, statement: str) -> None:
        self.db.sql(statement)
        for standby in self.standbys:
            catch_up(self.primary, standby)

    def grant(self, arguments: str, role: str = "partner") -> None:
        self.change(f"SELECT psi.grant('members', '{role}', {arguments})")

    def ask(self, arguments: str, keys: list[str], **environment: str) -> Outcome:
        environment = {"PGHOST": self.hosts} | environment
        return self.db.pgpsi(f"{arguments} --stats", lines(keys), **environment)

    @contextmanager
    def client(self, role: str = "partner") -> Iterator[pgpsi.Client]:
        with self.db.connect(role) as connection:
            yield pgpsi.Client(connection, cache_dir=False, hosts=f"host={self.hosts}")

    def plain_sum(self) -> str:
        return lines([self.db.value(f"SELECT sum(spend) FROM {ASKED}", FEW)])

    def audit(self) -> Rows:
        recent = "asked_at > (SELECT min(created) FROM since)"
        return self.db.sql(f"SELECT parts, repeated_part FROM psi.audit WHERE {recent} ORDER BY 2")

    def keys_left(self) -> int:
        return int(self.db.value("SELECT keys_left FROM psi.grants"))

    def opened(self) -> list[int]:
        """How many steps each server has opened so far."""
        return [server.log.count(": SELECT psi.open($1") for server in self.servers]

    def opened_since(self, before: list[int]) -> list[int]:
        return [now - then for now, then in zip(self.opened(), before, strict=True)]

    def hold_up(self, standby: Server) -> None:
        """Leaves the table locked on that standby alone."""
        with self.db.connect() as owner, owner.transaction():
            owner.execute("LOCK t")
            catch_up(self.primary, standby)
            pause(standby)
        catch_up(self.primary, next(other for other in self.standbys if other != standby))


def pause(standby: Server) -> None:
    standby.db.sql("SELECT pg_wal_replay_pause()", user="postgres")
    state = "SELECT pg_get_wal_replay_pause_state()"
    wait_until(lambda: standby.db.value(state) == "paused", "the standby has paused")


def waiting(server: Server) -> int:
    return int(server.db.value("SELECT count(*) FROM pg_locks WHERE NOT granted"))


@pytest.fixture(scope="module")
def servers(tmp_path_factory: pytest.TempPathFactory) -> Iterator[Cluster]:
    db = Database("jobs", tmp_path_factory.mktemp("jobs"))
    administer("CREATE DATABASE jobs OWNER owner")
    db.sql("CREATE EXTENSION pg_psi", user="postgres")
    logging = "log_statement = all\nlog_parameter_max_length = 0"
    with (
        copy_of(db, "primary", logging) as primary,
        copy_of(primary.db, "first", standby=True) as first,
        copy_of(primary.db, "second", standby=True) as second,
    ):
        primary.db.sql("SELECT psi.create_partner('agency')", user="postgres")
        yield Cluster(primary, (first, second))
    administer("DROP DATABASE jobs WITH (FORCE)")


@pytest.fixture
def cluster(servers: Cluster) -> Iterator[Cluster]:
    servers.db.sql(f"{TABLE}; DROP TABLE IF EXISTS since; SELECT now() AS created INTO since")
    servers.grant(f"{EVERYTHING}, keys_per_day => 1000000")
    yield servers
    for standby in servers.standbys:
        if not (standby.directory / "postmaster.pid").exists():
            standby.control("start")
        standby.db.sql("SELECT pg_wal_replay_resume()", user="postgres")


def test_a_total_uses_all_hosts_and_has_one_record_and_one_charge(cluster: Cluster) -> None:
    left, before = cluster.keys_left(), cluster.opened()
    outcome = cluster.ask(f"{SUM} -j 3", FEW)
    assert outcome.answer == cluster.plain_sum()
    assert (outcome.stats["protocol"], outcome.stats["parts"]) == ("vole", 3)
    # The primary also has the start and the total.
    assert cluster.opened_since(before) == [3, 1, 1]
    assert cluster.audit() == [(3, None)]
    charge = left - cluster.keys_left()
    whole = cluster.ask(f"{SUM} --protocol vole", FEW)
    assert len(FEW) <= charge <= left - charge - cluster.keys_left()
    assert outcome.stats["bytes_received"] > whole.stats["bytes_received"] / 2


def test_rows_are_those_of_plain_sql(cluster: Cluster) -> None:
    left, before = cluster.keys_left(), cluster.opened()
    outcome = cluster.ask("intersect members -j 2", MANY, PGTARGETSESSIONATTRS="standby")
    assert outcome.answer == cluster.db.plain_intersect(MANY)
    assert cluster.opened_since(before) == [1, 1, 1]
    assert cluster.audit() == [(2, None)]
    assert len(MANY) <= left - cluster.keys_left() < 1.5 * len(MANY)
    with cluster.client() as client:
        rows = client.index("members", jobs=2).join(MANY, ["spend", "region"])
        assert client.last_stats
        assert client.last_stats.parts == 2
    plain = cluster.db.sql(f"SELECT k, spend, region FROM {ASKED}", MANY)
    assert sorted(tuple(row.values()) for row in rows) == sorted(plain)


def test_python_counts_and_weighs(cluster: Cluster) -> None:
    plain = f"SELECT count(DISTINCT k), sum(spend * (line - 7) * 0.5) FROM {ASKED}"
    ((count, weighted),), before = cluster.db.sql(plain, FEW), cluster.opened()
    weights = [Decimal(line - 7) / 2 for line in range(1, len(FEW) + 1)]
    with cluster.client() as client:
        members = client.index("members", jobs=3)
        assert members.count(FEW) == count
        assert members.sum(FEW, "spend", weights=weights) == weighted
    assert cluster.opened_since(before) == [6, 2, 2]


def test_a_report_has_the_groups_of_plain_sql(cluster: Cluster) -> None:
    cluster.grant(f"{TOTALS}, exact => true")
    file = ["k,campaign", *(f"{key},c{int(key) % 2}" for key in FEW)]
    outcome = cluster.ask("report members --count --sum spend --by campaign,region -j 2", file)
    plain = f"""SELECT 'c' || k::int %% 2, region, count(DISTINCT k), sum(spend) FROM {ASKED}
                GROUP BY 1, 2 ORDER BY 1, 2"""
    header = ("campaign", "region", "count", "sum_spend")
    assert outcome.answer == as_csv([header, *cluster.db.sql(plain, FEW)])
    assert outcome.stats["parts"] == 2


def test_min_count_applies_to_the_total(cluster: Cluster) -> None:
    count = cluster.db.value(f"SELECT count(DISTINCT k) FROM {ASKED}", FEW)
    for least, expected in [(count, (0, f"{count}\n")), (count + 1, (3, ""))]:
        cluster.grant(f"'{{count}}', min_count => {least}")
        outcome = cluster.ask("count members -j 3", FEW)
        assert (outcome.status, outcome.stdout, outcome.stats["parts"]) == (*expected, 3)


def test_epsilon_is_spent_once_and_has_the_margin_of_one_job(cluster: Cluster) -> None:
    cluster.grant("'{count}', epsilon => 1, epsilon_per_month => 10", "agency")
    count = cluster.db.value(f"SELECT count(DISTINCT k) FROM {ASKED}", FEW)
    with cluster.client("agency") as client:
        with pytest.warns(pgpsi.NoisyAnswerWarning):
            one, three = (client.index("members", jobs=jobs).count(FEW) for jobs in (1, 3))
        assert client.last_stats
        assert client.last_stats.parts == 3
        assert client.index("members").epsilon_left == 8
    assert isinstance(one, pgpsi.NoisyCount)
    assert isinstance(three, pgpsi.NoisyCount)
    assert three.margin == one.margin
    assert abs(three - count) <= FAR * three.margin


def test_what_cannot_be_split_runs_whole(cluster: Cluster) -> None:
    small = cluster.ask("intersect members -j 4", FEW)
    assert (small.answer, small.stats["parts"]) == (cluster.db.plain_intersect(FEW), 1)
    for options in ("--protocol filter", "--watch state", "-j 0"):
        assert cluster.ask(f"intersect members -j 2 {options}", FEW).status == 2
    with cluster.client() as client:
        assert len(client.index("members", jobs=2).sample(FEW, 3)) == 3
        with pytest.raises(pgpsi.InvalidArgument, match="cannot run in several jobs"):
            client.index("members", protocol="filter", jobs=2).count(FEW)
        with pytest.raises(pgpsi.InvalidArgument, match="at least 1"):
            client.index("members", jobs=0)
    cluster.grant("'{intersect,count}', protocols => '{filter}'")
    stats = cluster.ask("count members -j 3", FEW).stats
    assert (stats["protocol"], stats["parts"]) == ("filter", 1)


@pytest.mark.parametrize("question", [SUM, "intersect members"])
def test_a_standby_that_is_killed_in_mid_query_is_left(cluster: Cluster, question: str) -> None:
    keys = FEW if question == SUM else MANY
    expected = cluster.plain_sum() if question == SUM else cluster.db.plain_intersect(keys)
    cluster.hold_up(doomed := cluster.standbys[0])
    with ThreadPoolExecutor() as pool:
        outcome = pool.submit(cluster.ask, f"{question} -j 2", keys)
        wait_until(lambda: waiting(doomed) or outcome.done(), "a part runs on the standby")
        assert not outcome.done()
        doomed.control("stop", "--mode=immediate")
        assert outcome.result().answer == expected
    assert cluster.audit() == [(2, None)]


def test_a_dead_host_and_a_standby_that_lags_are_left(cluster: Cluster, tmp_path: Path) -> None:
    pause(lagging := cluster.standbys[0])
    cluster.db.sql("INSERT INTO t VALUES ('6', 1000, 'r0'); REINDEX INDEX members")
    before, hosts = cluster.opened(), f"{tmp_path},{cluster.primary.directory},{lagging.directory}"
    assert cluster.ask(f"{SUM} -j 3", FEW, PGHOST=hosts).answer == cluster.plain_sum()
    on_primary, on_lagging, _ = cluster.opened_since(before)
    assert (on_primary, on_lagging > 0) == (5, True)
    assert cluster.audit() == [(3, None)]


def test_the_primary_runs_parts_only_if_it_may(cluster: Cluster, tmp_path: Path) -> None:
    hosts = f"{cluster.primary.directory},{tmp_path}"
    preferring = cluster.ask(
        f"{SUM} -j 2", FEW, PGHOST=hosts, PGTARGETSESSIONATTRS="prefer-standby"
    )
    assert preferring.answer == cluster.plain_sum()
    alone = cluster.ask(f"{SUM} -j 2", FEW, PGHOST=str(cluster.standbys[0].directory))
    assert "could not connect to the primary" in alone.error
    assert len(cluster.audit()) == 1


def test_a_grant_that_changes_in_mid_query_ends_it(cluster: Cluster) -> None:
    cluster.hold_up(slow := cluster.standbys[0])
    with ThreadPoolExecutor() as pool:
        outcome = pool.submit(cluster.ask, f"{SUM} -j 2", FEW)
        wait_until(lambda: waiting(slow) or outcome.done(), "a part runs on the standby")
        cluster.db.sql(f"SELECT psi.grant('members', 'partner', {TOTALS}, exact => true)")
        slow.db.sql("SELECT pg_wal_replay_resume()", user="postgres")
        assert "changed" in outcome.result().error


def test_a_rebuild_in_mid_query_ends_it(cluster: Cluster) -> None:
    cluster.hold_up(slow := cluster.standbys[0])
    with cluster.client() as client, ThreadPoolExecutor() as pool:
        total = pool.submit(client.index("members", jobs=2).sum, FEW, "spend")
        wait_until(lambda: waiting(slow) or total.done(), "a part runs on the standby")
        cluster.db.sql("REINDEX INDEX members")
        slow.db.sql("SELECT pg_wal_replay_resume()", user="postgres")
        with pytest.raises(pgpsi.Changed):
            total.result()


def test_an_interrupt_cancels_the_parts(cluster: Cluster) -> None:
    cluster.hold_up(slow := cluster.standbys[0])
    (file := cluster.db.scratch / "keys").write_text(lines(FEW))
    command = [os.environ["PSI_COMMAND"], "count", "members", str(file), "-j", "2"]
    environment = cluster.db.environment(PGHOST=cluster.hosts)
    with subprocess.Popen(command, env=environment, stderr=subprocess.PIPE, text=True) as process:
        wait_until(lambda: waiting(slow), "a part runs on the standby")
        process.send_signal(signal.SIGINT)
        assert process.communicate()[1] == "pgpsi: the query is cancelled\n"
    assert process.returncode == -signal.SIGINT
    wait_until(lambda: not waiting(slow), "the command's part is cancelled")

    def interrupt() -> None:
        wait_until(lambda: waiting(slow), "a part runs on the standby")
        os.kill(os.getpid(), signal.SIGINT)

    with cluster.client() as client:
        members = client.index("members", jobs=2)
        threading.Thread(target=interrupt).start()
        with pytest.raises(KeyboardInterrupt):
            members.count(FEW)
        wait_until(lambda: not waiting(slow), "Python's part is cancelled")
        assert members.count(["17"]) == 1


def test_further_connections_have_the_password(cluster: Cluster) -> None:
    cluster.db.sql("SELECT psi.create_partner('guarded', 'top secret')", user="postgres")
    cluster.grant("'{sum}', exact => true", "guarded")
    for server in cluster.servers:
        rules = server.directory / "pg_hba.conf"
        rules.write_text(f"local all guarded scram-sha-256\n{rules.read_text()}")
        server.control("reload")
    wait_until(lambda: cluster.ask(f"{SUM} -w", FEW, PGUSER="guarded").status, "it is asked for")
    settings, before = f"dbname={cluster.db.name} user=guarded", cluster.opened()
    settings += f" password='top secret' host={cluster.hosts}"
    outcome = cluster.db.pgpsi([*SUM.split(), "-j", "3", "-d", settings], lines(FEW))
    assert outcome.answer == cluster.plain_sum()
    with psycopg.connect(settings) as connection:
        members = pgpsi.Client(connection, hosts=f"host={cluster.hosts}").index("members", jobs=3)
        assert members.sum(FEW, "spend") == Decimal(outcome.answer)
        mistyped = pgpsi.Client(connection, hosts="password=top secret").index("members", jobs=3)
        with pytest.raises(pgpsi.InvalidArgument) as refusal:
            mistyped.sum(FEW, "spend")
    assert "secret" not in str(refusal.value)
    assert cluster.opened_since(before) == [6, 2, 2]


def test_a_part_that_is_cut_off_after_its_record_is_charged_again(db: Database) -> None:
    def cut_off(conversation: Conversation, chunk: bytes) -> bytes:
        if len(conversation.received) > 2000:
            raise ConnectionResetError
        return chunk

    db.offer_keys(range(0, 30_000, 17))
    db.sql("SELECT psi.grant('members', 'partner', '{intersect}', keys_per_day => 100000)")
    with relay(cut_off) as faulty:
        outcome = db.pgpsi("intersect members -j 2", lines(MANY), PGHOST=f"{root()},{faulty.host}")
    assert outcome.answer == db.plain_intersect(MANY)
    audit = db.sql("SELECT keys, repeated_part FROM psi.audit ORDER BY asked_at")
    assert audit == [(len(MANY), None), (len(MANY) // 2, 1)]
    assert db.value("SELECT keys_left FROM psi.grants") == 100_000 - 1.5 * len(MANY)


def test_a_part_that_has_its_whole_answer_is_not_run_again(db: Database) -> None:
    def cut_off(conversation: Conversation, chunk: bytes) -> bytes:
        if b"COMMIT\0" in conversation.sent:
            cuts.append(chunk)
            raise ConnectionResetError
        return chunk

    cuts: list[bytes] = []
    db.offer_keys(range(0, 30_000, 17))
    with relay(cut_off) as faulty:
        outcome = db.pgpsi("intersect members -j 2", lines(MANY), PGHOST=f"{root()},{faulty.host}")
    assert (outcome.answer, len(cuts)) == (db.plain_intersect(MANY), 1)
    assert db.sql("SELECT keys, repeated_part FROM psi.audit") == [(len(MANY), None)]


def test_a_reply_that_the_client_finds_wrong_is_final(db: Database) -> None:
    def add_notification(conversation: Conversation, chunk: bytes) -> bytes:
        is_first = b"psi.open" in conversation.sent and chunk.startswith(b"1\0\0\0\x04")
        return b"A\0\0\0\x0b\0\0\0\0c\0\0" * is_first + chunk

    db.offer_keys(range(10))
    with relay(add_notification) as faulty:
        outcome = db.pgpsi("count members -j 2", lines(FEW), PGHOST=f"{root()},{faulty.host}")
    assert "unexpected notification" in outcome.error
