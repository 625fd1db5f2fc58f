"""Random writes and changes of partitions, with plain SQL as the oracle."""

import itertools
import os
import random
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from threading import Event
from typing import Any

import psycopg
import pytest
from psycopg import errors

from harness import Database, lines

Connection = psycopg.Connection[tuple[Any, ...]]
Step = Callable[[Connection, random.Random], None]

SEEDS = range(int(os.environ.get("PSI_SEEDS", "1")))
KEYS = [f"k{number}" for number in range(30)]
SLOTS = range(4)
COLUMNS = ["slot int", "half int", "k text", "v int", "gone int"]
# These rows move between two partitions that never leave.
CONSTANT = [f"c{number}" for number in range(10)]
# Each table that was made to be a partition, its slot, and whether it is one now.
TABLES = """SELECT relname, obj_description(oid, 'pg_class')::int, relispartition FROM pg_class
            WHERE relname ~ '^p[0-9]+$' ORDER BY oid"""
# The partitions that hold rows, as the snapshot has them, but for any that were dropped since.
LEAVES = """
    WITH RECURSIVE tree (id) AS (
        SELECT 't'::regclass::oid UNION ALL
        SELECT inhrelid FROM pg_inherits JOIN tree ON inhparent = id WHERE NOT inhdetachpending)
    SELECT relname FROM tree JOIN pg_class ON oid = id
    WHERE relkind = 'r' AND to_regclass(relname::text) IS NOT NULL"""


class Tree:
    """Makes statements for a table `t` with a partition, or none, for each slot."""

    def __init__(self, db: Database, seed: int) -> None:
        self.random = random.Random(seed)
        self.names = (f"p{number}" for number in itertools.count())
        db.sql("""
            CREATE TABLE t (slot int, half int, k text, v int) PARTITION BY LIST (slot);
            CREATE TABLE east PARTITION OF t FOR VALUES IN (-1);
            CREATE TABLE west PARTITION OF t FOR VALUES IN (-2)""")
        db.insert((-1, 0, key, 1) for key in CONSTANT)
        db.sql("""CREATE INDEX members ON t USING psi (k) INCLUDE (v)
                  WITH (store = 'filter', max_join_bytes = 1024) WHERE v <> 0""")
        db.sql("SELECT psi.grant('members', 'partner', '{intersect}')")

    def new_table(self, name: str, slot: int) -> str:
        is_split = self.random.random() < 0.4
        # One order for all: DETACH CONCURRENTLY gives the halves a wrong constraint otherwise.
        columns = ", ".join(self.random.sample(COLUMNS, len(COLUMNS)))

        def create(table: str, options: str = "") -> str:
            return f"CREATE TABLE {table} ({columns}) {options}; ALTER TABLE {table} DROP gone;"

        sql = create(name, "PARTITION BY LIST (half)" if is_split else "")
        for half in range(2 * is_split):
            sql += create(f"{name}_{half}")
            sql += f"ALTER TABLE {name} ATTACH PARTITION {name}_{half} FOR VALUES IN ({half});"
        return f"{sql} COMMENT ON TABLE {name} IS '{slot}'; {insert(self.random, name, slot)};"

    def change(self, connection: Connection) -> str:
        slot, choose = self.random.choice(SLOTS), self.random.choice
        tables = [row for row in connection.execute(TABLES) if row[1] == slot]
        for name, _, is_attached in tables:
            if is_attached:
                half = f"{name}_{choose([0, 1])}"
                is_split = connection.execute("SELECT to_regclass(%s)", [half]).fetchone() != (
                    None,
                )
                part = half if is_split else name
                return choose([
                    f"ALTER TABLE t DETACH PARTITION {name}",
                    f"ALTER TABLE t DETACH PARTITION {name} CONCURRENTLY",
                    f"DROP TABLE {name}",
                    f"TRUNCATE {name}",
                    f"TRUNCATE {part}; {insert(self.random, name, slot)}",
                    "ALTER TABLE t ADD c float8 DEFAULT random(); ALTER TABLE t DROP c",
                    f"VACUUM FULL {part}",
                    f"REINDEX TABLE CONCURRENTLY {part}",
                ])  # fmt: skip
        if tables and self.random.random() < 0.7:
            name = choose(tables)[0]
            sql = f"{insert(self.random, name, slot)};"
        else:
            name = next(self.names)
            sql = self.new_table(name, slot)
        return f"{sql} ALTER TABLE t ATTACH PARTITION {name} FOR VALUES IN ({slot})"


def any_write(chance: random.Random, connection: Connection) -> str:
    name, slot, _ = chance.choice([*connection.execute(TABLES), ("east", -1, True)])
    key, other = chance.sample(KEYS, 2)
    return chance.choice([
        insert(chance, "t", slot),
        insert(chance, name, slot),
        f"UPDATE t SET slot = {slot}, half = 1 - half WHERE k = '{key}'",
        f"UPDATE {name} SET k = '{other}', v = v - 1 WHERE k = '{key}'",
        f"DELETE FROM {chance.choice([name, 't'])} WHERE k IN ('{key}', '{other}')",
        f"UPDATE t SET slot = -3 - slot WHERE k = '{chance.choice(CONSTANT)}'",
    ])  # fmt: skip


def insert(chance: random.Random, table: str, slot: int) -> str:
    rows = (
        f"({slot}, {chance.randrange(2)}, '{key}', {chance.randint(-3, 9)})"
        for key in chance.choices(KEYS, k=chance.randint(1, 4))
    )
    return f"INSERT INTO {table} (slot, half, k, v) VALUES {', '.join(rows)}"


def maintain(chance: random.Random) -> str:
    return chance.choice([
        "SELECT psi.merge('members')",
        "SELECT psi.merge('members')",
        "REINDEX INDEX members",
        "REINDEX INDEX CONCURRENTLY members",
    ])  # fmt: skip


def rows_of_snapshot(connection: Connection) -> str:
    """Reads each partition by its name, since a query of `t` does not go by the snapshot: it also
    reads one that was attached later, and can miss one whose ATTACH is just committing."""
    connection.execute("SELECT FROM ONLY t")  # Its lock keeps the partitions from being dropped.
    parts = (f"SELECT k, v FROM {name}" for (name,) in connection.execute(LEAVES))
    return f"({' UNION ALL '.join(parts)}) AS t"


def compare(connection: Connection, rows: str = "t") -> None:
    plain = f"SELECT k, v FROM {rows} WHERE v <> 0 ORDER BY 1, 2"
    private = """SELECT key, (payload -> 'v')::int
                 FROM psi.join('members', %s::text[], '{v}', protocol => 'ot') ORDER BY 1, 2"""
    expected = connection.execute(plain).fetchall()
    assert connection.execute(private, [KEYS + CONSTANT]).fetchall() == expected
    assert connection.execute("SELECT * FROM psi.verify('members')").fetchall() == []


def assert_all_sound(db: Database) -> None:
    with db.connect() as connection:
        compare(connection)
    # Those of detached tables too.
    assert db.sql("SELECT name, fault FROM psi.indexes, psi.verify(index)") == []
    stored = "SELECT index FROM psi.builds UNION SELECT index FROM psi.log ORDER BY 1"
    assert db.sql(stored, user="postgres") == db.sql(
        "SELECT index::oid FROM psi.indexes ORDER BY 1"
    )


@pytest.mark.parametrize("seed", SEEDS)
def test_each_step_agrees_and_an_old_snapshot_agrees_or_is_refused(db: Database, seed: int) -> None:
    tree, chance, outcomes = Tree(db, seed), random.Random(f"{seed} steps"), set()
    with db.connect() as connection, db.connect() as reader:
        for _ in range(120):
            kind = chance.choices(["write", "change", "maintain"], [5, 5, 1])[0]
            if kind == "maintain":
                statement = maintain(chance)
            elif kind == "write":
                statement = any_write(chance, connection)
            else:
                statement = tree.change(connection)
            is_alone = kind == "maintain" or "CONCURRENTLY" in statement or "VACUUM" in statement
            # What is concurrent would wait for the reader's snapshot.
            if "CONCURRENTLY" in statement or chance.random() < 0.3:
                reader.execute("ROLLBACK")
            if "CONCURRENTLY" not in statement and not reader.info.transaction_status:
                reader.execute("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1")

            # A row may be meant for a slot that has no partition.
            with suppress(errors.CheckViolation):
                if is_alone:
                    connection.execute(statement)
                else:
                    with connection.transaction(force_rollback=chance.random() < 0.2):
                        connection.execute(statement)
                        compare(connection)
            compare(connection)

            if reader.info.transaction_status:
                try:
                    # The savepoint takes the locks with it.
                    with reader.transaction(force_rollback=True):
                        compare(reader)
                    outcomes.add(f"agreed after {kind}")
                except errors.SerializationFailure:
                    outcomes.add(f"refused after {kind}")
                    assert kind != "write"
                    reader.execute("ROLLBACK")
    assert outcomes >= {"agreed after write", "agreed after change", "refused after change"}
    assert_all_sound(db)


@pytest.mark.parametrize("seed", SEEDS)
def test_sessions_that_race_leave_it_exact(db: Database, seed: int) -> None:
    tree, is_over = Tree(db, seed), Event()
    db.sql(f"ALTER DATABASE {db.name} SET deadlock_timeout = '50ms'", user="postgres")
    lost_race = (errors.DeadlockDetected, errors.SerializationFailure)

    def write(connection: Connection, chance: random.Random) -> None:
        level = chance.choice(["READ COMMITTED", "REPEATABLE READ"])
        with suppress(errors.CheckViolation, errors.UndefinedTable), connection.transaction():
            connection.execute(f"SET TRANSACTION ISOLATION LEVEL {level}")
            connection.execute(any_write(chance, connection))
            is_over.wait(chance.random() / 50)
        is_over.wait(chance.random() / 50)

    def read(connection: Connection, _: random.Random) -> None:
        with connection.transaction():
            connection.execute("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ")
            compare(connection, rows_of_snapshot(connection))

    def ask(*_: object) -> None:
        assert db.pgpsi("intersect members", lines([*CONSTANT, "never"])).answer == lines(CONSTANT)

    def merge(connection: Connection, _: random.Random) -> None:
        connection.execute("SELECT psi.merge('members')")

    def repeat(step: Step, number: int) -> int:
        chance, done = random.Random(f"{seed} {number}"), 0
        with db.connect() as connection:
            while not done or not is_over.wait(0 if step is write else 0.05):
                with suppress(*lost_race):
                    step(connection, chance)
                    done += 1
        return done

    with ThreadPoolExecutor(5) as pool, db.connect() as connection:
        steps: list[Step] = [write, write, read, ask, merge]
        others = [pool.submit(repeat, step, number) for number, step in enumerate(steps)]
        try:
            for _ in range(60):
                is_change = tree.random.random() < 0.85
                with suppress(*lost_race):
                    connection.execute(
                        tree.change(connection) if is_change else maintain(tree.random)
                    )
                mend_interrupted(connection)
        finally:
            is_over.set()
        assert all(other.result() for other in others)
    assert_all_sound(db)


def mend_interrupted(connection: Connection) -> None:
    """A deadlock may end a concurrent detach or rebuild half way."""
    unfinished = """
        SELECT format('ALTER TABLE t DETACH PARTITION %s FINALIZE', inhrelid::regclass)
        FROM pg_inherits WHERE inhdetachpending
        UNION ALL
        SELECT format('DROP INDEX %s', indexrelid::regclass) FROM pg_index WHERE NOT indisvalid"""
    while row := connection.execute(unfinished).fetchone():
        with suppress(errors.DeadlockDetected):
            connection.execute(row[0])
