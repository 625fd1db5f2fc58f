"""A cluster that an earlier release's own binaries wrote, under this release's.

`make test-releases` builds those binaries. `PSI_RELEASES` names a folder that has, for each
release, `vVERSION/libpg_psi.so` and `vVERSION/pgpsi`.
"""

import itertools
import os
import shutil
import subprocess
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

import pytest
from psycopg import errors

from harness import Database, Rows, control, lines, wait_until
from stored import CHANGES, RELEASES, ROWS, STORED, Stored

GRANT = "SELECT psi.grant('{t}_idx', 'partner', '{{intersect,join,sum}}', keys_per_day => 1000)"
# What owners and partners see of grants, budgets and the audit, in the columns of every release.
LEDGER = [
    """SELECT name, role, queries, columns, protocols, min_count, keys_per_day, keys_left
       FROM psi.grants ORDER BY 1, 2""",
    """SELECT asked_at, role, login, granted_to, index, schema, name, query, columns, keys, protocol
       FROM psi.audit ORDER BY 1""",
]
BUILDS = "SELECT index::regclass::text, build FROM psi.builds"
IN_PSI = "'psi'::regnamespace"
CATALOG = [
    """SELECT pg_describe_object(classid, objid, 0), description FROM pg_depend d
       LEFT JOIN pg_description ON (classoid, objoid) = (classid, objid)
       JOIN pg_extension e ON e.oid = refobjid WHERE deptype = 'e' AND extname = 'pg_psi'""",
    """SELECT extversion, extconfig::regclass[]::text, extcondition FROM pg_extension
       WHERE extname = 'pg_psi'""",
    f"SELECT pg_get_functiondef(oid), proacl::text FROM pg_proc WHERE pronamespace = {IN_PSI}",
    f"""SELECT relname, relkind, relacl::text, reloptions, relrowsecurity, relreplident,
            pg_get_viewdef(oid), pg_get_indexdef(oid)
        FROM pg_class WHERE relnamespace = {IN_PSI}""",
    f"""SELECT relname, attnum, attname, format_type(atttypid, atttypmod), attnotnull, attstorage,
            attstattarget, attacl::text, pg_get_expr(adbin, adrelid)
        FROM pg_class c JOIN pg_attribute ON attrelid = c.oid
        LEFT JOIN pg_attrdef ON (adrelid, adnum) = (attrelid, attnum)
        WHERE relnamespace = {IN_PSI}""",
    f"SELECT conname, pg_get_constraintdef(oid) FROM pg_constraint WHERE connamespace = {IN_PSI}",
    f"""SELECT pg_get_triggerdef(t.oid), tgenabled FROM pg_trigger t
        JOIN pg_class c ON c.oid = tgrelid WHERE relnamespace = {IN_PSI}""",
    "SELECT evtname, evtevent, evtfoid::regproc::text, evtenabled, evttags FROM pg_event_trigger",
    "SELECT nspacl::text FROM pg_namespace WHERE nspname = 'psi'",
]


@dataclass(frozen=True)
class Written:
    """What a release has left. The database is only ever copied."""

    release: str
    db: Database
    ledger: list[Rows]
    dump: bytes


@contextmanager
def binaries_of(release: str, db: Database) -> Iterator[None]:
    """Runs the server on that release's library, and makes its command `PSI_OLD_COMMAND`."""
    folder = Path(os.environ["PSI_RELEASES"], f"v{release}")
    os.environ["PSI_OLD_COMMAND"] = str(folder / "pgpsi")
    where = "SELECT setting FROM pg_config WHERE name = 'PKGLIBDIR'"
    library = Path(db.value(where, user="postgres"), "pg_psi.so")
    assert library.is_relative_to(Path(os.environ["PSI_CTL"]).parent)
    control("stop")
    current = library.rename(library.with_suffix(".current"))
    try:
        shutil.copy(folder / "libpg_psi.so", library)
        control("start")
        yield
    finally:
        control("stop")
        current.replace(library)
        control("start")


def store(db: Database, case: Stored) -> None:
    options = f"WITH ({case.options})" if case.options else ""
    index = f"""CREATE INDEX {{t}}_idx ON {{t}} USING psi ({case.key}) INCLUDE (v, note) {options}
                WHERE {case.predicate}"""
    for statement in (case.table, ROWS, index, GRANT, *case.then, CHANGES):
        db.sql(statement.format(t=case.name))


def answers(db: Database, case: Stored, program: str = "PSI_COMMAND") -> list[list[str] | None]:
    """The lines of each answer, in order; `None` for one that is refused."""
    questions = ["intersect {}", "sum {} --columns v", "join {} --columns note"]
    outcomes = [
        db.pgpsi(question.format(f"{case.name}_idx"), lines(case.asked), program)
        for question in questions
    ]
    return [sorted(done.stdout.splitlines()) if done.status == 0 else None for done in outcomes]


def plain_answers(db: Database, case: Stored) -> list[list[str] | None]:
    key, predicate = case.normalised or case.key, case.predicate.format(t=case.name)
    matching = f"SELECT {key}, v, note FROM {case.name} WHERE {predicate} AND {key} = ANY (%s)"
    rows = db.sql(matching, list(case.asked))
    assert rows
    return [
        sorted({key for key, _, _ in rows}),
        [str(sum(v for _, v, _ in rows))],
        sorted(f"{key},{note}" for key, _, note in rows),
    ]


def ledger(db: Database) -> list[Rows]:
    return [db.sql(query) for query in LEDGER]


def assert_exact(db: Database) -> None:
    assert "inheritance" in db.pgpsi("count of_parent", "a\nb\n", PGUSER="owner").error
    db.sql("ALTER TABLE child NO INHERIT parent")
    assert db.pgpsi("count of_parent", "a\nb\n", PGUSER="owner").answer == "1\n"
    for case in STORED:
        assert answers(db, case) == plain_answers(db, case), case.name
    assert db.sql("SELECT name, fault FROM psi.indexes, psi.verify(index)") == []
    assert db.sql("SELECT name FROM psi.indexes WHERE needs_reindex") == []


def restore(dump: bytes, db: Database) -> None:
    command = ["psql", "--no-psqlrc", "--set=ON_ERROR_STOP=1", db.name]
    done = subprocess.run(command, input=dump, capture_output=True, check=False)
    assert (done.returncode, done.stderr) == (0, b"")


def update(db: Database) -> None:
    db.sql("ALTER EXTENSION pg_psi UPDATE", user="postgres")


@pytest.fixture(scope="module", params=RELEASES)
def written(request: pytest.FixtureRequest, tmp_path_factory: pytest.TempPathFactory) -> Written:
    release: str = request.param
    server = Database("postgres", tmp_path_factory.mktemp("written"))
    db = replace(server, name=f"written_by_{release.replace('.', '_')}")
    server.sql(f"CREATE DATABASE {db.name} OWNER owner", user="postgres")
    with binaries_of(release, server):
        db.sql(f"CREATE EXTENSION pg_psi VERSION '{release}'", user="postgres")
        for case in STORED:
            store(db, case)
            is_right = answers(db, case, "PSI_OLD_COMMAND") == plain_answers(db, case)
            assert is_right == (release not in case.wrong_in), case.name
        db.sql("""CREATE TABLE parent (k text); CREATE INDEX of_parent ON parent USING psi (k);
                  CREATE TABLE child () INHERITS (parent);
                  INSERT INTO parent VALUES ('a'); INSERT INTO child VALUES ('b')""")
        # A grant of another kind, and the records of an index that is gone.
        db.sql("SELECT psi.grant('plain_idx', 'stranger', '{count}', min_count => 2)")
        db.sql("CREATE INDEX dropped ON plain USING psi (note)")
        assert db.pgpsi("count dropped", "n2\n", "PSI_OLD_COMMAND", PGUSER="owner").answer == "1\n"
        db.sql("DROP INDEX dropped")
        assert db.value("SELECT count(*) FROM psi.indexes WHERE pending > 0") > len(STORED) / 2
        assert db.value("SELECT max(keys_left) FROM psi.grants WHERE role = 'partner'") < 1000
        return Written(release, db, ledger(db), subprocess.check_output(["pg_dump", db.name]))


@pytest.fixture
def old(written: Written, create_database: Callable[..., Database]) -> Database:
    """A copy of the release's database, file for file, that is yet to be updated."""
    db = create_database(extension=False)
    server = replace(db, name="postgres")
    server.sql(f"DROP DATABASE {db.name}", user="postgres")
    server.sql(f"CREATE DATABASE {db.name} OWNER owner TEMPLATE {written.db.name}", user="postgres")
    return db


@contextmanager
def writing(db: Database) -> Iterator[None]:
    """Writes to every table, before the block and all through it."""
    stop, has_written = threading.Event(), threading.Event()

    def write() -> None:
        with db.connect() as writer:
            for number in itertools.count(50_000):
                for case in STORED:
                    writer.execute(f"INSERT INTO {case.name} VALUES ('k41@x.org', {number}, 'w')")
                    writer.execute(f"DELETE FROM {case.name} WHERE v = {number - 3}")
                has_written.set()
                if stop.wait(0.01):
                    return

    with ThreadPoolExecutor(1) as pool:
        writer = pool.submit(write)
        try:
            wait_until(lambda: has_written.is_set() or writer.done(), "every table is written to")
            yield
        finally:
            stop.set()
            writer.result()


def test_new_binaries_and_the_update_keep_answers_budgets_and_writes(
    written: Written, old: Database, create_database: Callable[..., Database]
) -> None:
    db, release = old, written.release
    builds: dict[str, bytes] = dict(db.sql(BUILDS, user="postgres"))
    sound = [case for case in STORED if release not in case.wrong_in + case.outdated_in]
    assert ledger(db) == written.ledger

    # Before the update a query may be refused, but writes go on.
    for case in STORED:
        db.sql(f"UPDATE {case.name} SET v = v + 500, note = 'between' WHERE v = 39")
    for case in sound:
        for answer, plain in zip(answers(db, case), plain_answers(db, case), strict=True):
            assert answer in (plain, None), case.name
    before = ledger(db)
    with writing(db):
        update(db)

    assert ledger(db) == before
    assert_exact(db)
    now: dict[str, bytes] = dict(db.sql(BUILDS, user="postgres"))
    for case in sound:
        assert now[f"{case.name}_idx"] == builds[f"{case.name}_idx"], f"{case.name} was rebuilt"
    assert db.pgpsi("count plain_idx", "k2@x.org\n", PGUSER="stranger").status == 3

    # What the release stored is looked after as if this one had.
    db.sql("CREATE OR REPLACE FUNCTION own_function_ok(v int) RETURNS bool IMMUTABLE RETURN v > 30")
    assert db.sql("SELECT * FROM psi.verify('own_function_idx')") == []
    db.sql("CREATE INDEX dropped ON plain USING psi (note)")
    assert db.sql("SELECT index FROM psi.audit WHERE name = 'dropped'") == [(None,)]

    copy = create_database(extension=False)
    restore(subprocess.check_output(["pg_dump", db.name]), copy)
    assert ledger(copy) == ledger(db)


def test_each_side_is_told_that_the_older_one_must_upgrade(written: Written, old: Database) -> None:
    for question in ("intersect", "count", "sum --columns v", "join --columns note"):
        role = "stranger" if question == "count" else "partner"
        outcome = old.pgpsi(f"{question} plain_idx", "k2@x.org\n", "PSI_OLD_COMMAND", PGUSER=role)
        assert "Upgrade the client" in outcome.error, question
    with binaries_of(written.release, old):
        assert "Upgrade the server" in old.pgpsi("count plain_idx", "k2@x.org\n").error
    assert ledger(old) == written.ledger


def test_a_releases_grant_can_be_given_epsilon(old: Database) -> None:
    agency = f"{old.name}_agency"
    update(old)
    old.sql("SELECT psi.create_partner(%s)", agency, user="postgres")
    old.sql(
        "UPDATE psi.rights SET role = %s WHERE role = 'stranger'::regrole", agency, user="postgres"
    )
    old.sql("SELECT psi.alter_grant('plain_idx', %s, min_count => 0, epsilon => 1000)", agency)
    outcome = old.pgpsi("count plain_idx", "k2@x.org\nabsent\n", PGUSER=agency)
    assert outcome.answer == "1\n"
    assert "count ± 0" in outcome.stderr
    assert old.sql("SELECT exact, epsilon_left FROM psi.grants WHERE role = %s", agency) == [
        (False, 9000)
    ]


def test_a_releases_index_serves_reports_and_samples(old: Database) -> None:
    grant = "SELECT psi.alter_grant(%s, 'partner', '{count,sum,sample}', '{v}', exact => true, "
    grant += "dimensions => '{note}', sample_size => 2)"
    with pytest.raises(errors.UndefinedFunction):
        old.sql(grant, "plain_idx")
    update(old)
    new = "SELECT DISTINCT dimensions, labels, groups_per_key, sample_size FROM psi.grants"
    assert old.sql(new) == [([], None, None, None)]
    for case in (case for case in STORED if case.is_reported):
        index, asked = f"{case.name}_idx", lines(["k", *case.asked])
        old.sql(grant, index)
        plain = f"""SELECT note, count(DISTINCT k)::text, sum(v)::text FROM {case.name}
                    WHERE k = ANY (%s) GROUP BY 1"""
        _, *rows = old.pgpsi(f"report {index} --count --sum v --by note", asked).rows
        assert sorted(map(tuple, rows)) == sorted(old.sql(plain, list(case.asked))), case.name
        sample = old.pgpsi(f"sample {index} -n 2", lines(case.asked)).answer.splitlines()
        matches = old.sql(f"SELECT DISTINCT k FROM {case.name} WHERE k = ANY (%s)", sample)
        assert len(sample) == len(matches) == 2, case.name


def test_its_dump_restores(written: Written, create_database: Callable[..., Database]) -> None:
    db = create_database(extension=False)
    restore(written.dump, db)
    assert ledger(db) == written.ledger
    assert_exact(db)


def test_the_updated_catalog_is_a_fresh_one(old: Database, db: Database) -> None:
    def catalog(db: Database) -> list[list[str]]:
        return [sorted(map(str, db.sql(query, user="postgres"))) for query in CATALOG]

    fresh = catalog(db)
    assert all(fresh)
    assert catalog(old) != fresh
    update(old)
    assert catalog(old) == fresh
