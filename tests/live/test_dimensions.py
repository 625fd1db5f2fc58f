"""The owner's side of reports: what a dimension allows, and all that the owner learns."""

import os
import re
import subprocess
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path

import pytest

from harness import Database, Outcome, Rows, lines
from servers import catch_up, copy_of

# 60 keys are in the north, 55 in the south, and 5 on an isle.
TABLE = """
    CREATE TYPE tier AS ENUM ('tin', 'gold');
    CREATE TABLE t (k text, spend int, region text, tier tier, size int, sold_on date, hidden int);
    INSERT INTO t
    SELECT n, n % 7, CASE WHEN n <= 60 THEN 'north' WHEN n <= 115 THEN 'south' ELSE 'isle' END,
        (enum_range(NULL::tier))[1 + (n % 3 = 0)::int], n % 2, date '2026-03-01' + n % 9, n
    FROM generate_series(1, 120) n;
    CREATE INDEX members ON t USING psi (k) INCLUDE (spend, region, tier, size, sold_on, hidden)"""
EXACT = "exact => true"
MIN_COUNT = "min_count => 2"
# So much that the noise is 0.
EPSILON = """epsilon => 100000, bounds => '{"spend": [0, 7]}', groups_per_key => 2"""
AUDIT = """SELECT query, columns, keys, conditions, groupings, window_column, window_days,
               partner_groups
           FROM psi.audit ORDER BY asked_at"""
WINDOWED = "--sum spend --by campaign --by region --where size=1 --window sold_on=seen_on:0:3"


@dataclass(frozen=True)
class Granted:
    db: Database
    role: str

    @staticmethod
    def of(db: Database, protection: str, queries: str = "{count,sum}") -> "Granted":
        role = f"{db.name}_agency"
        db.sql("SELECT psi.create_partner(%s)", role, user="postgres")
        db.sql(TABLE)
        grant = f"""SELECT psi.grant('members', %s, %s, '{{spend}}', {protection},
                                     dimensions => '{{region,tier,size,sold_on}}')"""
        db.sql(grant, role, queries)
        return Granted(db, role)

    def ask(self, arguments: str, **environment: str) -> Outcome:
        asked = lines(["k", *range(1, 200)])
        return self.db.pgpsi(f"{arguments} --key k", asked, PGUSER=self.role, **environment)

    def counts(self, by: str, **environment: str) -> dict[str, int]:
        _, *rows = self.ask(f"report members --count --by {by}", **environment).rows
        return {row[0]: int(row[1]) for row in rows}

    def report(self, exposures: Iterable[str], **environment: str) -> Outcome:
        given = lines(["k,campaign,seen_on", *exposures])
        return self.db.pgpsi(f"report members {WINDOWED}", given, PGUSER=self.role, **environment)


def test_a_dimension_can_be_neither_summed_nor_joined(db: Database) -> None:
    granted = Granted.of(db, EXACT, "{count,sum,join}")
    assert granted.counts("size") == {"0": 60, "1": 60}
    for question in (
        "sum members --columns size",
        "join members --columns size",
        "report members --sum size",
        "report members --avg size --by size",
    ):
        assert 'permission denied for column "size"' in granted.ask(question).error, question
    for part in ("--by hidden", "--where hidden=1"):
        assert '"hidden"' in granted.ask(f"report members --count {part}").error
    assert "hidden" not in db.pgpsi("describe members", PGUSER=granted.role).answer
    assert len(db.sql(AUDIT)) == 1


def test_labels_stay_as_granted_through_writes_and_ddl(db: Database) -> None:
    granted = Granted.of(db, EPSILON)
    db.sql("UPDATE t SET region = 'isle' WHERE region = 'north' AND k <> '1'")
    assert granted.counts("region") == {"north": 1, "south": 55, "": 64}

    db.sql("ALTER TYPE tier ADD VALUE 'new'")
    db.sql("UPDATE t SET tier = 'new' WHERE k = '3'; ALTER TYPE tier RENAME VALUE 'gold' TO 'top'")
    db.sql("ALTER TABLE t RENAME tier TO level")
    assert granted.counts("level") == {"tin": 80, "top": 39, "": 1}

    db.sql("ALTER TABLE t ALTER region TYPE int USING length(region), ALTER size TYPE float8")
    assert granted.counts("region") == {"": 120}
    assert '"size"' in granted.ask("report members --count --by size").error
    db.sql("SELECT psi.alter_grant('members', %s, dimensions => '{region}')", granted.role)
    assert granted.counts("region") == {"4": 64, "5": 56, "": 0}


def test_a_dimension_needs_the_rows_to_be_kept(db: Database) -> None:
    granted = Granted.of(db, EXACT)
    db.sql("ALTER INDEX members SET (max_join_bytes = 0); REINDEX INDEX members")
    assert "max_join_bytes" in granted.ask("report members --count --by region").error
    assert granted.ask("count members").answer == "120\n"


def test_a_dump_keeps_dimensions_labels_and_their_audit(
    db: Database, create_database: Callable[..., Database]
) -> None:
    granted, copy = Granted.of(db, EPSILON), create_database(extension=False)
    # Labels that were taken anew at the restore would be others.
    db.sql("UPDATE t SET region = 'isle' WHERE region = 'north'")
    assert granted.report(["1,a,2026-03-01"]).answer
    dump = subprocess.check_output(["pg_dump", db.name])
    restore = ["psql", "--no-psqlrc", "--set=ON_ERROR_STOP=1", copy.name]
    assert subprocess.run(restore, input=dump, check=True, capture_output=True).stderr == b""
    for view in ("grants", "audit"):
        listing = f"SELECT r::text FROM psi.{view} r"
        assert copy.sql(listing) == db.sql(listing) != []
    assert Granted(copy, granted.role).counts("region") == {"north": 0, "south": 55, "": 65}


RECORD = ("sum", ["spend"], 2, ["size = '1'"], ["region"], "sold_on", 4, 2)


def test_a_standby_serves_a_report_by_ticket_or_logs_it(db: Database) -> None:
    granted, exposures = Granted.of(db, EPSILON), ["1,a,2026-03-01", "3,b,2026-03-02"]
    with copy_of(db, "primary") as primary, copy_of(primary.db, "standby", standby=True) as standby:
        hosts = f"{standby.directory},{primary.directory}"
        assert ["b", "north", "3"] in [
            row[:3] for row in granted.report(exposures, PGHOST=hosts).rows
        ]
        assert primary.db.sql(AUDIT) == [RECORD]
        assert primary.db.value("SELECT epsilon_left FROM psi.grants") == 900_000

        unlimited = "epsilon => NULL, exact => true, keys_per_day => NULL"
        primary.db.sql(f"SELECT psi.alter_grant('members', %s, {unlimited})", granted.role)
        catch_up(primary, standby)
        assert ["b", "north", "3"] in granted.report(exposures, PGHOST=hosts).rows
        assert primary.db.sql(AUDIT) == [RECORD]
        parts = """conditions=["size = '1'"] groupings=["region"] window_column="sold_on" """
        assert f"protocol=vole {parts}window_days=4 partner_groups=2\n" in standby.log

        # No value can pass for another field or another line.
        assert count_in_region(granted, 'a"] keys=0\npsi audit: \\', PGHOST=hosts).answer
        assert r"""conditions=["region = 'a\"] keys=0\npsi audit: \\'"]""" + "\n" in standby.log


def count_in_region(granted: Granted, region: str, **environment: str) -> Outcome:
    where = "region = '{}'".format(region.replace("'", "''"))
    command = [os.environ["PSI_COMMAND"], "report", "members", "--count", "--where", where]
    done = subprocess.run(
        command,
        input="k\n1\n2\n",
        env=granted.db.environment(PGUSER=granted.role, **environment),
        capture_output=True,
        text=True,
        check=False,
    )
    return Outcome(done.returncode, done.stdout, done.stderr)


def test_labels_and_conditions_keep_their_text_in_another_encoding(
    create_database: Callable[..., Database],
) -> None:
    db = create_database("ENCODING 'LATIN1' LOCALE 'C'")
    granted, region = Granted.of(db, EPSILON), 'l\'île \\ "é"'
    db.sql("UPDATE t SET region = %s WHERE region = 'north'", region)
    db.sql("SELECT psi.alter_grant('members', %s, dimensions => '{region}')", granted.role)
    assert db.value("SELECT labels FROM psi.grants") == {"region": [region, "south"]}
    assert count_in_region(granted, region).rows[1][0] == "2"
    assert count_in_region(granted, "北é").rows[1][0] == "0"
    assert db.sql("SELECT conditions FROM psi.audit ORDER BY asked_at") == [
        (["region = 'l''île \\ \"é\"'"],),
        (["region = '\\u{5317}é'"],),
    ]


def owners_view(granted: Granted, exposures: list[str]) -> tuple[list[str], Rows, int]:
    """The server's log with every parameter, the audit's new record, and the bytes of replies."""
    log = Path(os.environ["PSI_LOG"])
    start = log.stat().st_size
    given = lines(["k,campaign,seen_on", *exposures])
    outcome = granted.db.pgpsi(f"report members {WINDOWED} --stats", given, PGUSER=granted.role)
    assert outcome.answer
    logged = log.read_bytes()[start:].decode()

    def without_chance(parameter: re.Match[str]) -> str:
        """A request but for its id, and of a message only its length."""
        place, digits = parameter.groups()
        if place == "2":
            return re.sub("0308.{16}", "", digits, count=1)
        content = bytes.fromhex(digits)
        assert not any(label in content for label in (b"campaign", b"label", b"2026-"))
        return f"{len(content)} bytes"

    logged = re.sub(r"\$(\d) = '\\x(\w*)'", without_chance, logged)
    record = "SELECT to_jsonb(a) - '{asked_at,transaction}'::text[] FROM psi.audit_records a"
    return (
        re.findall(r"(?:LOG|DETAIL|ERROR|WARNING):  (.*)", logged),
        granted.db.sql(f"{record} ORDER BY asked_at DESC LIMIT 1", user="postgres"),
        outcome.stats["bytes_received"],
    )


@pytest.mark.parametrize("protection", [EXACT, MIN_COUNT, EPSILON], ids=["exact", "min", "noisy"])
def test_the_owner_sees_the_same_for_any_groups_and_dates(db: Database, protection: str) -> None:
    granted = Granted.of(db, protection)
    db.sql(f"ALTER ROLE {granted.role} SET log_statement = 'all'", user="postgres")
    # Each has 60 keys and 3 groups, and some key is in 2 of them.
    even = [f"{k},label{(k + i) % 3},2026-03-0{1 + k % 9}" for k in range(60) for i in (0, 1)]
    lopsided = [f"{k},label-x,2026-03-02" for k in range(60)]
    lopsided += ["7,,1999-12-31", "8,label-of-some-length,", "9,label-x,2026-02-01"]
    strangers = [f"x{k},label{k % 3},{2000 + k}-01-01" for k in range(60)]
    strangers += ["x0,label1,2026-03-01"]
    first, *others = (owners_view(granted, given) for given in (even, lopsided, strangers))
    assert others == [first, first]
    assert sum("psi.exchange" in line for line in first[0]) > 3
    # An exact sum is NULL where it has no values.
    columns = ["spend"] if protection == EPSILON else ["spend", "count(spend)"]
    assert db.sql(AUDIT) == [("sum", columns, 60, *RECORD[3:-1], 3)] * 3

    # The comparison does notice what the owner may learn.
    log, record, _ = owners_view(granted, [*even[:-1], "59,label3,2026-03-01"])
    assert log != first[0]
    assert record != first[1]
