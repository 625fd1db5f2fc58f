"""Writers, maintenance and readers race while the server is killed; see docs/testing.md."""

import os
import random
import re
import threading
import time
from collections import Counter
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

import psycopg

from crashes import Cluster
from harness import PROTOCOLS, Database

ANSWERS = int(os.environ.get("SOAK_ANSWERS", 120))
CRASHES = int(os.environ.get("SOAK_CRASHES", 3))
SEED = int(os.environ.get("SOAK_SEED", 1))

# A key's lane is its remainder by this. Writers share a lock on the lane that they change.
LANES = 4
# In one round of questions, how often each of a protocol's queries comes up. The rest: once.
WEIGHTS = {"filter": 150, "vole": 40, "ot": 40, "bins": 16, "shares": 5}

Connection = psycopg.Connection[tuple[Any, ...]]
Step = Callable[[Connection, random.Random], None]


@dataclass(frozen=True)
class Table:
    name: str
    keys: int
    options: str


PLAIN = Table("plain", 4000, "store = 'filter,bins'")
PARTED = Table("parted", 4000, "store = 'filter,bins'")
SMALL = Table("small", 120, "store = 'filter,bloom'")
TABLES = [PLAIN, PARTED, SMALL]

# Each query by psi, and in plain SQL. A key's weight is its remainder by 7, less 3.
BY_PSI = "%(index)s, %(keys)s::int[]"
HOW = "server => %(server)s, protocol => %(protocol)s"
MATCHING = "FROM {table} WHERE k = ANY (%(keys)s::int[])"
QUERIES = {
    "intersect": (f"key FROM psi.intersect({BY_PSI}, {HOW})", f"DISTINCT k {MATCHING}"),
    "count": (f"psi.count({BY_PSI}, {HOW})", f"count(DISTINCT k) {MATCHING}"),
    "sum": (f"psi.sum({BY_PSI}, 'v', {HOW})", f"coalesce(sum(v), 0) {MATCHING}"),
    "weighted_sum": (
        f"psi.sum({BY_PSI}, 'v', %(weights)s::numeric[], {HOW})",
        f"coalesce(sum(v * (mod(k, 7) - 3)), 0) {MATCHING}",
    ),
    "join": (
        f"key, (payload->>'v')::int FROM psi.join({BY_PSI}, '{{v}}', {HOW})",
        f"k, v {MATCHING}",
    ),
}


def create(db: Database) -> None:
    db.sql(
        f"""ALTER DATABASE {db.name} SET deadlock_timeout = 100;
        ALTER DATABASE {db.name} SET psi.threads = 1;
        CREATE SERVER itself FOREIGN DATA WRAPPER psi
            OPTIONS (host '{os.environ["PGHOST"]}', dbname '{db.name}');
        CREATE USER MAPPING FOR postgres SERVER itself OPTIONS (user 'partner')""",
        user="postgres",
    )
    for table in set(TABLES):
        name = table.name
        if table is PARTED:
            db.sql("CREATE TABLE parted (id serial, k int, v int) PARTITION BY HASH (v)")
            for number in range(3):
                db.sql(f"CREATE TABLE part_{number} PARTITION OF parted {bounds(number)}")
        else:
            db.sql(f"CREATE TABLE {name} (id serial, k int, v int)")
        db.sql(f"""INSERT INTO {name} (k, v) SELECT k, k FROM generate_series(0, {table.keys}, 3) k;
            CREATE INDEX ON {name} (id); CREATE INDEX ON {name} (k);
            CREATE INDEX {name}_keys ON {name} USING psi (k) INCLUDE (v) WITH ({table.options})""")
        if table is PLAIN:
            # Keys that never change, so that a merge leaves runs and the bins fall behind.
            db.sql("INSERT INTO plain (k, v) SELECT -k, k FROM generate_series(1, 8000) k")
        grant = "SELECT psi.grant(%s, 'partner', %s, protocols => %s, keys_per_day => NULL)"
        db.sql(grant, f"{name}_keys", list(QUERIES), list(PROTOCOLS))


def bounds(partition: int) -> str:
    return f"FOR VALUES WITH (MODULUS 3, REMAINDER {partition})"


def change(connection: Connection, chance: random.Random, table: Table, lane: int) -> int:
    """Changes some rows of one lane; returns how many. Writers never wait for one another."""
    keys = chance.sample(range(lane, table.keys, LANES), chance.randint(1, table.keys // 80 + 2))
    free = f"SELECT id FROM {table.name} WHERE k = ANY (%(keys)s::int[]) FOR UPDATE SKIP LOCKED"
    rows = f"id = ANY (ARRAY({free}))"
    value = "(random() * 2e6 - 1e6)::int"
    statement = chance.choice(
        [
            f"INSERT INTO {table.name} (k, v) SELECT unnest(%(keys)s::int[]), {value}",
            f"DELETE FROM {table.name} WHERE {rows}",
            f"UPDATE {table.name} SET v = CASE WHEN random() < 0.9 THEN {value} END WHERE {rows}",
            f"UPDATE {table.name} SET k = mod(k + {LANES} * 7, {table.keys}) WHERE {rows}",
        ]
    )
    return connection.execute(statement, {"keys": keys}).rowcount


class Soak:
    def __init__(self, db: Database) -> None:
        self.db = db
        self.is_over = threading.Event()
        self.lock = threading.Lock()
        self.answers: Counter[str] = Counter()
        self.events: Counter[str] = Counter()
        self.peaks: Counter[str] = Counter()
        # Odd during a crash.
        self.epoch = 0
        every = [(name, query) for name in PROTOCOLS for query in sorted(PROTOCOLS[name])]
        self.round = [each for each in every for _ in range(WEIGHTS.get(each[0], 1))]
        # These come first, so that a short run has them all.
        self.unchecked = set(every)

    def note(self, event: str, count: int = 1) -> None:
        with self.lock:
            self.events[event] += count

    def repeat(self, step: Step, user: str, seed: int, pause: float) -> None:
        """Any error but a crash's or an invitation to retry ends the test."""
        chance = random.Random(f"{SEED} {seed}")
        try:
            while not self.is_over.is_set():
                epoch = self.epoch
                try:
                    with self.db.connect(user) as connection:
                        while not self.is_over.wait(chance.uniform(0, 2 * pause)):
                            self.attempt(step, connection, chance)
                except psycopg.OperationalError as error:
                    is_lost = (error.sqlstate or "08").startswith(("08", "57P"))
                    if not is_lost or (epoch == self.epoch and epoch % 2 == 0):
                        raise
                    while self.epoch % 2 and not self.is_over.wait(0.02):
                        pass
        finally:
            self.is_over.set()

    def attempt(self, step: Step, connection: Connection, chance: random.Random) -> None:
        try:
            step(connection, chance)
        except (psycopg.errors.SerializationFailure, psycopg.errors.DeadlockDetected) as error:
            self.note(f"retries after {error.sqlstate}")

    def write(self, connection: Connection, chance: random.Random) -> None:
        table, lane, rows = chance.choice(TABLES), chance.randrange(LANES), 0
        rolls_back = chance.random() < 0.1
        with connection.transaction(force_rollback=rolls_back):
            share = "SELECT WHERE pg_try_advisory_xact_lock_shared(%s)"
            for _ in range(connection.execute(share, [lane]).rowcount * chance.randint(1, 3)):
                with connection.transaction(force_rollback=chance.random() < 0.1):
                    rows += change(connection, chance, table, lane)
        self.note("rows written", rows)

    def maintain(self, connection: Connection, chance: random.Random) -> None:
        table = chance.choice(TABLES)
        name, number = table.name, chance.randrange(3)
        # What a crash left of a concurrent rebuild.
        invalid = """SELECT indexrelid::regclass::text FROM pg_index JOIN pg_class c
            ON c.oid = indexrelid WHERE NOT indisvalid AND relname ~ '_cc(new|old)'"""
        for (index,) in connection.execute(invalid).fetchall():
            connection.execute(f"DROP INDEX {index}")
        every_lane = f"SELECT pg_advisory_xact_lock_shared(generate_series(0, {LANES}));"
        choices = {
            "psi.merge": f"SELECT psi.merge('{name}_keys')",
            "REINDEX": f"REINDEX INDEX {name}_keys",
            "REINDEX CONCURRENTLY": f"REINDEX INDEX CONCURRENTLY {name}_keys",
            "VACUUM": f"VACUUM {name}",
        }
        if table is PARTED:
            choices["TRUNCATE of a partition"] = f"{every_lane} TRUNCATE part_{number}"
            choices["DETACH and ATTACH"] = f"""{every_lane}
                ALTER TABLE parted DETACH PARTITION part_{number};
                DELETE FROM part_{number} WHERE random() < 0.1;
                ALTER TABLE parted ATTACH PARTITION part_{number} {bounds(number)}"""
        what = chance.choice(list(choices))
        connection.execute(choices[what])
        self.note(what)

    def read(self, connection: Connection, chance: random.Random) -> None:
        """Both sides in one backend, on a snapshot that grows old, with writes of its own."""
        table = chance.choice(TABLES)
        with connection.transaction(force_rollback=True):
            connection.execute("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ")
            if chance.random() < 0.3:
                change(connection, chance, table, chance.randrange(LANES))
            for _ in range(chance.randint(1, 8)):
                self.check(connection, chance, table, None, range(table.keys))

    def ask_as_partner(self, connection: Connection, chance: random.Random) -> None:
        """Over a second connection, which has its own snapshot; so one lane is held still."""
        table, lane = chance.choice(TABLES), chance.randrange(LANES)
        with connection.transaction():
            connection.execute("SELECT pg_advisory_xact_lock(%s)", [lane])
            self.check(connection, chance, table, "itself", range(lane, table.keys, LANES))

    def check(
        self,
        connection: Connection,
        chance: random.Random,
        table: Table,
        server: str | None,
        among: range,
    ) -> None:
        choices = [each for each in self.round if table is SMALL or each[0] in WEIGHTS]
        if table is SMALL:
            choices = [each for each in choices if each[0] not in ("bins", "shares")]
        with self.lock:
            protocol, query = chance.choice(sorted(self.unchecked & set(choices)) or choices)
        keys = chance.sample(among, chance.randint(1, min(len(among), 200)))
        given = {"index": f"{table.name}_keys", "server": server, "protocol": protocol}
        parameters = given | {"keys": keys, "weights": [key % 7 - 3 for key in keys]}
        private, plain = (
            Counter(connection.execute(f"SELECT {sql}".replace("{table}", table.name), parameters))
            for sql in QUERIES[query]
        )
        assert private == plain, f"{query} {given}"
        with self.lock:
            self.answers[protocol] += 1
            self.events["answers to a partner"] += server is not None
            self.unchecked.discard((protocol, query))

    def inspect(self, connection: Connection, chance: random.Random) -> None:
        figures = """SELECT (SELECT max(pending) FROM psi.indexes),
            (pg_table_size('psi.blocks') + pg_table_size('psi.log')) >> 20,
            (SELECT sum(bytes)::bigint >> 20 FROM psi.indexes)"""
        (row,) = connection.execute(figures).fetchall()
        names = ["pending changes of an index", "MB on disk", "MB in use"]
        self.peaks |= Counter({name: value or 0 for name, value in zip(names, row, strict=True)})

    def verify(self, connection: Connection, chance: random.Random) -> None:
        for table in set(TABLES):
            found = connection.execute("SELECT * FROM psi.verify(%s)", [f"{table.name}_keys"])
            assert found.fetchall() == [], table.name
        self.note("psi.verify of every index")

    def wait_for(self, is_reached: Callable[[], bool]) -> bool:
        """False if a thread has failed."""
        answers, deadline = -1, 0.0
        while not is_reached() and not self.is_over.wait(0.01):
            if answers < self.answers.total():
                answers, deadline = self.answers.total(), time.monotonic() + 300
            assert time.monotonic() < deadline, "no answers are coming"
        return not self.is_over.is_set()

    def crash_until_done(self, cluster: Cluster) -> None:
        chance = random.Random(SEED)
        for due in sorted(chance.randrange(ANSWERS) for _ in range(CRASHES)):
            if not self.wait_for(lambda: self.answers.total() >= due):  # noqa: B023
                return
            time.sleep(chance.uniform(0, 0.3))
            self.epoch += 1
            cluster.crash(chance)
            self.epoch += 1
            print(f"crash {self.epoch // 2}, after {self.answers.total()} answers", flush=True)
            with self.db.connect() as connection:
                self.attempt(self.verify, connection, chance)
        self.wait_for(lambda: self.answers.total() >= ANSWERS and not self.unchecked)


def test_every_answer_equals_plain_sql_through_writes_maintenance_and_crashes(db: Database) -> None:
    create(db)
    soak, cluster = Soak(db), Cluster()
    threads: list[tuple[Step, str, float]] = [
        *[(soak.write, "owner", 0.1)] * 3,
        (soak.maintain, "owner", 3),
        (soak.read, "owner", 0),
        (soak.ask_as_partner, "postgres", 0),
        (soak.inspect, "postgres", 0.5),
    ]
    with ThreadPoolExecutor(len(threads)) as pool:
        running = [
            pool.submit(soak.repeat, step, user, seed, pause)
            for seed, (step, user, pause) in enumerate(threads)
        ]
        try:
            soak.crash_until_done(cluster)
        finally:
            soak.is_over.set()
        for thread in running:
            thread.result()
    with db.connect() as connection:
        soak.verify(connection, random.Random())

    print(f"\n{soak.answers.total()} answers, none wrong: {dict(soak.answers.most_common())}")
    print(f"{cluster.recoveries()} crashes; {dict(sorted(soak.events.items()))}")
    print(f"at most: {dict(soak.peaks)}")
    assert cluster.recoveries() == CRASHES
    trouble = r".*(?:PANIC|terminated by signal (?!9)|could not merge|\"psi merge\".* exited).*"
    assert re.findall(trouble, cluster.new_log()) == []
