"""Tools that rewrite a table while it is in use, or follow its writes by a trigger."""

import os
import shutil
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager

import pytest
from psycopg import errors

import partitioned
from by_hand import Partner
from harness import Database, Rows, lines, wait_until

ASKED = [f"k{number}" for number in range(0, 400, 7)]
GRANT = "SELECT psi.grant('members', %s, '{intersect,join,sum}', keys_per_day => 10000)"


@pytest.fixture
def offered(db: Database) -> Database:
    rows = [(number, f"k{number}", number) for number in range(300)]
    db.offer("id int PRIMARY KEY, k text, v int", rows, "(k) INCLUDE (v) WHERE v >= 0")
    db.sql(GRANT, "partner")
    return db


@pytest.fixture
def _pg_repack(db: Database) -> None:
    if shutil.which("pg_repack", path=os.environ["PSI_BINDIR"]) is None:
        pytest.skip("this PostgreSQL has no pg_repack")
    db.sql("CREATE EXTENSION pg_repack", user="postgres")


needs_pg_repack = pytest.mark.usefixtures("_pg_repack")


def repack(db: Database, *arguments: str) -> None:
    subprocess.run(["pg_repack", "--elevel=WARNING", *arguments, db.name], check=True)


@contextmanager
def repacking(db: Database, table: str) -> Iterator[None]:
    """pg_repack has copied the table, and waits for an older transaction before it swaps."""
    file = f"SELECT pg_relation_filenode('{table}')"
    before = db.value(file)
    with db.connect() as elder:
        elder.execute("BEGIN; SELECT pg_current_xact_id()")
        command = ["pg_repack", f"--table={table}", db.name]
        with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
            try:
                assert process.stderr is not None
                assert any("Waiting for" in line for line in process.stderr)
                yield
            finally:
                elder.execute("COMMIT")
                _, messages = process.communicate()
            assert process.returncode == 0, messages
    assert db.value(file) != before


def contents(db: Database, table: str) -> Rows:
    return db.sql(f"SELECT md5(r::text) FROM {table} r ORDER BY 1", user="postgres")


def assert_exact(db: Database) -> None:
    total = db.value("SELECT sum(v) FROM t WHERE k = ANY (%s) AND v >= 0", ASKED)
    assert db.pgpsi("sum members --columns v", lines(ASKED)).answer == f"{total}\n"
    assert db.sql("SELECT fault FROM psi.indexes, psi.verify(index)") == []


@needs_pg_repack
def test_a_revoke_outlasts_a_repack_of_the_grants(offered: Database) -> None:
    with repacking(offered, "psi.rights"):
        offered.sql("SELECT psi.revoke('members', 'partner')")
    assert "permission denied" in offered.pgpsi("intersect members", "k1\n").error


@needs_pg_repack
@pytest.mark.parametrize(
    "table",
    ["rights", "charges", "audit_records", "former_names", "passes", "builds", "blocks", "leaves"],
)
def test_no_write_to_a_table_of_the_extension_is_lost(offered: Database, table: str) -> None:
    db, table = offered, f"psi.{table}"
    db.sql("""CREATE TABLE p (k text) PARTITION BY LIST (k); CREATE INDEX parted ON p USING psi (k);
              CREATE TABLE p1 PARTITION OF p FOR VALUES IN ('a')""")
    assert db.pgpsi("intersect members", "k1\n").answer
    before = contents(db, table)
    with repacking(db, table):
        db.sql(GRANT, "stranger")
        db.sql("UPDATE t SET v = v + 1000; SELECT psi.merge('members')")
        db.sql("CREATE TABLE p2 PARTITION OF p DEFAULT; DROP TABLE p1")
        db.sql("ALTER INDEX members RENAME TO other; ALTER INDEX other RENAME TO members")
        # The charge is written by the commit of a transaction that may not write.
        read_only = "-c default_transaction_read_only=on"
        assert db.pgpsi("intersect members", "k1\nk2\n", PGOPTIONS=read_only).answer
        with Partner(db, integers="v") as partner:
            partner.pay_for_a_part()
        written = contents(db, table)
    assert contents(db, table) == written != before
    assert_exact(db)


@needs_pg_repack
def test_a_snapshot_from_before_the_storage_was_repacked_is_refused(offered: Database) -> None:
    with offered.connect() as reader:
        with repacking(offered, "psi.blocks"):
            offered.sql("DELETE FROM t WHERE k = 'k1'; SELECT psi.merge('members')")
            reader.execute("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1")
        with pytest.raises(errors.SerializationFailure):
            reader.execute("SELECT psi.count('members', '{k1}')")
        reader.execute("ROLLBACK")
        assert reader.execute("SELECT psi.count('members', '{k1,k2}')").fetchall() == [(1,)]


@needs_pg_repack
def test_answers_go_on_through_a_repack_of_the_indexed_table(offered: Database) -> None:
    db = offered
    build = db.sql("SELECT build FROM psi.builds", user="postgres")
    with repacking(db, "t"):
        db.sql("DELETE FROM t WHERE id < 50; UPDATE t SET v = -v WHERE id % 3 = 0")
        db.insert([(350, "k350", 5)])
        total = db.value("SELECT sum(v) FROM t WHERE k = ANY (%s) AND v >= 0", ASKED)
        assert db.pgpsi("sum members --columns v", lines(ASKED)).answer == f"{total}\n"
    assert_exact(db)
    db.sql("UPDATE t SET v = abs(v); SELECT psi.merge('members')")
    assert_exact(db)
    # The secret is kept, and so are partners' caches.
    assert db.sql("SELECT build FROM psi.builds", user="postgres") == build


@needs_pg_repack
@pytest.mark.parametrize("arguments", ["", "--index=members", "--table=t --only-indexes"])
def test_other_forms_of_repack_change_no_answer(offered: Database, arguments: str) -> None:
    db = offered
    db.sql("DELETE FROM t WHERE id < 50")
    assert_exact(db)
    ledger = "SELECT g::text FROM psi.grants g UNION ALL SELECT a::text FROM psi.audit a"
    before, file = db.sql(ledger), db.value("SELECT pg_relation_filenode('members')")
    repack(db, *arguments.split())
    assert db.value("SELECT pg_relation_filenode('members')") != file
    assert db.sql(ledger) == before
    db.sql("UPDATE t SET v = v + 1")
    assert_exact(db)


@needs_pg_repack
def test_partitions_can_be_repacked(db: Database) -> None:
    partitioned.offer(db)
    db.sql("ALTER TABLE t ADD PRIMARY KEY (year, k)")
    with repacking(db, "t0"):
        db.sql("DELETE FROM t WHERE k = 'k3'")
    partitioned.assert_exact(db)
    repack(db, "--parent-table=t", "--only-indexes")
    repack(db)
    partitioned.assert_follows_changes(db)


def test_an_index_named_like_a_stand_in_gets_no_secret_of_another_owners(offered: Database) -> None:
    db = offered
    index, table = (
        db.value("SELECT 'members'::regclass::oid"),
        db.value("SELECT 't'::regclass::oid"),
    )
    db.sql("CREATE SCHEMA repack AUTHORIZATION stranger", user="postgres")
    db.sql(
        f"""CREATE TABLE repack.table_{table} (k text);
            CREATE INDEX index_{index} ON repack.table_{table} USING psi (k)""",
        user="stranger",
    )
    assert db.value("SELECT count(DISTINCT build) FROM psi.builds", user="postgres") == 2


def test_a_row_trigger_sees_every_write_and_any_other_is_refused(offered: Database) -> None:
    db = offered
    db.sql(
        """CREATE TABLE seen (n serial, what text, old bigint, new bigint);
           CREATE FUNCTION follow() RETURNS trigger SECURITY DEFINER LANGUAGE plpgsql AS $$ BEGIN
               INSERT INTO public.seen (what, old, new) VALUES (TG_OP, OLD.keys, NEW.keys);
               RETURN NULL;
           END $$;
           CREATE TRIGGER follow AFTER INSERT OR UPDATE OR DELETE ON psi.charges
               FOR EACH ROW EXECUTE FUNCTION follow()""",
        user="postgres",
    )
    seen = "SELECT what, old, new FROM seen ORDER BY n"

    def has_charged_twice_in_a_minute() -> bool:
        assert db.pgpsi("intersect members", "k1\n").answer
        return ("UPDATE", 1, 2) in db.sql(seen, user="postgres")

    wait_until(has_charged_twice_in_a_minute, "a charge is added to")
    db.sql("DROP INDEX members")
    assert {("INSERT", None, 1), ("DELETE", 2, None)} <= set(db.sql(seen, user="postgres"))

    for trigger in (
        "TRIGGER x BEFORE DELETE ON psi.rights FOR EACH ROW",
        "TRIGGER x AFTER DELETE ON psi.rights",
        "TRIGGER x AFTER UPDATE OF keys ON psi.charges FOR EACH ROW",
        "TRIGGER x AFTER DELETE ON psi.rights REFERENCING OLD TABLE gone FOR EACH ROW",
        "CONSTRAINT TRIGGER x AFTER DELETE ON psi.rights INITIALLY DEFERRED FOR EACH ROW",
    ):
        with pytest.raises(errors.FeatureNotSupported, match=r"AFTER \.\.\. FOR EACH ROW"):
            db.sql(f"CREATE {trigger} EXECUTE FUNCTION follow()", user="postgres")
