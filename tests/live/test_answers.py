"""What the command answers, beside plain SQL on the same table."""

import csv
import io
from collections.abc import Callable
from pathlib import Path

import pytest

from harness import Database, lines, protocols_for


def numbered(numbers: range) -> list[str]:
    return [f"k{number}" for number in numbers]


@pytest.mark.parametrize("protocol", protocols_for("intersect"))
def test_intersect_prints_every_matching_row_in_order(db: Database, protocol: str) -> None:
    db.offer_keys(numbered(range(300)))
    db.allow(protocol)
    asked = [*numbered(range(400, 200, -3)), "k250", "k7", "k250"]
    outcome = db.pgpsi(f"intersect members --protocol {protocol} --stats", lines(asked))
    assert outcome.answer == db.plain_intersect(asked)
    assert outcome.stats["protocol"] == protocol


@pytest.mark.parametrize("protocol", protocols_for("count"))
def test_count_is_of_distinct_keys(db: Database, protocol: str) -> None:
    db.offer_keys("aab")
    db.allow(protocol)
    assert db.pgpsi(f"count members --protocol {protocol}", lines("aaaz")).answer == "1\n"


@pytest.mark.parametrize("protocol", protocols_for("sum"))
def test_sums_are_exact_and_in_the_order_asked(db: Database, protocol: str) -> None:
    most = 2**63 - 1
    rows = [
        ("a", most, "0.10", -7),
        ("a", most, "0.20", 2),
        ("b", None, "19.99", 0),
        ("c", 1, 1, 1),
    ]
    db.offer("k text, big bigint, money numeric(12,2), n int", rows, "(k) INCLUDE (big, money, n)")
    db.allow(protocol)
    outcome = db.pgpsi(f"sum members --columns n,big,money --protocol {protocol}", lines("aabz"))
    plain = "SELECT concat_ws(',', sum(n), sum(big), sum(money)) FROM t WHERE k IN ('a', 'b', 'z')"
    assert outcome.answer == db.value(plain) + "\n" == "-5,18446744073709551614,20.29\n"


@pytest.mark.parametrize("asked", ["b\n", ""], ids=["no overlap", "no keys"])
def test_no_match_is_an_answer(db: Database, asked: str) -> None:
    db.offer("k text, v int", [("a", 1)], "(k) INCLUDE (v)")
    assert db.pgpsi("intersect members", asked).answer == ""
    assert db.pgpsi("count members", asked).answer == "0\n"
    assert db.pgpsi("sum members --columns v", asked).answer == "0\n"


def test_client_may_be_larger_than_the_server(db: Database) -> None:
    db.offer_keys(["k7"])
    assert db.pgpsi("intersect members", lines(numbered(range(1, 100_001)))).answer == "k7\n"


@pytest.mark.parametrize("size", [0, 1, 2, 5, 7, 9])
def test_fewer_keys_than_threads(db: Database, size: int) -> None:
    keys = numbered(range(size))
    db.offer_keys(keys)
    for threads in (1, 2, 8):
        db.sql(f"ALTER DATABASE {db.name} SET psi.threads = {threads}", user="postgres")
        assert db.pgpsi(f"intersect members --threads {threads}", lines(keys)).answer == lines(keys)


def test_null_matches_nothing_and_the_empty_string_is_a_key(db: Database) -> None:
    db.offer_keys(["a", None])
    file = 'id,k\n1,a\n2,\n3,""\n'
    assert db.pgpsi("intersect members", file).answer == "id,k\n1,a\n"
    db.insert([[""]])
    assert db.pgpsi("intersect members", file).answer == 'id,k\n1,a\n3,""\n'


def test_parts_of_a_composite_key_do_not_run_together(db: Database) -> None:
    db.offer("x text, y text", [("ab", "c"), ("d", "")], "(x, y)")
    assert db.pgpsi("intersect members", 'y,x\nbc,a\n"",d\n,d\n').answer == 'y,x\n"",d\n'
    assert db.pgpsi("count members --key q,p", "p,q\nc,ab\n").answer == "1\n"


@pytest.mark.parametrize(
    ("sql_type", "stored", "spellings", "other"),
    [
        ("bigint", "-42", ["-42", " -042 "], "42"),
        ("numeric", "1.50", ["1.5", "15e-1"], "15"),
        ("uuid", "0000000a-0000-0000-0000-00000000000b", [f"{{0000000A{'0' * 23}B}}"], "1" * 32),
        ("date", "1999-02-28", ["1999-02-28", "19990228"], "1999-03-01"),
        ("bytea", "\\x6100", ["\\x6100", "a\\000"], "a"),
        ("char(4)", "ab", ["ab", "ab "], "abc"),
    ],
)
def test_text_is_read_as_the_type_of_the_key(
    db: Database, sql_type: str, stored: str, spellings: list[str], other: str
) -> None:
    db.offer(f"k {sql_type}", [[stored]])
    asked = [*spellings, other]
    plain = [key for key in asked if db.sql(f"SELECT 1 FROM t WHERE k = %s::{sql_type}", key)]
    assert db.pgpsi("intersect members", lines(asked)).answer == lines(plain) == lines(spellings)


@pytest.mark.parametrize(
    ("options", "stored", "asked"),
    [
        ("normalize = 'email'", " ann.lee@gmail.com", "AnnLee+news@Gmail.com"),
        ("normalize = 'casefold'", "Straße", " STRASSE"),
        ("normalize = 'phone', phone_region = 'GB'", "+44 20 7946 0958", "(020) 7946-0958"),
        ("curve = 'ristretto255'", "same", "same"),
    ],
)
def test_client_follows_the_options_of_the_index(
    db: Database, options: str, stored: str, asked: str
) -> None:
    db.offer_keys([stored], f"WITH ({options})")
    assert db.pgpsi("intersect members", lines([asked, "020 7946 0000"])).answer == lines([asked])


def test_database_encoding_makes_no_difference(create_database: Callable[..., Database]) -> None:
    db = create_database("ENCODING LATIN1 LOCALE 'C'")
    db.offer('"clé" text', [["café"], ["thé"]], '("clé")')
    db.sql('ALTER INDEX members RENAME TO "invités"')
    outcome = db.pgpsi("intersect invités", "clé\ncafé\n東京\n", PGCLIENTENCODING="LATIN1")
    assert outcome.answer == "clé\ncafé\n"


def test_american_and_british_word_lists(db: Database) -> None:
    american, british = (
        Path("/usr/share/dict", name) for name in ("american-english-insane", "british-english")
    )
    db.offer_keys(american.read_text("utf-8").splitlines())
    shared = db.pgpsi(f"intersect members {british}").answer
    assert shared == db.plain_intersect(british.read_text("utf-8").splitlines())
    words = shared.splitlines()
    assert (len(words), sum(len(word.encode()) for word in words)) == (101_807, 855_382)
    assert db.pgpsi(f"count members {british}").answer == "101807\n"


@pytest.mark.parametrize("protocol", protocols_for("intersect"))
def test_portable_build_talks_to_the_tuned_one(db: Database, protocol: str) -> None:
    assert "portable" in db.pgpsi("--version", program="PSI_PORTABLE_COMMAND").answer
    db.offer_keys(numbered(range(500)))
    db.allow(protocol)
    asked = numbered(range(400, 600))
    outcome = db.pgpsi(
        f"intersect members --protocol {protocol}", lines(asked), "PSI_PORTABLE_COMMAND"
    )
    assert outcome.answer == db.plain_intersect(asked)


def test_portable_build_says_that_it_is_slow_where_the_tuned_one_runs(db: Database) -> None:
    tuned = db.pgpsi("--version").answer
    if "gls254: portable" in tuned:
        pytest.skip("there is no tuned build to compare with")
    assert "slow" not in tuned
    assert "RUSTFLAGS=" in db.pgpsi("--version", program="PSI_PORTABLE_COMMAND").answer
    db.offer_keys(["1"])
    for keys, warns in [(10, False), (10_000, True)]:
        outcome = db.pgpsi("count members", lines(range(keys)), "PSI_PORTABLE_COMMAND")
        assert (outcome.answer, "slow build" in outcome.stderr) == ("1\n", warns)


@pytest.mark.parametrize("protocol", protocols_for("join"))
def test_join_is_the_inner_join_with_values_as_they_went_in(db: Database, protocol: str) -> None:
    rows = [("a", 10, "red", b"\1\0\0"), ("a", 0, "", b""), ("b", 5, "unasked", None)]
    db.offer("k text, n int, note text, raw bytea", rows, "(k) INCLUDE (n, note, raw)", "join")
    db.insert([("c", None, 'a "longer", later\nvalue of forty bytes é', None)])
    query = f"join members --columns note,raw,n --protocol {protocol}"
    header, _, joined = db.pgpsi(query, "id,k\n1,a\n2,c\n3,a\n4,z\n5,a\n").answer.partition("\n")
    plain = """COPY (SELECT id, k, note, raw, n FROM t JOIN unnest('{a,c,a,z,a}'::text[])
                     WITH ORDINALITY AS asked (k, id) USING (k)) TO STDOUT (FORMAT csv)"""
    with db.connect() as connection, connection.cursor().copy(plain) as copy:
        expected = b"".join(copy).decode()
    assert header == "id,k,note,raw,n"
    assert sorted(joined.splitlines()) == sorted(expected.splitlines())
    assert [row[0] for row in csv.reader(io.StringIO(joined))] == list("1123355")


def test_join_appends_all_granted_columns_by_default(db: Database) -> None:
    db.offer("k text, x int, y int, z int", [("a", 1, 2, 3)], "(k) INCLUDE (x, y, z)")
    db.sql("SELECT psi.grant('members', 'partner', '{join}', '{x,z}')")
    assert db.pgpsi("join members", "a\nb\n").answer == "a,1,3\n"
