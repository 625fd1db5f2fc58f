"""What psi.audit records, who sees it, and who prunes it."""

import subprocess
from collections.abc import Callable
from datetime import UTC, datetime

import pytest

from by_hand import Partner, create_role
from harness import Database, Rows, lines


@pytest.fixture
def db(db: Database) -> Database:
    rows = [(key, 1, "x") for key in "abc"]
    db.offer("k text, v int, w text", rows, "(k) INCLUDE (v, w)", "intersect,join,sum")
    return db


def askers(db: Database, user: str) -> list[str]:
    return [role for (role,) in db.sql("SELECT role FROM psi.audit ORDER BY asked_at", user=user)]


def test_each_served_query_is_recorded(db: Database) -> None:
    start = datetime.now(UTC)
    assert db.pgpsi("intersect members --protocol ot", lines("aaz")).answer == "a\na\n"
    assert db.pgpsi("join members --columns w,v --protocol bins", "a\n").answer == "a,x,1\n"
    assert db.pgpsi("sum members --columns v,*", lines("abc"), PGUSER="owner").answer == "3,3\n"
    # None of these is served to anyone.
    assert db.pgpsi("describe members").answer
    assert db.pgpsi("count members", "a\n").error
    assert db.value("SELECT psi.count('members', '{a}')") == 1

    rows = db.sql("""SELECT role, login, granted_to, query, columns, keys, protocol
                     FROM psi.audit ORDER BY asked_at""")
    assert rows == [
        ("partner", "partner", "partner", "intersect", [], 2, "ot"),
        ("partner", "partner", "partner", "join", ["w", "v"], 1, "bins"),
        ("owner", "owner", None, "sum", ["v", "*"], 3, "vole"),
    ]
    for at, *index in db.sql("SELECT asked_at, index, schema, name FROM psi.audit"):
        assert start <= at <= datetime.now(UTC)
        assert index == ["members", "public", "members"]


def test_a_withheld_answer_is_recorded_and_charged(db: Database) -> None:
    db.sql("SELECT psi.grant('members', 'partner', '{count}', min_count => 3, keys_per_day => 9)")
    assert db.pgpsi("count members", lines("ab")).status == 3
    assert db.sql("SELECT keys, keys_left FROM psi.audit, psi.grants") == [(2, 7)]


def test_records_are_the_owners_and_the_askers_and_outlast_both_index_and_role(
    db: Database,
) -> None:
    other = create_role(db, "other")
    db.sql("SELECT psi.grant('members', %s, '{intersect}')", other)
    for user in ("partner", other):
        db.pgpsi("intersect members", "a\n", PGUSER=user)
    assert askers(db, "owner") == ["partner", other]
    assert (askers(db, "partner"), askers(db, "stranger")) == (["partner"], [])

    db.sql(f"DROP ROLE {other}; CREATE ROLE {other} LOGIN", user="postgres")
    assert askers(db, other) == []
    db.sql("ALTER TABLE t OWNER TO stranger", user="postgres")
    assert (askers(db, "owner"), askers(db, "stranger")) == ([], ["partner", other])
    db.sql("ALTER TABLE t OWNER TO owner", user="postgres")
    db.sql("ALTER INDEX members RENAME TO renamed")
    assert db.sql("SELECT DISTINCT index, name FROM psi.audit") == [("renamed", "renamed")]
    db.sql("DROP TABLE t")
    gone = db.sql("SELECT DISTINCT index, schema, name FROM psi.audit")
    assert gone == [(None, "public", "renamed")]
    assert db.value("SELECT psi.prune_audit(now())") == 2


def test_only_the_owner_prunes_and_only_what_is_older(db: Database) -> None:
    for keys in ("a", "ab", "abc"):
        db.pgpsi("intersect members", lines(keys))
    for user in ("partner", "stranger"):
        assert db.value("SELECT psi.prune_audit('infinity')", user=user) == 0
    assert db.value("SELECT psi.prune_audit('-infinity')") == 0
    assert db.value("SELECT psi.prune_audit(asked_at) FROM psi.audit WHERE keys = 2") == 1
    assert db.sql("SELECT keys FROM psi.audit ORDER BY 1") == [(2,), (3,)]


def listed(db: Database) -> Rows:
    return db.sql("SELECT keys, index, name FROM psi.audit ORDER BY keys")


def test_each_index_keeps_its_own_records_through_drops_renames_and_a_dump(
    db: Database, create_database: Callable[..., Database]
) -> None:
    def ask(index: str, keys: int) -> None:
        assert db.pgpsi(f"count {index}", lines(range(keys)), PGUSER="owner").answer == "0\n"

    create = "CREATE INDEX members ON t USING psi (k)"
    ask("members", 1)
    db.sql(f"DROP INDEX members; {create}")
    ask("members", 2)
    db.sql(f"ALTER INDEX members RENAME TO second; {create}")
    ask("second", 3)
    ask("members", 4)
    db.sql("DROP INDEX CONCURRENTLY members")
    db.sql("ALTER INDEX second RENAME TO members")
    db.sql("REINDEX INDEX CONCURRENTLY members")
    db.sql("ALTER TABLE t ALTER k TYPE varchar")
    ask("members", 5)
    db.sql("ALTER INDEX members RENAME TO last")
    gone, kept = (None, "members"), ("last", "last")
    assert listed(db) == [(1, *gone), (2, *kept), (3, *kept), (4, *gone), (5, *kept)]

    copy = create_database(extension=False)
    dump = subprocess.check_output(["pg_dump", db.name])
    subprocess.run(["psql", "-Xq", "--set=ON_ERROR_STOP=1", copy.name], input=dump, check=True)
    assert listed(copy) == listed(db)

    db.sql("DROP TABLE t")
    assert db.value("SELECT psi.prune_audit(asked_at) FROM psi.audit WHERE keys = 2") == 1
    assert [name for *_, name in listed(db)] == ["last", "last", "members", "last"]
    assert db.value("SELECT psi.prune_audit(now())") == 4
    assert db.sql("TABLE psi.former_names") == []


def test_a_rename_rewrites_no_record(db: Database) -> None:
    assert db.pgpsi("intersect members", "a\n").answer
    versions = "SELECT ctid, xmin, xmax FROM psi.audit_records"
    before = db.sql(versions)
    db.sql("ALTER INDEX members RENAME TO renamed")
    assert db.sql(versions) == before
    assert listed(db) == [(1, "renamed", "renamed")]


def test_a_query_that_was_opened_before_a_rename_is_recorded_for_its_own_index(
    db: Database,
) -> None:
    db.sql("DROP INDEX members; CREATE INDEX members ON t USING psi (k)")
    with Partner(db, "owner") as asker:
        asker.run("BEGIN")
        asker.open(1)
        db.sql("ALTER INDEX members RENAME TO renamed; CREATE INDEX members ON t USING psi (k)")
        asker.run("COMMIT")
    assert listed(db) == [(1, "renamed", "renamed")]
