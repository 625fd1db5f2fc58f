"""Rows with several identifiers: `--or`, repeated columns, and `join --left`."""

import random

import pytest

from harness import Database, lines

PEOPLE = [
    ("ann@x.org", "+14155550101", "gold", 1, "Oslo"),
    ("bo@x.org", "+14155550102", "silver", 10, "Rome"),
    ("bo@x.org", None, "bronze", 100, "Bern"),
    (None, "+14155550103", "none", 1000, "Riga"),
]
FILE = """\
id,email,phone
1,ann@x.org,+14155550102
2,new@x.org,+14155550103
3,Bo@x.org,
4,,+1 415 555 0101
5,new@x.org,+14155550199
"""
QUERIES = "{intersect,join,count,sum,weighted_sum}"


def add_index(db: Database, name: str, definition: str) -> None:
    db.sql(f"CREATE INDEX {name} ON t USING psi {definition}")
    db.sql("SELECT psi.grant(%s, 'partner', %s)", name, "{intersect,join,count}")


@pytest.fixture
def people(db: Database) -> Database:
    columns = "email text, phone text, tier text, spend int, city text"
    index = "(email) INCLUDE (tier, spend) WITH (normalize = 'email')"
    db.offer(columns, PEOPLE, index, QUERIES.strip("{}"))
    add_index(db, "phones", "(phone) INCLUDE (city, tier) WITH (normalize = 'phone')")
    return db


def ids(db: Database, arguments: str, file: str = FILE) -> str:
    return "".join(row[0] for row in db.pgpsi(arguments, file).rows[1:])


def test_or_prints_a_row_once(people: Database) -> None:
    outcome = people.pgpsi("intersect members --or phones", FILE)
    assert (outcome.answer, outcome.stderr) == (lines(FILE.splitlines()[:5]), "")
    assert ids(people, "intersect members --or phones --invert") == "5"
    renamed = FILE.replace("phone", "mobile")
    assert ids(people, "intersect members --or phones=mobile", renamed) == "1234"
    assert "--or INDEX=COL" in people.pgpsi("intersect members --or phones", renamed).error
    numbered = people.pgpsi("intersect members --no-header --skip 1 --key 2 --or phones=3", FILE)
    assert numbered.answer == lines(FILE.splitlines()[1:5])


def test_join_takes_the_first_index_that_matches(people: Database) -> None:
    def appended(arguments: str) -> list[str]:
        rows = people.pgpsi(f"join {arguments}", FILE).rows
        return sorted(",".join([row[0], *row[3:]]) for row in rows)

    assert appended("members --or phones") == [
        "1,gold,1,",
        "2,none,,Riga",
        "3,bronze,100,",
        "3,silver,10,",
        "4,gold,,Oslo",
        "id,tier,spend,city",
    ]
    assert appended("phones --or members --columns city --left") == [
        *("1,Rome", "2,Riga", "3,", "3,", "4,Oslo", "5,", "id,city")
    ]
    assert "absent" in people.pgpsi("join members --or phones --columns absent", FILE).error


def test_left_join_is_that_of_sql(people: Database) -> None:
    keys = ["bo@x.org", None, "new@x.org", "ann@x.org", "bo@x.org", "junk"]
    file = lines(["id,email", *(f"{at + 1},{key or ''}" for at, key in enumerate(keys))])
    plain = """SELECT concat(id, ',', email, ',', tier, ',', spend)
               FROM unnest(%s::text[]) WITH ORDINALITY asked (email, id)
               LEFT JOIN t USING (email)"""
    rows = people.pgpsi("join members --left", file).answer.splitlines()[1:]
    assert sorted(rows) == sorted(row for (row,) in people.sql(plain, keys))
    assert "".join(row[0] for row in rows) == "11234556"


def test_every_index_is_asked_about_all_rows(people: Database) -> None:
    for query in ("intersect", "join"):
        assert ids(people, f"{query} members --or phones").startswith("123")
    people.sql("DELETE FROM t")
    assert ids(people, "intersect members --or phones") == ""
    assert people.sql("SELECT keys FROM psi.audit ORDER BY asked_at") == [(3,), (4,)] * 3


def test_no_index_is_charged_if_a_later_one_cannot_be_asked(people: Database) -> None:
    assert "absent" in people.pgpsi("intersect members --or absent", FILE).error
    error = people.pgpsi("intersect members --or phones=id", FILE).error
    assert "for index public.phones, 5 of 5 keys could not be read" in error
    people.sql("SELECT psi.grant('phones', 'partner', '{intersect}')")
    assert "permission denied" in people.pgpsi("join members --or phones", FILE).error
    assert people.sql("SELECT * FROM psi.audit") == []


def test_no_index_is_charged_if_a_later_one_has_too_little_budget(people: Database) -> None:
    people.sql("SELECT psi.grant('phones', 'partner', '{intersect,join}', keys_per_day => 3)")
    for query in ("intersect", "join", "intersect --watch state"):
        error = people.pgpsi(f"{query} members --or phones", FILE).error
        assert "budget for index public.phones" in error
        assert "It needs 4 and has 3 left" in error
    people.sql("SELECT psi.grant('phones', 'partner', '{intersect}', keys_per_day => 7)")
    assert "needs 8 and has 7" in people.pgpsi("intersect phones --or phones", FILE).error
    # It charges more than a few keys' number.
    error = people.pgpsi("intersect members --or phones --protocol vole", FILE).error
    assert "has 7 left" in error
    assert people.sql("SELECT * FROM psi.audit") == []

    people.sql("SELECT psi.grant('phones', 'partner', '{intersect}', keys_per_day => 4)")
    # A watch pays only for new keys, so it goes on with nothing left.
    watch = "intersect members --or phones --watch state"
    assert [ids(people, watch), ids(people, watch)] == ["1234", ""]


def test_one_column_may_hold_keys_of_both_indexes(people: Database) -> None:
    keys = ["ann@x.org", "+14155550103", *(f"+1415555019{digit}" for digit in range(5))]
    assert people.pgpsi("intersect members --or phones", lines(keys)).answer == lines(keys[:2])


def test_a_row_matches_if_any_of_its_keys_does(people: Database) -> None:
    rows = [
        ("1", "new@x.org", "", "ann@x.org", "2"),
        ("2", "", "", "", "3"),
        ("3", "bo@x.org", "ann@x.org", "BO@x.org", "5"),
        ("4", "", "new@x.org", "", "7"),
    ]
    repeated = lines(map(",".join, [("id", "email", "email", "email", "w"), *rows]))
    in_one = [
        f'{row[0]},"{{}}",{row[4]}'.format("{0}".join(filter(None, row[1:4]))) for row in rows
    ]
    files = [
        ("", repeated),
        ("--key a,b,c", repeated.replace("email,email,email", "a,b,c")),
        *(("", lines(["id,email,w", *in_one]).format(mark)) for mark in (" ::: ", "; ", ",")),
    ]
    for options, file in files:
        assert ids(people, f"intersect members {options}", file) == "13"
        joined = people.pgpsi(f"join members --columns spend {options}", file)
        assert sorted((row[0], row[-1]) for row in joined.rows[1:]) == [
            *(("1", "1"), ("3", "10"), ("3", "100"))
        ]
        assert "1 key left empty, first on line 3" in joined.stderr
        assert people.pgpsi(f"count members {options}", file).answer == "2\n"
        weighted = people.pgpsi(f"sum members --columns spend --weight w {options}", file)
        assert weighted.answer == f"{2 * 1 + 5 * (110 + 1)}\n"
    assert ids(people, "intersect phones", "id,phone\n1,+14155550199 ::: +14155550101\n") == "1"


def test_repeated_parts_of_a_key_pair_up(people: Database) -> None:
    add_index(people, "both_", "(email, phone)")
    ann, bo = PEOPLE[0][:2], PEOPLE[1][:2]
    pairs = lines(
        ["id,email,phone,email,phone", f"1,x,y,{ann[0]},{ann[1]}", f"2,{ann[0]},y,x,{ann[1]}"]
    )
    assert ids(people, "intersect both_", pairs) == "1"
    assert ids(people, "intersect both_", f"id,email,email,phone\n1,x,{bo[0]},{bo[1]}\n") == "1"
    uneven = "email,email,email,phone,phone\na,b,c,d,e\n"
    assert "do not pair up" in people.pgpsi("intersect both_", uneven).error
    assert "--key names 3" in people.pgpsi("intersect both_ --key a,b,c", pairs).error


def test_counting_by_either_identifier_with_counts_alone(db: Database) -> None:
    chance = random.Random(1)

    def side(name: str) -> list[tuple[str | None, str | None]]:
        """Each person once. An identifier is the usual one, one of this side's own, or missing."""
        return [
            (
                chance.choice([f"p{number}@x.org"] * 2 + [f"{name}{number}@x.org", None]),
                chance.choice([f"+14155550{number}"] * 2 + [None]),
            )
            for number in chance.sample(range(100, 200), 70)
        ]

    ours = side("lead")
    db.offer("email text, phone text", side("member"), "(email) WITH (normalize = 'email')")
    add_index(db, "phones", "(phone) WITH (normalize = 'phone')")
    add_index(db, "both_", "(email, phone) WITH (normalize = 'email,phone')")
    file = lines(["email,phone", *(f"{email or ''},{phone or ''}" for email, phone in ours)])
    by_email, by_phone, by_both = (
        int(db.pgpsi(f"count {index}", file).answer) for index in ("members", "phones", "both_")
    )
    plain = """SELECT count(*) FROM unnest(%s::text[], %s::text[]) asked (email, phone)
               WHERE EXISTS (SELECT FROM t WHERE t.email = asked.email OR t.phone = asked.phone)"""
    assert 0 < by_both < min(by_email, by_phone)
    assert by_email + by_phone - by_both == db.value(plain, *map(list, zip(*ours, strict=True)))
