"""What a grant is with no options set, and how it is changed."""

from typing import Any

import pytest
from psycopg import errors

from by_hand import Partner, create_role
from harness import Database, lines

STORED = """SELECT queries, columns, protocols, min_count, keys_per_day, exact
            FROM psi.grants WHERE role = 'partner'"""


@pytest.fixture
def db(db: Database) -> Database:
    db.sql("CREATE TABLE t (k text, v int, w int)")
    db.insert((key, 10, 1) for key in "abcdef")
    db.sql("CREATE INDEX members ON t USING psi (k) INCLUDE (v, w)")
    return db


def grant(db: Database, arguments: str, role: str = "partner") -> None:
    db.sql(f"SELECT psi.grant('members', '{role}', {arguments})")


def alter(db: Database, arguments: str) -> tuple[Any, ...]:
    db.sql(f"SELECT psi.alter_grant('members', 'partner', {arguments})")
    (row,) = db.sql(STORED)
    return row


@pytest.mark.parametrize(
    "arguments",
    [
        "'{count}'",
        "'{count,sum}'",
        "'{intersect,sum}'",
        "'{weighted_sum}'",
        "'{sum}', min_count => 1",
        "'{sum}', columns => '{}', keys_per_day => 5",
    ],
)
def test_an_aggregate_without_its_protection_is_refused(db: Database, arguments: str) -> None:
    with pytest.raises(errors.InvalidParameterValue, match="must name its protection") as refusal:
        grant(db, arguments)
    assert "min_count => " in str(refusal.value)
    assert "exact => true" in str(refusal.value)
    assert db.sql(STORED) == []
    grant(db, f"{arguments}, exact => true")


def test_granting_again_cannot_lose_the_protection_unseen(db: Database) -> None:
    grant(db, "'{count,sum}', min_count => 3")
    with pytest.raises(errors.InvalidParameterValue, match=r"psi\.alter_grant"):
        grant(db, "'{count,sum}', keys_per_day => 20000000")
    with pytest.raises(errors.InvalidParameterValue, match="must name its protection"):
        alter(db, "min_count => 0")
    assert alter(db, "keys_per_day => 20000000")[3:] == (3, 20_000_000, False)
    assert db.pgpsi("sum members --columns v", "a\n").status == 3
    assert db.pgpsi("sum members --columns v", lines("abc")).answer == "30\n"


def test_alter_grant_changes_only_what_it_names(db: Database) -> None:
    with pytest.raises(errors.UndefinedObject, match="has no grant"):
        alter(db, "exact => true")
    grant(db, "'{sum}', '{v}', '{shares}', 4, 77")
    expected = [["sum"], ["v"], ["shares"], 4, 77, False]
    for place, arguments, value in [
        (5, "exact => true", True),
        (0, "queries => '{count,sum}'", ["count", "sum"]),
        (1, "columns => '{}'", []),
        (1, "columns => NULL", ["v", "w"]),
        (3, "min_count => 0", 0),
        (2, "protocols => '{shares,pepsi}'", ["shares", "pepsi"]),
        (2, "protocols => NULL", None),
        (4, "keys_per_day => NULL", None),
        (4, "keys_per_day => 0", 0),
    ]:
        expected[place] = value
        assert list(alter(db, arguments)) == expected, arguments
    for arguments in [
        "keys_per_day => -1",
        "min_count => NULL",
        "queries => NULL",
        "exact => false",
    ]:
        with pytest.raises(errors.InvalidParameterValue):
            alter(db, arguments)
    assert db.sql(STORED) == [tuple(expected)]


def test_a_default_grant_has_a_budget_that_no_protocol_escapes(db: Database) -> None:
    grant(db, "'{intersect,join,count,sum}'")
    assert db.sql("SELECT keys_per_day, keys_left FROM psi.grants") == [(10**7, 10**7)]
    assert db.pgpsi("intersect members", lines("az")).answer == "a\n"
    assert "keys_left         9999998\n" in db.pgpsi("describe members").answer
    assert db.pgpsi("list").answer.splitlines()[1].split() == [
        *("public.members", "k", "intersect,join,count,sum", "v,w", "9999998")
    ]
    # A changed client, which pays no heed to the description.
    with Partner(db, integers="vw") as partner:
        with pytest.raises(errors.InsufficientPrivilege, match="by protocol ot"):
            partner.open(1, protocol="ot")
        with pytest.raises(errors.ConfigurationLimitExceeded, match=r"psi\.alter_grant"):
            partner.arm(10**7)

    alter(db, "keys_per_day => NULL")
    assert db.pgpsi("intersect members --protocol ot", lines("az")).answer == "a\n"
    assert "keys_left" not in db.pgpsi("describe members").answer


def test_inherited_grants_add_up_and_each_pays_for_its_own_queries(db: Database) -> None:
    matcher, summer = create_role(db, "matcher"), create_role(db, "summer")
    analyst = create_role(db, "analyst", f"IN ROLE {matcher}, {summer}")
    grant(db, "'{intersect}', keys_per_day => 5", matcher)
    grant(db, "'{count,sum}', exact => true", summer)
    for query, answer in [
        ("intersect members", "a\nb\n"),
        ("sum members --columns v", "20\n"),
        ("count members --protocol shares", "2\n"),
        # This way of counting can show the matches.
        ("count members --protocol filter", "2\n"),
    ]:
        assert db.pgpsi(query, lines("ab"), PGUSER=analyst).answer == answer
    left = db.sql("SELECT role, keys_left FROM psi.grants ORDER BY role")
    assert left == [(matcher, 1), (summer, 10**7 - 4)]
    assert "is used up" in db.pgpsi("intersect members", lines("ab"), PGUSER=analyst).error


def test_min_count_on_a_composite_key_draws_a_notice(db: Database) -> None:
    db.sql("CREATE INDEX pairs ON t USING psi (k, v)")
    notices: list[tuple[str | None, str | None]] = []
    with db.connect() as owner:
        owner.add_notice_handler(lambda n: notices.append((n.severity, n.message_primary)))
        for index in ("members", "pairs"):
            owner.execute("SELECT psi.grant(%s, 'partner', '{count}', min_count => 2)", [index])
    assert notices == [("NOTICE", "min_count protects the whole key, not a part of it")]


def test_the_list_has_what_the_role_may_ask_and_survives_an_unusable_index(db: Database) -> None:
    db.sql("""CREATE SCHEMA "Odd one"; CREATE TABLE "Odd one".u (k text);
              CREATE INDEX "a.b" ON "Odd one".u USING psi (k);
              CREATE INDEX ungranted ON t USING psi (k);
              SELECT psi.grant('"Odd one"."a.b"', 'partner', '{intersect}',
                  keys_per_day => NULL)""")
    grant(db, "'{join}', '{w}'")
    assert db.pgpsi("list").answer == (
        "index            key  queries    columns  keys_left\n"
        '"Odd one"."a.b"  k    intersect           no limit\n'
        "public.members   k    join       w        10000000\n"
    )
    watcher = create_role(db, "watcher", "IN ROLE pg_monitor")
    assert db.pgpsi("list", PGUSER=watcher).answer.count("\n") == 1
    db.sql("ALTER TABLE t ENABLE ROW LEVEL SECURITY, FORCE ROW LEVEL SECURITY")
    assert "public.members   (cannot query" in db.pgpsi("list").answer


@pytest.mark.parametrize(
    ("stored", "change"),
    [
        ("'{intersect}', '{1}', NULL, 0", "queries => '{sum}'"),
        ("'{sum}', '{1}', NULL, 5", "min_count => 0"),
    ],
)
def test_a_grant_from_before_exact_does_not_lose_its_protection_unseen(
    db: Database, stored: str, change: str
) -> None:
    row = f"'t', 'members', 'partner', {stored}, NULL"
    db.sql(f"INSERT INTO psi.rights VALUES ({row})", user="postgres")
    assert alter(db, "keys_per_day => 7")[4:] == (7, True)
    with pytest.raises(errors.InvalidParameterValue, match="must name its protection"):
        alter(db, change)
    alter(db, f"{change}, exact => true")
    assert db.pgpsi("sum members --columns v", "a\n").answer == "10\n"
