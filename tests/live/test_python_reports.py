"""Reports and samples in Python, from and to each kind of table."""

import collections
import datetime
from collections.abc import Iterator
from decimal import Decimal
from typing import Any

import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import campaigns
import pgpsi
from campaigns import EXPOSURES, HEADER, IN_WINDOW, plain
from harness import Database, Rows
from noisy import FAR

RECORDS = [dict(zip(HEADER, row, strict=True)) for row in EXPOSURES]
WINDOW = ("sold_on", "seen_on", 0, 3)
KEYS = "count(DISTINCT email)"
Exposure = collections.namedtuple("Exposure", ["email", "campaign", "seen_on"])


@pytest.fixture
def sales(db: Database) -> Iterator[pgpsi.Index]:
    campaigns.offer(db)
    with db.connect("partner") as connection:
        yield pgpsi.Client(connection, cache_dir=False).index("sales")


def rows_of(table: Any) -> Rows:
    if isinstance(table, pd.DataFrame):
        rows = table.itertuples(index=False)
        return [tuple(None if pd.isna(value) else value for value in row) for row in rows]
    if isinstance(table, pl.DataFrame):
        return table.rows()
    return [tuple(row.values()) for row in getattr(table, "to_pylist", lambda: table)()]


def test_the_answer_is_of_the_callers_kind(db: Database, sales: pgpsi.Index) -> None:
    expected = plain(db, ["campaign", "region"], where=IN_WINDOW)
    for given, kind in [
        (pd.DataFrame(RECORDS), pd.DataFrame),
        (pl.DataFrame(RECORDS), pl.DataFrame),
        (pa.Table.from_pylist(RECORDS), pa.Table),
        (RECORDS, pgpsi.Rows),
        ((Exposure(*row) for row in EXPOSURES), pgpsi.Rows),
    ]:
        table = sales.report(
            given, count=True, sum="spend", avg=["spend"], by=["campaign", "region"], window=WINDOW
        )
        names = table.column_names if kind is pa.Table else list(table.columns)
        assert type(table) is kind
        assert names == ["campaign", "region", "count", "sum_spend", "avg_spend"]
        assert rows_of(table) == [(*row[:4], row[4] and float(row[4])) for row in expected], kind


def test_columns_keep_their_types_even_without_a_group(sales: pgpsi.Index) -> None:
    frame = pl.DataFrame({"email": ["u1@x.org", "u2@x.org"], "arm": [7, None]})
    frame = frame.cast({"arm": pl.Int8})
    schema = {"arm": pl.Int8, "is_gift": pl.Boolean, "sold_on_month": pl.Date, "rows": pl.Int64}
    for given in (frame, frame.with_columns(email=pl.lit("none")), frame.clear()):
        table = sales.report(given, rows=True, by=["arm", "is_gift", "sold_on:month"])
        assert table.schema == schema
        assert set(table["arm"]) == ({7, None} if given is frame else set())


def test_dates_may_be_of_any_kind(db: Database, sales: pgpsi.Index) -> None:
    expected, frame = plain(db, ["campaign"], KEYS, IN_WINDOW), pd.DataFrame(RECORDS)
    frame = frame.set_axis(frame.index[::-1]).astype({"campaign": "category"})
    times = pd.to_datetime(frame["seen_on"]) + pd.Timedelta(hours=1)
    west = datetime.timezone(datetime.timedelta(hours=-8))
    for dates in (
        frame["seen_on"].astype(str),
        times,
        times.dt.tz_localize("UTC").dt.tz_convert(west),
    ):
        table = sales.report(frame.assign(seen_on=dates), by="campaign", window=WINDOW)
        assert rows_of(table) == expected
        assert table["campaign"].dtype == "category"
    with pytest.warns(pgpsi.SkippedKeysWarning, match="1 key has no date"):
        sales.report(frame.assign(seen_on=times.mask(times.index == 0)), window=WINDOW)


def test_conditions_are_text_or_a_dictionary(db: Database, sales: pgpsi.Index) -> None:
    emails, day = pd.DataFrame(RECORDS)["email"], datetime.date(2026, 11, 1)
    cases: list[tuple[Any, str]] = [
        ("region <> north", "region <> 'north'"),
        (["is_gift", "sold_on < 2026-11-01"], "is_gift AND sold_on < '2026-11-01'"),
        (
            {"region": ["New York", "') OR (true"], "is_gift": False},
            "region = 'New York' AND NOT is_gift",
        ),
        ({"region": None, "sold_on": day}, "region IS NULL AND sold_on = '2026-11-01'"),
        ({"region": []}, "false"),
    ]
    for where, sql in cases:
        assert rows_of(sales.report(emails, where=where)) == plain(db, [], KEYS, sql), where


def test_on_names_the_keys_column(db: Database, sales: pgpsi.Index) -> None:
    frame = pl.DataFrame(RECORDS).rename({"email": "address"})
    assert sales.report(frame, on="address", by="campaign").rows() == plain(db, ["campaign"], KEYS)
    with pytest.raises(pgpsi.InvalidArgument, match="absent"):
        sales.report(frame.select("address"), on="absent")


def test_errors_are_typed_and_cost_nothing(db: Database, sales: pgpsi.Index) -> None:
    cases: list[tuple[dict[str, Any], str]] = [
        ({"by": "spend"}, "dimension"),
        ({"where": "region = a OR region = b"}, "IN"),
        ({"where": {"region": ["north", None]}}, "missing"),
        ({"window": ("sold_on", "campaign", 0, 3)}, "at position . is not a date"),
        ({"window": ("sold_on", "seen_on", 14)}, "first and the last day"),
    ]
    for arguments, cause in cases:
        with pytest.raises(pgpsi.InvalidArgument, match=cause):
            sales.report(RECORDS, **arguments)
    with pytest.raises(TypeError, match="dictionary of columns"):
        sales.report({"email": ["u1@x.org"]})
    cases = [
        ({"by": range(len(RECORDS))}, "by their names"),
        ({"window": (*WINDOW[:3], datetime.timedelta(3))}, "integers"),
    ]
    for arguments, cause in cases:
        with pytest.raises(TypeError, match=cause):
            sales.report(RECORDS, **arguments)
    assert db.value("SELECT count(*) FROM psi.audit") == 0


def test_a_small_group_is_withheld_with_a_warning(db: Database, sales: pgpsi.Index) -> None:
    campaigns.grant(db, "min_count => 3")
    frame = pl.DataFrame([*RECORDS, {"email": "u1@x.org", "campaign": "a few"}])
    with pytest.warns(pgpsi.WithheldGroupsWarning):
        table = sales.report(frame, by="campaign")
    assert table.rows() == [("a few", None), *plain(db, ["campaign"], KEYS)]
    with pytest.raises(pgpsi.Withheld):
        sales.report(["u1@x.org"])


@pytest.mark.usefixtures("sales")
def test_under_epsilon_each_figure_has_its_margin(db: Database) -> None:
    with db.connect(campaigns.noisy_agency(db)) as connection:
        sales = pgpsi.Client(connection, cache_dir=False).index("sales")
        assert sales.dimensions == {"region": "text", "sold_on": "date", "is_gift": "boolean"}
        assert {name: len(labels) for name, labels in sales.labels.items()} == {
            "region": 0,
            "is_gift": 2,
        }
        with pytest.warns(pgpsi.NoisyAnswerWarning, match="±"):
            table = sales.report(pd.DataFrame(RECORDS), sum="spend", by="campaign", epsilon=100)
        assert sales.epsilon_left == 9900
    assert list(table) == ["campaign", "sum_spend", "sum_spend_margin"]
    truth = plain(db, ["campaign"], "sum(spend)")
    for (label, total, margin), (campaign, true) in zip(rows_of(table), truth, strict=True):
        assert (label, type(total)) == (campaign, Decimal)
        assert abs(total - true) <= FAR * margin


def test_a_sample_is_some_of_the_matches(db: Database, sales: pgpsi.Index) -> None:
    emails = [email for email, *_ in EXPOSURES]
    with pytest.raises(pgpsi.Denied):
        sales.sample(emails, 3)
    db.sql("SELECT psi.grant('sales', 'partner', '{sample}', sample_size => 3)")
    drawn = sales.sample(pl.Series(emails), 3)
    assert drawn == [email for email in emails if email in drawn]
    assert len(set(drawn)) == sales.sample_size == 3
    assert db.value("SELECT count(DISTINCT email) FROM t WHERE email = ANY (%s)", drawn) == 3
    with pytest.raises(pgpsi.Denied, match="sample_size"):
        sales.sample(emails, 4)
    with pytest.raises(pgpsi.InvalidArgument):
        sales.sample(emails, 0)
