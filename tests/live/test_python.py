"""The Python package's answers, for keys in every form that a notebook has them in."""

import datetime
import pickle
import random
import subprocess
import sys
import uuid
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack
from decimal import Decimal
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import pgpsi
from harness import PROTOCOLS, Database

Open = Callable[..., pgpsi.Index]


@pytest.fixture
def index(db: Database) -> Iterator[Open]:
    with ExitStack() as stack:

        def open_index(name: str = "members", user: str = "partner", **options: Any) -> pgpsi.Index:
            connection = stack.enter_context(db.connect(user))
            return pgpsi.Client(connection, cache_dir=db.cache).index(name, **options)

        yield open_index


@pytest.mark.parametrize("protocol", ["auto", "filter", "bins", "shares", "pepsi", "ot", "vole"])
def test_answers_are_those_of_plain_sql(db: Database, index: Open, protocol: str) -> None:
    draw = random.Random(7)
    rows = [(draw.randrange(200), Decimal(draw.randrange(-999, 9999)) / 100) for _ in range(300)]
    queries = "intersect,join,count,sum,weighted_sum"
    db.offer("k int, v numeric(12,2)", rows, "(k) INCLUDE (v)", queries)
    keys = [draw.randrange(400) for _ in range(150)]
    weights = [Decimal(draw.randrange(-50, 50)) / 10 for _ in keys]
    members, answers = index(protocol=protocol), PROTOCOLS.get(protocol, queries.split(","))
    asked = "unnest(%s::int[]) WITH ORDINALITY AS asked (k, line)"

    if "intersect" in answers:
        plain = db.sql(f"SELECT k FROM {asked} WHERE k IN (SELECT k FROM t) ORDER BY line", keys)
        assert members.intersect(keys) == [key for (key,) in plain]
    if "join" in answers:
        plain = db.sql(f"SELECT k, v FROM {asked} JOIN t USING (k) ORDER BY line", keys)
        joined = [(row["k"], row["v"]) for row in members.join(keys, ["v"])]
        assert sorted(joined) == sorted(plain)
        assert [key for key, _ in joined] == [key for key, _ in plain]
    if "count" in answers:
        count = members.count(keys)
        assert type(count) is int
        assert count == db.value("SELECT count(DISTINCT k) FROM t WHERE k = ANY (%s)", keys)
    if "sum" in answers:
        ((total, matched),) = db.sql("SELECT sum(v), count(*) FROM t WHERE k = ANY (%s)", keys)
        assert repr(members.sum(keys, "v")) == repr(total)
        assert members.sum(keys, ["*", "v"]) == [matched, total]
    if "weighted_sum" in answers:
        plain_sum = "SELECT sum(v * w) FROM unnest(%s::int[], %s) AS a (k, w) JOIN t USING (k)"
        assert members.sum(keys, "v", weights=weights) == db.value(plain_sum, keys, weights)


def test_keys_may_be_any_iterable_or_column(db: Database, index: Open) -> None:
    db.offer_keys(["a", "c", "", "nan", "None", "<NA>"])
    members, keys = index(), ["c", "b", None, "", "a", "c"]
    forms: list[Iterable[Any]] = [
        *(tuple(keys), iter(keys), (key for key in keys), np.array(keys, dtype=object)),
        *(pd.Series(keys, dtype=dtype) for dtype in (None, object, "string", "category")),
        *(pd.Series(keys, index=range(6, 0, -1)), pd.Index(keys), pd.array(keys)),
        *(pl.Series(keys), pl.Series(keys, dtype=pl.Categorical)),
    ]
    for form in forms:
        assert members.intersect(form) == ["c", "", "a", "c"], type(form)
    for frame in (pd.DataFrame({"k": keys}), pl.DataFrame({"k": keys})):
        assert members.count(frame) == 3
    assert members.count({"a", "b"}) == members.count({"a": 1, "b": 2}) == 1
    assert (members.intersect([]), members.count([]), members.count([None])) == ([], 0, 0)
    with pytest.raises(TypeError, match="not a single string"):
        members.count("abc")


DAY, ID = datetime.date(2025, 4, 3), uuid.UUID("a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11")
NOON = datetime.datetime(2025, 4, 3, 12)


@pytest.mark.parametrize(
    ("sql_type", "stored", "spellings", "refused"),
    [
        (
            "bigint",
            7,
            [[7], ["7"], [7.0], [Decimal(7)], [np.int8(7)], pd.Series([7, None]), np.arange(9)],
            [7.5, float(2**53), True, "seven", b"7"],
        ),
        ("bigint", 2**63 - 1, [pd.Series([2**63 - 1, None], dtype="Int64")], [float(2**63)]),
        ("numeric", "0.10", [[0.1], [Decimal("1E-1")], pl.Series([0.1, None])], [1e17, DAY]),
        ("text", "12", [[12], pd.Series([12, None])], [1.5, b"12", "\ud800", object()]),
        ("uuid", ID, [[ID], [str(ID).upper()]], ["a0ee", 5]),
        ("bytea", b"\\\0", [[b"\\\0"], [memoryview(b"\\\0")], ["\\x5c00"]], [12]),
        (
            "date",
            DAY,
            [
                *(["2025-04-03"], pl.Series([DAY, None]), pd.to_datetime([str(DAY), "NaT"])),
                *(np.array([DAY, "NaT"], "datetime64[ns]"), [np.datetime64(DAY, "ns")]),
            ],
            [NOON, "03/04/2025"],
        ),
    ],
)
def test_typed_keys_match_or_are_refused_by_position(
    db: Database, index: Open, sql_type: str, stored: Any, spellings: list[Any], refused: list[Any]
) -> None:
    db.offer(f"k {sql_type}", [[stored]])
    members = index()
    for keys in spellings:
        assert members.count(keys) == 1, keys
    for key in refused:
        with pytest.raises(pgpsi.InvalidKey, match="position is 1") as caught:
            members.count([None, key])
        assert str(key) not in str(caught.value)


def test_composite_keys_are_tuples_or_a_frames_rows(db: Database, index: Open) -> None:
    rows = [("ab", 1, "x"), ("a", 2, "y")]
    db.offer("a text, b int, v text", rows, "(a, b) INCLUDE (v)", "intersect,join")
    members, columns = index(), {"a": ["ab", "ab", None], "b": [1, 2, 2]}
    expected = [{"a": "ab", "b": 1, "v": "x"}]
    for keys in (pd.DataFrame(columns), pl.DataFrame(columns), pl.DataFrame(columns).to_struct()):
        assert members.join(keys) == expected
    assert members.intersect([("a", 2), None, ["ab", "1"], ("a", 1)]) == [("a", 2), ["ab", "1"]]
    with pytest.raises(pgpsi.InvalidKey, match="has 1 part"):
        members.intersect(["ab"])


def test_a_frames_columns_are_found_by_name(db: Database, index: Open) -> None:
    db.offer(
        "first text, last text, v int",
        [("a", "b", 1), ("b", "a", 2)],
        "(first, last) INCLUDE (v)",
        "join",
    )
    members, columns = index(), {"note": ["x"], "Last": ["b"], "first": ["a"]}
    forms: list[Any] = [
        *(pd.DataFrame(columns), pd.DataFrame(columns)[["Last", "first"]]),
        *(list(pd.DataFrame(columns).itertuples()), pd.DataFrame(columns).to_dict("records")),
        *(pl.DataFrame(columns), pl.DataFrame(columns).to_struct(), pa.table(columns)),
        pd.DataFrame({"given": ["a"], "last": ["b"]}),
    ]
    for form in forms:
        assert members.join(form) == [{"first": "a", "last": "b", "v": 1}], form
    for unclear in ({"last": ["b"], "given": ["a"]}, {"x": ["a"], "y": ["b"], "z": ["c"]}):
        with pytest.raises(pgpsi.InvalidKey, match="Name its columns first, last"):
            members.join(pd.DataFrame(unclear))


# An SQL type and a value; then the column's type in pandas, Polars and Arrow.
FRAME_TYPES = [
    ("smallint", 1, "Int16", pl.Int16, pa.int16()),
    ("bigint", 2**63 - 1, "Int64", pl.Int64, pa.int64()),
    ("float8", 0.1, "Float64", pl.Float64, pa.float64()),
    ("boolean", True, "boolean", pl.Boolean, pa.bool_()),
    ("numeric(12,2)", Decimal("19.90"), "object", pl.Decimal(12, 2), pa.decimal128(12, 2)),
    ("varchar(9)", "café", "string", pl.String, pa.string()),
    ("bytea", b"\0", "object", pl.Binary, pa.binary()),
    ("date", DAY, "object", pl.Date, pa.date32()),
    ("time", NOON.time(), "object", pl.Time, pa.time64("us")),
    ("timestamp", NOON, "datetime64[us]", pl.Datetime("us"), pa.timestamp("us")),
    (
        "timestamptz(3)",
        NOON.replace(tzinfo=datetime.UTC),
        "datetime64[us, UTC]",
        pl.Datetime("us", "UTC"),
        pa.timestamp("us", "UTC"),
    ),
]


@pytest.mark.parametrize("given", [[2, 9, 1, 1], [9], []], ids=["some", "none", "no keys"])
def test_join_gives_the_callers_kind_of_frame(db: Database, index: Open, given: list[int]) -> None:
    sql_types, values, of_pandas, of_polars, of_arrow = zip(*FRAME_TYPES, strict=True)
    names = [f"c{number}" for number in range(len(values))]
    columns = ", ".join(f"{name} {kind}" for name, kind in zip(names, sql_types, strict=True))
    rows = [(1, *values), (2, *[None] * len(values))]
    db.offer(f"k int, {columns}", rows, f"(k) INCLUDE ({', '.join(names)})", "join")
    plain = (
        "SELECT line::text, t.* FROM unnest(%s::int[]) WITH ORDINALITY a (k, line) JOIN t USING (k)"
    )
    expected = db.sql(f"{plain} ORDER BY line", given)
    members, names = index(), ["c0", "k", "stored_c0", *names[1:]]
    own = {"c0": [str(line + 1) for line in range(len(given))], "k": given}

    mine = pd.DataFrame(own, index=[7] * len(given)).astype({"c0": "category", "k": "uint8"})
    frame = members.join(mine, as_frame=True)
    assert list(frame.columns) == names
    assert list(map(str, frame.dtypes)) == ["category", "uint8", *of_pandas]
    assert [
        tuple(None if pd.isna(v) else v for v in r) for r in frame.astype(object).values
    ] == expected

    frame = members.join(pl.DataFrame(own, {"c0": pl.String, "k": pl.UInt8}), as_frame=True)
    assert (frame.columns, frame.dtypes) == (names, [pl.String, pl.UInt8, *of_polars])
    assert frame.rows() == expected

    table = pa.table(own, pa.schema({"c0": pa.string(), "k": pa.uint8()}))
    frame = members.join(table, as_frame=True)
    assert (frame.column_names, frame.schema.types) == (names, [*table.schema.types, *of_arrow])
    assert [tuple(row.values()) for row in frame.to_pylist()] == expected


def test_a_column_becomes_a_frame_and_odd_values_become_text(db: Database, index: Open) -> None:
    rows = [("a", "infinity", "NaN", "0.125"), ("b", DAY, 1, 10**30)]
    db.offer("k text, d date, n numeric(5,1), m numeric", rows, "(k) INCLUDE (d, n, m)", "join")
    members, keys = index(), ["a", "b"]
    expected = {
        "k": keys,
        "d": ["infinity", str(DAY)],
        "n": ["NaN", "1.0"],
        "m": [Decimal("0.125"), 10**30],
    }
    assert members.join(pl.Series(keys), as_frame=True).to_dict(as_series=False) == expected
    for column in (pa.array(keys), pa.chunked_array([keys])):
        assert members.join(column, as_frame=True).to_pydict() == expected
    for column in (pd.Series(keys, index=[5, 3]), pd.Index(keys), pd.Series(keys).unique()):
        frame = members.join(column, ["d"], as_frame=True)
        assert frame.to_dict("list") == {"k": keys, "d": expected["d"]}
    asked = db.value("SELECT count(*) FROM psi.audit")
    with pytest.raises(TypeError, match="as_frame"):
        members.join(keys, as_frame=True)
    assert db.value("SELECT count(*) FROM psi.audit") == asked


def test_joined_values_are_as_psycopg_loads_them_whatever_the_settings(db: Database) -> None:
    values = {
        "numeric(12,2)": "19.90",
        "bigint": "-9223372036854775808",
        "float8": "0.1",
        "boolean": "true",
        "varchar(9)": "café",
        "date": "2025-04-03",
        "timestamptz(3)": "2025-04-03 10:00+02",
        "uuid": str(ID),
        "bytea": "\\x00ff00",
        "jsonb": '{"a": [1, null]}',
        "int[]": "{1,NULL}",
    }
    names = [f"c{number}" for number in range(len(values))]
    columns = ", ".join(f"{name} {sql_type}" for name, sql_type in zip(names, values, strict=True))
    rows = [("full", *values.values()), ("null", *[None] * len(values))]
    db.offer(f"k text, {columns}", rows, f"(k) INCLUDE ({', '.join(names)})", "join")
    with db.connect("partner") as connection:
        connection.execute("SET DateStyle = 'SQL, DMY'; SET client_encoding = 'LATIN1'")
        joined = pgpsi.Client(connection).index("members").join(["full", "null"])
    assert [tuple(row.values()) for row in joined] == db.sql("SELECT * FROM t ORDER BY k")


def test_values_that_python_has_no_type_for_stay_text(db: Database, index: Open) -> None:
    db.sql("CREATE TYPE mood AS ENUM ('calm')")
    rows = [("Ann", "infinity", "calm", "1 mon")]
    definition = "(k) INCLUDE (k, d, m, i) WITH (normalize = 'casefold')"
    db.offer("k text, d date, m mood, i interval", rows, definition, "join")
    expected = {"k": "ANN", "stored_k": "Ann", "d": "infinity", "m": "calm", "i": "1 mon"}
    assert index().join(["ANN"]) == [expected]


def test_rows_go_straight_into_a_data_frame(db: Database, index: Open) -> None:
    db.offer("k text, v int", [("a", 1), ("c", 3)], "(k) INCLUDE (v)", "join")
    members, leads = index(), pd.DataFrame({"k": ["c", "b"], "name": ["Cy", "Bo"]})
    rows = members.join(leads["k"], ["v"])
    assert leads.merge(pd.DataFrame(rows)).to_dict("records") == [{"k": "c", "name": "Cy", "v": 3}]
    assert pl.DataFrame(rows).schema == {"k": pl.String, "v": pl.Int64}
    none = members.join(["b"], ["v"])
    assert (none, list(pd.DataFrame(none, columns=none.columns))) == ([], ["k", "v"])


def test_sums_are_exact_with_weights_of_any_type(db: Database, index: Open) -> None:
    rows = [("a", "0." + "1" * 30), ("b", 10**6)]
    db.offer("k text, v numeric(37,30)", rows, "(k) INCLUDE (v)", "sum,weighted_sum")
    members = index()
    assert members.sum(["a", "b"], "v") == db.value("SELECT sum(v) FROM t")
    for weights in ([0.1, None], ["0.1", 0], pd.Series([0.1, None]), pl.Series([0.1, None])):
        assert members.sum(["a", "b"], "*", weights=weights) == Decimal("0.1")
    for wrong in ([1], [1, float("inf")], [1, DAY]):
        with pytest.raises(pgpsi.InvalidArgument):
            members.sum(["a", "b"], "v", weights=wrong)


def test_keys_that_cannot_be_normalised_are_counted(db: Database, index: Open) -> None:
    db.offer_keys(["+14155550101"], "WITH (normalize = 'phone', phone_region = 'US')")
    with pytest.warns(pgpsi.SkippedKeysWarning, match="^2 key") as caught:
        assert index().intersect(["(415) 555-0101", "n/a", None, "?"]) == ["(415) 555-0101"]
    assert caught[0].filename == __file__


def test_a_handle_follows_its_grant_and_its_index(db: Database, index: Open) -> None:
    db.offer("k int, a int, b int", [(1, 2, 3)], "(k) INCLUDE (a, b)", "join")
    members = index()
    db.sql("SELECT psi.grant('members', 'partner', '{join}', columns => '{b}')")
    assert members.join([1]) == [db.value("SELECT to_jsonb(t) - 'a' FROM t")]
    db.sql("DROP INDEX members; CREATE INDEX members ON t USING psi (k, a) INCLUDE (b)")
    db.sql("SELECT psi.grant('members', 'partner', '{join}')")
    assert members.join([(1, 2)]) == [db.value("SELECT to_jsonb(t) FROM t")]


def test_each_refusal_has_its_own_exception(db: Database, index: Open) -> None:
    db.offer("k text, v int", [("a", 1), ("b", 2)], "(k) INCLUDE (v)")
    members = index()
    assert (members.name, members.key_columns) == ("public.members", {"k": "text"})
    assert members.columns == {"v": "integer"}
    db.sql("SELECT psi.grant('members', 'partner', '{count,sum}', min_count => 2)")
    cases: list[tuple[type[pgpsi.Error], str, Callable[[], object]]] = [
        (pgpsi.Withheld, "PS001", lambda: members.count(["a"])),
        (pgpsi.Denied, "42501", lambda: members.intersect(["a"])),
        (pgpsi.Denied, "42501", lambda: index(user="stranger")),
        (pgpsi.UnknownIndex, "42704", lambda: index('"x\'); DROP TABLE t; --"')),
        (pgpsi.UnknownIndex, "42809", lambda: index("t")),
        (pgpsi.InvalidArgument, "42703", lambda: members.sum(["a"], "nothing")),
        (pgpsi.InvalidArgument, "22023", lambda: index(protocol="nothing")),
    ]
    for kind, sqlstate, call in cases:
        with pytest.raises(kind) as caught:
            call()
        copy = pickle.loads(pickle.dumps(caught.value))
        assert (type(copy), copy.sqlstate, str(copy)) == (kind, sqlstate, str(caught.value))
    assert (members.count(["a", "b"]), members.queries) == (2, ["count", "sum"])
    db.sql("DROP EXTENSION pg_psi CASCADE", user="postgres")
    with pytest.raises(pgpsi.Unsupported, match="not installed"):
        members.count(["a"])


def test_budget_is_charged_and_queries_are_audited(db: Database, index: Open) -> None:
    db.offer_keys(["a"])
    db.sql("SELECT psi.grant('members', 'partner', '{intersect,count}', keys_per_day => 5)")
    members = index(protocol="filter")
    assert members.count(["a", "b", "c"]) == 1
    with pytest.raises(pgpsi.BudgetExceeded):
        members.count(["d", "e", "f"])
    assert members.count(["a", "d"]) == 1
    assert db.value("SELECT keys_left FROM psi.grants") == 0
    assert sorted(db.sql("SELECT keys FROM psi.audit")) == [(2,), (3,)]


def test_filter_is_shared_with_the_command_unless_none_is_kept(db: Database) -> None:
    db.offer_keys(range(20_000))
    command = db.pgpsi("count members --protocol filter --stats", "1\n").stats

    def received(**options: Any) -> int:
        with db.connect("partner") as connection:
            client = pgpsi.Client(connection, threads=1, **options)
            assert client.index("members", protocol="filter").count([1]) == 1
        assert client.last_stats is not None
        assert client.last_stats.protocol == "filter"
        assert client.last_stats.round_trips <= command["round_trips"]
        return client.last_stats.bytes_received

    assert received(cache_dir=db.cache) < command["bytes_received"] / 10
    assert received(cache_dir=False) == command["bytes_received"]
    with pytest.warns(RuntimeWarning, match="could not keep the filter"):
        received(cache_dir="/dev/null/cache")


def test_stubs_agree_with_the_native_module(tmp_path: Path) -> None:
    package = str(Path(pgpsi.__file__).parent.parent)
    check = [sys.executable, "-m", "mypy.stubtest", "pgpsi._native"]
    subprocess.run(check, cwd=tmp_path, env={"PYTHONPATH": package}, check=True)
