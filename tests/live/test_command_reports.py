"""`pgpsi report` and `pgpsi sample`: their options, their files and their errors."""

import datetime
import io
import json
import re
from collections.abc import Callable
from decimal import Decimal

import openpyxl
import polars as pl
import pytest

import campaigns
from campaigns import EXPOSURES, FILE, HEADER, IN_WINDOW, as_csv, plain
from harness import Database, lines
from noisy import FAR

ALL = "report sales --count --sum spend --avg spend"
HEADINGS = ("count", "sum_spend", "avg_spend")
WINDOWED = f"{ALL} --by campaign --window sold_on=seen_on:0:3"


@pytest.fixture
def shop(db: Database) -> Database:
    campaigns.offer(db)
    return db


@pytest.fixture
def joinable(shop: Database) -> Database:
    """For tests of files, since a small report is quickest as a join."""
    everything = "'{join,count,sum}', '{region,sold_on,is_gift,spend}'"
    shop.sql(f"SELECT psi.grant('sales', 'partner', {everything})")
    return shop


def windowed(db: Database) -> str:
    return as_csv([("campaign", *HEADINGS), *plain(db, ["campaign"], where=IN_WINDOW)])


def with_dates(spell: Callable[[datetime.date], object], delimiter: str = ",") -> str:
    return as_csv([HEADER, *((*row[:2], spell(row[2])) for row in EXPOSURES)], delimiter)


def test_a_report_has_the_groups_and_figures_of_plain_sql(shop: Database) -> None:
    arguments = [*f"{WINDOWED} --by region".split(), "--where", "sold_on >= 2026-11-01"]
    rows = plain(shop, ["campaign", "region"], where=f"{IN_WINDOW} AND sold_on >= '2026-11-01'")
    assert all(None in [row[column] for row in rows] for column in (0, 1))
    outcome = shop.pgpsi(arguments, FILE)
    assert outcome.answer == as_csv([("campaign", "region", *HEADINGS), *rows])
    assert outcome.stderr == ""


def test_options_choose_the_figures_and_order_the_groups(shop: Database) -> None:
    month, keys = "date_trunc('month', sold_on)::date", "count(DISTINCT email)"
    for options, header, by, figures in [
        ("", "count", [], keys),
        ("--avg spend --count", "count,avg_spend", [], f"{keys}, avg(spend)"),
        ("--count-of spend --rows", "rows,count_spend", [], "count(*), count(spend)"),
        ("--by region,campaign", "region,campaign,count", ["region", "campaign"], keys),
        ("--by sold_on:month --sum spend", "sold_on_month,sum_spend", [month], "sum(spend)"),
    ]:
        expected = f"{header}\n{as_csv(plain(shop, by, figures))}"
        assert shop.pgpsi(f"report sales {options}", FILE).answer == expected, options


def test_conditions_are_those_of_sql(shop: Database) -> None:
    for typed, where in [
        (["region = New York"], "region = 'New York'"),
        (
            ["region in (north, 'south')", "NOT is_gift"],
            "region IN ('north', 'south') AND NOT is_gift",
        ),
        (
            ["Region IS NULL and sold_on between 2026-10-25 and 2026-11-02"],
            "region IS NULL AND sold_on BETWEEN '2026-10-25' AND '2026-11-02'",
        ),
        (["region = 'x''; DROP TABLE t; --'"], "false"),
    ]:
        arguments = [*ALL.split(), *(f"--where={condition}" for condition in typed)]
        expected = as_csv([HEADINGS, *plain(shop, [], where=where)])
        assert shop.pgpsi(arguments, FILE).answer == expected, typed


def test_files_as_people_save_them_give_the_clean_answer(joinable: Database) -> None:
    frame = pl.DataFrame(EXPOSURES, schema=HEADER, orient="row")
    parquet, sheet, book = io.BytesIO(), io.BytesIO(), openpyxl.Workbook(write_only=True)
    frame.write_parquet(parquet)
    cells = book.create_sheet()
    for row in [["Exposures"], [], HEADER, *EXPOSURES]:
        cells.append(row)
    book.save(sheet)
    eve, expected = datetime.timedelta(1), windowed(joinable)
    forms: dict[str, str | bytes] = {
        "another header": FILE.replace("campaign,seen_on", " CAMPAIGN,Seen On"),
        "all quoted": frame.fill_null("").write_csv(quote_style="always"),
        "some blanks are spaces": FILE.replace(",,", ", ,", 3),
        "labels as formulas": FILE.replace("spring", '="spring"', 3),
        "a row of totals": FILE + ",Total,50\n",
        "month first": with_dates(lambda day: f"{day.month}/{day.day}/{day.year} 9:05 PM"),
        "day first": with_dates(lambda day: f"{day:%d.%m.%Y}", ";"),
        "months by name": with_dates(lambda day: f"{day:%A, %B %d, %Y}"),
        "times": with_dates(lambda day: f"{day}T23:59:59.5Z"),
        "times with an offset": with_dates(lambda day: f"{day - eve}T21:30:00-05:00"),
        "local dates with an offset": with_dates(lambda d: f"{d + eve:%m/%d/%Y} 00:30:00+02:00"),
        "JSON Lines": frame.write_ndjson(),
        "Parquet": parquet.getvalue(),
        "xlsx": sheet.getvalue(),
    }
    for form, content in forms.items():
        assert joinable.pgpsi(WINDOWED, content).answer == expected, form
    numbered = f"{ALL} --no-header --key 1 --by 2 --window sold_on=3:0:3"
    assert joinable.pgpsi(numbered, as_csv(EXPOSURES)).answer == expected.replace("campaign", "2")


def test_a_date_that_cannot_be_read_stops_it_before_it_asks(shop: Database) -> None:
    for date, cause in [
        ("03/11/2026", "--date-order"),
        ("11/3/26", "four digits"),
        ("46329", "serial number"),
        ("2026-02-30", "Check the day"),
        ("soon", "not a date"),
    ]:
        error = shop.pgpsi(WINDOWED, as_csv([HEADER, ("u1@x.org", "spring", date)])).error
        assert cause in error, date
        assert "line 2" in error
        assert date not in error
    undated = shop.pgpsi(WINDOWED, with_dates(lambda _: ""))
    assert 'no date in column "seen_on"' in undated.error
    assert shop.value("SELECT count(*) FROM psi.audit") == 0


def test_doubtful_rows_get_a_warning(joinable: Database) -> None:
    file = FILE.replace("spring", "spring ", 1) + "u1@x.org,autumn,\n"
    warnings = joinable.pgpsi(WINDOWED, file).stderr
    assert re.search(r'labels of "campaign" on line \d+ and line \d+ .* look alike', warnings)
    assert '1 key has no date in column "seen_on"' in warnings
    assert joinable.pgpsi(f"{WINDOWED} --trim", file).answer == windowed(joinable)
    for other in ("Été\u00a0un", "E\u0301te\u0301 un", "été un"):
        file = f"email,campaign\nu1@x.org,Été un\nu2@x.org,{other}\n"
        assert "look alike" in joinable.pgpsi("report sales --by campaign", file).stderr
    assert "which is empty" in joinable.pgpsi("report sales --by campaign", "").error


def test_own_labels_are_ordered_as_numbers_or_dates(joinable: Database) -> None:
    file = "email,size,on\nu1@x.org,10,13/1/2027\nu2@x.org,9,1/12/2026\nu3@x.org,,31/12/2026\n"
    assert joinable.pgpsi("report sales --by size", file).answer == "size,count\n9,1\n10,1\n,1\n"
    months = joinable.pgpsi("report sales --by on:month", file).answer
    assert months == "on_month,count\n2026-12-01,2\n2027-01-01,1\n"


def test_a_name_that_both_sides_have_needs_a_prefix(shop: Database) -> None:
    file = FILE.replace("campaign", "region")
    assert "my.region" in shop.pgpsi("report sales --by region", file).error
    rows = plain(shop, ["campaign", "region"], "count(DISTINCT email)")
    answer = shop.pgpsi("report sales --by my.region --by their.region", file).answer
    assert answer == as_csv([("region", "their_region", "count"), *rows])


def test_errors_name_the_part_in_the_way_and_never_join(shop: Database) -> None:
    for options, *causes in [
        ("--by absent", '"absent"', '"campaign"', '"region"'),
        ("--by spend", '"spend"', "dimensions"),
        ("--by sold_on:fortnight", "fortnight", "month"),
        ("--by month(sold_on)", "NAME:month"),
        ("--by region:month", '"region"'),
        ("--by seen_on:hour", '"seen_on"', "less than a day"),
        ("--where spend>5", '"spend"', '"sold_on"'),
        ("--where campaign=spring", '"campaign"', "is yours"),
        ("--where sold_on>soon", '"sold_on"'),
        ("--where region=", "IN (a, b)"),
        ("--window seen_on=sold_on:0:3", "owner's date comes first"),
        ("--window sold_on=absent:0:3", '"absent"', '"seen_on"'),
        ("--window region=seen_on:0:3", '"region"'),
        ("--window sold_on=seen_on:3:0", "window"),
        ("--sum secret", "secret"),
        ("--avg region", "region"),
        ("--by region --protocol shares", "shares", "vole"),
    ]:
        error = shop.pgpsi(f"report sales {options}", FILE).error
        assert all(cause in error for cause in causes), (options, error)
        assert "join" not in error.lower(), error
    assert shop.value("SELECT count(*) FROM psi.audit") == 0
    for arguments in ["report sales --window sold_on:14", "sample sales", "sample sales -n 0"]:
        assert shop.pgpsi(arguments, FILE).status == 2, arguments


def test_too_many_groups_are_refused(shop: Database) -> None:
    error = shop.pgpsi("report sales --by email", lines(["email", *range(16_385)])).error
    assert "more than 16384 groups" in error


def test_formats_keep_types_and_no_label_is_a_formula(shop: Database) -> None:
    shop.sql("UPDATE t SET region = '=1+1' WHERE region = 'north'")
    rows = plain(shop, ["region", "is_gift"])
    names = ("region", "is_gift", *HEADINGS)
    report = f"{ALL} --by region,is_gift"
    outcome = shop.pgpsi(report, FILE)
    assert [row[0] for row in outcome.rows[1:3]] == ["'=1+1"] * 2
    assert "2 of the labels got an apostrophe" in outcome.stderr
    assert shop.pgpsi(f"{report} --raw", FILE).rows[1][0] == "=1+1"
    objects = json.loads(shop.pgpsi(f"{report} --format json", FILE).answer, parse_float=Decimal)
    assert objects == [dict(zip(names, row, strict=True)) for row in rows]

    assert shop.pgpsi(f"{report} -o out.parquet", FILE).answer == ""
    frame = pl.read_parquet(shop.scratch / "out.parquet")
    assert frame.rows() == [(*row[:4], float(row[4])) for row in rows]
    assert shop.pgpsi(f"{report} -o out.xlsx", FILE).answer == ""
    header, first, *_ = openpyxl.load_workbook(shop.scratch / "out.xlsx").worksheets[0].rows
    assert tuple(cell.value for cell in header) == names
    assert (first[0].value, [cell.data_type for cell in first]) == ("=1+1", list("sbnnn"))


def test_a_small_group_has_no_figures_and_the_rest_are_answered(shop: Database) -> None:
    campaigns.grant(shop, "min_count => 3")
    outcome = shop.pgpsi(f"{ALL} --by campaign", FILE + "u1@x.org,tiny,2026-11-01\n")
    *named, unnamed = plain(shop, ["campaign"])
    rows = [("campaign", *HEADINGS), *named, ("tiny", None, None, None), unnamed]
    assert outcome.answer == as_csv(rows)
    assert "min_count" in outcome.stderr
    assert shop.pgpsi(ALL, "u1@x.org\n").status == 3


def test_under_epsilon_each_figure_is_followed_by_its_margin(shop: Database) -> None:
    agency = campaigns.noisy_agency(shop)
    outcome = shop.pgpsi(f"{WINDOWED} --epsilon 900", FILE, PGUSER=agency)
    header, *rows = outcome.rows
    assert header == ["campaign", *(name + end for name in HEADINGS for end in ("", "_margin"))]
    assert "the answer has noise" in outcome.stderr
    for row, truth in zip(rows, plain(shop, ["campaign"], where=IN_WINDOW), strict=True):
        assert row[0] == (truth[0] or "")
        for value, margin, true in zip(row[1::2], row[2::2], truth[1:], strict=True):
            assert abs(Decimal(value) - true) <= FAR * Decimal(margin) + 1, row
    assert shop.value("SELECT epsilon_left FROM psi.grants WHERE epsilon > 0") == 9100


def test_describe_shows_dimensions_labels_and_limits(shop: Database) -> None:
    shop.sql("INSERT INTO t (email, region) SELECT n, 'o''er' FROM generate_series(1, 50) n")
    described = shop.pgpsi("describe sales", PGUSER=campaigns.noisy_agency(shop)).answer
    facts = [" ".join(line.split()) for line in described.splitlines()]
    for fact in [
        "columns spend numeric(12,2)",
        "dimensions region text, sold_on date, is_gift boolean",
        "groups_per_key 3",
        "days_per_key 20",
        "labels region: 'o''er'",
    ]:
        assert fact in facts, described


def test_a_sample_is_the_files_rows_for_some_of_the_matches(shop: Database) -> None:
    assert "sample" in shop.pgpsi("sample sales -n 1", FILE).error
    shop.sql("SELECT psi.grant('sales', 'partner', '{sample}', sample_size => 40)")
    described = shop.pgpsi("describe sales").answer
    assert re.search(r"^sample_size +40$.*^sample +\w+ +\d", described, re.DOTALL | re.MULTILINE)
    matches = {email for (email,) in shop.sql("SELECT email FROM exposures JOIN t USING (email)")}
    drawn = []
    for size in (8, 8, 8, 40):
        outcome = shop.pgpsi(f"sample sales -n {size}", FILE)
        keys = {row[0] for row in outcome.rows[1:]}
        assert keys <= matches
        assert len(keys) == min(size, len(matches))
        assert outcome.answer == as_csv([HEADER, *(row for row in EXPOSURES if row[0] in keys)])
        drawn.append(keys)
    assert not drawn[0] == drawn[1] == drawn[2]
    assert "sample_size" in shop.pgpsi("sample sales -n 41", FILE).error
