"""What an index goes through when PostgreSQL or pg_psi is upgraded."""

import os
import subprocess
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path

import pytest

import partitioned
from conftest import administer
from harness import Database, control


def test_pg_upgrade_keeps_storage_grants_and_the_trigger(
    db: Database, create_database: Callable[..., Database], monkeypatch: pytest.MonkeyPatch
) -> None:
    tree = create_database()
    partitioned.offer(tree)
    tree.sql("DELETE FROM t WHERE k = 'k3'")
    db.offer("k text, gone int", [("built", 1), ("deleted", 2)])
    # pg_upgrade repeats this drop, at a time when the extension is only partly there.
    db.sql("ALTER TABLE t DROP COLUMN gone")
    db.insert([["pending"]])
    db.sql("CREATE TABLE u AS SELECT k, k * 2 AS v FROM generate_series(1, 3000) k")
    db.sql("CREATE INDEX sums ON u USING psi (k) INCLUDE (v) WHERE k > 1")
    db.sql("SELECT psi.grant('sums', 'partner', '{count,sum}', min_count => 2)")
    ok = "CREATE OR REPLACE FUNCTION ok(k int) RETURNS boolean IMMUTABLE RETURN k > "
    db.sql(f"{ok} 1; CREATE INDEX coded ON u USING psi (k) WHERE ok(k)")
    listed = "SELECT g::text FROM psi.grants g UNION SELECT name || keys FROM psi.indexes"
    before = sorted(db.sql(listed))
    old = Path(db.value("SHOW data_directory", user="postgres"))
    root, new = old.parent, old.with_name("upgraded")

    def run(command: str) -> None:
        environment = {name: value for name, value in os.environ.items() if name != "PGHOST"}
        subprocess.run(
            f"{programs}/{command}".split(),
            user=old.stat().st_uid,
            cwd=root,
            env=environment,
            check=True,
        )

    # make test-upgrade names the programs of a later PostgreSQL.
    old_programs = os.environ["PSI_BINDIR"]
    programs = os.environ.get("PSI_NEW_BINDIR", old_programs)
    version = subprocess.check_output([f"{programs}/postgres", "--version"], text=True).split()[2]
    checksums = "--data-checksums"
    if db.value("SHOW data_checksums") == "off":
        checksums = "--no-data-checksums" if float(version) >= 18 else ""
    run(f"initdb -D {new} -U postgres -A trust -E UTF8 --locale C.UTF-8 --no-sync {checksums}")
    control("stop")
    try:
        run(f"pg_upgrade -d {old} -D {new} -b {old_programs} --no-sync")
    finally:
        control("start")
    with (new / "postgresql.conf").open("a") as settings:
        settings.write(f"listen_addresses = ''\nunix_socket_directories = '{new}'\n")
    run(f"pg_ctl -D {new} -l {new}/log start")
    try:
        with monkeypatch.context() as patch:
            patch.setenv("PGHOST", str(new))
            assert db.value("SHOW server_version").split()[0] == version
            assert sorted(db.sql(listed)) == before
            total = db.value("SELECT sum(v) FROM u WHERE k IN (1, 2, 3000, 3001) AND k > 1")
            assert db.pgpsi("sum sums --columns v", "1\n2\n3000\n3001\n").answer == f"{total}\n"
            assert db.pgpsi("count sums", "2\n").status == 3
            assert "psi.grant" in db.pgpsi("intersect sums", "2\n").error
            db.sql("INSERT INTO t VALUES ('later'); DELETE FROM t WHERE k = 'deleted'")
            outcome = db.pgpsi("intersect members", "built\ndeleted\npending\nlater\n")
            assert outcome.answer == "built\npending\nlater\n"
            assert db.sql("SELECT * FROM psi.verify('members')") == []
            assert db.value("SELECT psi.count('coded', '{1,2,3}')") == 2
            db.sql(f"{ok} 2")
            assert db.value("SELECT psi.count('coded', '{1,2,3}')") == 1
            partitioned.assert_exact(tree)
            tree.sql("TRUNCATE t; INSERT INTO t VALUES (0, 'k0', 1), (2, 'k2', 1)")
            partitioned.assert_follows_changes(tree)
            partitioned.assert_secret_is_closed(tree)
    finally:
        run(f"pg_ctl -D {new} -m immediate stop")


def age_rules(metapage: Path) -> None:
    """Gives the rule of an index's one text column a revision that this build does not have."""
    page = bytearray(metapage.read_bytes())
    # After the page's header come a magic number, a length, four hints and the unset scale.
    start, end = 24 + 40 + 1, 24 + 40 + int.from_bytes(page[28:32], "little")
    # Then the format, the unset region, the number of columns, the type and the rule.
    page[start + 5] ^= 0x80
    page[end - 4 : end] = zlib.crc32(page[start : end - 4]).to_bytes(4, "little")
    metapage.write_bytes(page)


def test_index_made_under_other_rules_takes_writes_but_answers_only_once_rebuilt(
    db: Database,
) -> None:
    db.offer_keys(["Ann"], "WITH (normalize = 'casefold')")
    file = "SELECT current_setting('data_directory') || '/' || pg_relation_filepath('members')"
    metapage = Path(db.value(file, user="postgres"))
    db.sql(f"ALTER DATABASE {db.name} SET ignore_checksum_failure = on", user="postgres")
    control("stop")
    try:
        age_rules(metapage)
    finally:
        control("start")

    db.insert([["Bob"]])
    reason = "Its keys were normalised under other versions of the rules."
    assert reason in db.pgpsi("count members", "ann\n").error
    assert db.sql("SELECT * FROM psi.verify('members')") == [("unusable", reason)]
    assert db.value("SELECT needs_reindex FROM psi.indexes")
    db.sql("REINDEX INDEX CONCURRENTLY members")
    assert db.pgpsi("count members", "ann\nbob\n").answer == "2\n"
    assert not db.value("SELECT needs_reindex FROM psi.indexes")


DUMPS = sorted(Path(__file__).parents[1].glob("formats/*/dump.sql"))
assert DUMPS


@pytest.fixture
def restored(
    request: pytest.FixtureRequest, create_database: Callable[..., Database]
) -> Iterator[Database]:
    db = create_database(extension=False)
    administer("CREATE ROLE measurer LOGIN")
    restore = ["psql", "--no-psqlrc", "--set=ON_ERROR_STOP=1", f"--file={request.param}", db.name]
    assert subprocess.run(restore, check=True, capture_output=True).stderr == b""
    yield db
    db.sql("DROP OWNED BY measurer; DROP ROLE measurer", user="postgres")


def release(dump: Path) -> str:
    return dump.parent.name


@pytest.mark.parametrize("restored", DUMPS, ids=release, indirect=True)
def test_a_releases_dump_restores_whole(restored: Database) -> None:
    db = restored
    assert db.sql("SELECT role, query, columns, keys FROM psi.audit WHERE name <> 'sales'") == [
        ("partner", "sum", ["v"], 1)
    ]
    assert db.value("SELECT sum(keys) FROM psi.charges WHERE indexed_table = 't'::regclass") == 1
    grants = """SELECT name, columns, protocols, min_count, keys_per_day FROM psi.grants
                WHERE name <> 'sales' ORDER BY 1"""
    assert db.sql(grants) == [
        ("callers", [], None, 2, None),
        ("members", ["v"], ["bins", "shares"], 0, 1000),
    ]
    asked = "ANN@example.org\nbo@example.org\ncy@example.org\n"
    assert db.pgpsi("sum members --columns v", asked).answer == "3.50\n"
    assert db.pgpsi("count callers", "4155550102\n2125550148\n").answer == "2\n"


@pytest.mark.parametrize("restored", DUMPS[1:], ids=release, indirect=True)
def test_a_later_dump_keeps_epsilon_dimensions_and_samples(restored: Database) -> None:
    db = restored
    noisy = """SELECT epsilon, epsilon_per_month, bounds, capacity, dimensions, labels,
                      groups_per_key, days_per_key FROM psi.grants WHERE confined"""
    bounds, labels = {"*": [0, 3], "spend": [-10, 100]}, {"region": ["north", "south"]}
    assert db.sql(noisy) == [(0.5, 3, bounds, 2000, ["region", "sold_on"], labels, 2, 3)]
    assert db.value("SELECT sum(epsilon_millionths) FROM psi.charges") == 250_000
    # The first was asked before the index had this name.
    audit = """SELECT epsilon, conditions, groupings, window_days, partner_groups, parts,
                      sample_size FROM psi.audit WHERE name = 'sales' ORDER BY asked_at"""
    assert db.sql(audit) == [
        (0.25, ["sold_on >= '2026-11-01'"], ["region"], 15, 2, 2, None),
        (None, None, None, None, None, None, 1),
    ]
    asked = "ANN@example.org\ncy@example.org\n"
    assert db.pgpsi("sample sales --size 1", asked).answer == "ANN@example.org\n"
    report = db.pgpsi("report sales --sum spend --by region", asked)
    assert report.answer == "region,sum_spend\nnorth,19.99\nsouth,5.00\n"
    # Roles are not in a database's dump.
    db.sql("SELECT psi.confine('measurer')", user="postgres")
    assert "noise: count ± 6" in db.pgpsi("count sales", asked, PGUSER="measurer").stderr
