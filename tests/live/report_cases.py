"""Generated reports: the owner's sales, the partner's exposures, and one question in two forms."""

import math
import random
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import date, timedelta

DAYS = [str(date(2026, 12, 22) + timedelta(days)) for days in (0, 1, 2, 5, 6, 9, 10, 11, 13, 20)]
# On both sides of the end of a minute, an hour, a day, a week and a year.
TIMES = [
    "2026-12-23 00:00:00",
    "2026-12-27 23:59:59.999999",
    "2026-12-28 00:00:00",
    "2026-12-31 23:30:10",
    "2026-12-31 23:30:50.5",
    "2026-12-31 23:59:00",
    "2027-01-01 00:00:00",
    "2027-01-04 08:15:00",
]
UNITS = ["minute", "hour", "day", "week", "month", "quarter", "year"]


@dataclass(frozen=True)
class Dimension:
    name: str
    type: str
    common: Sequence[str]
    # Too few keys have these for them to be public under epsilon.
    rare: Sequence[str] = ()
    # No row has these.
    absent: Sequence[str] = ()
    has_ranges: bool = True

    @property
    def is_time(self) -> bool:
        return self.type.startswith(("date", "timestamp"))


DIMENSIONS = [
    Dimension("region", 'text COLLATE "C"', ["north", "South", "Zürich"], ["isle"], ["m"]),
    Dimension("sold_on", "date", DAYS, absent=["2026-12-30"]),
    Dimension("shop", "varchar(20)", ["", 'O\'Neil, "and" sons'], ["NULL"], ["x"], False),
    Dimension("tier", "tier", ["silver", "gold"], ["bronze"], ["lead"]),
    Dimension("paid_at", "timestamp", TIMES, absent=["2026-12-31"]),
    Dimension("is_new", "boolean", ["true", "false"]),
    Dimension("floor", "int", ["-1", "2", "10"], ["0"], ["3"]),
    Dimension("sent_at", "timestamptz", [f"{t}+00" for t in TIMES], (), ["2027-01-01 08:45+09"]),
    Dimension("rate", "numeric(4, 1)", ["9.5", "10.0"], ["-0.5"], ["10", "9.55"]),
    Dimension("till", 'char(3) COLLATE "C"', ["a", "abc"], ["b"], ["a  "]),
    Dimension("device", "uuid", [f"{c * 8}-0000-4000-8000-{c * 12}" for c in "0f"], (), ["a" * 32]),
]
DATED = [dimension for dimension in DIMENSIONS if dimension.is_time]
NAMES = ",".join(dimension.name for dimension in DIMENSIONS)

TABLES = f"""
    CREATE TYPE tier AS ENUM ('silver', 'gold', 'lead', 'bronze');
    CREATE TABLE t (k text, spend numeric(12, 2), items int,
        {", ".join(f"{dimension.name} {dimension.type}" for dimension in DIMENSIONS)});
    CREATE TABLE seen (k text, campaign text, channel int, seen_on date)"""
INDEX = f"CREATE INDEX members ON t USING psi (k) INCLUDE (spend, items, {NAMES})"
# They leave no key with more kinds of row than it had.
CHANGES = """
    DELETE FROM t WHERE k LIKE '%7' OR items = 2 AND spend < 0;
    UPDATE t SET spend = -spend, items = NULL WHERE k LIKE '%3';
    UPDATE t SET region = 'moved', sold_on = sold_on + 1 WHERE k LIKE '%05';
    UPDATE t SET k = k || ' anew' WHERE k LIKE '%4'"""

KEYS = 180
BUSY_KEY, BUSY_ROWS = "k0", 1500
# The most rows of one key that differ in their dimensions, and the most exposures of one.
MOST_PER_KEY = 4

Row = list[object]


def sales(rng: random.Random, is_busy_key_everywhere: bool) -> Iterator[Row]:
    """With NULLs in every column, refunds, and a key whose rows outgrow its entry."""

    def label(dimension: Dimension) -> str | None:
        if (draw := rng.random()) < 0.1:
            return None
        return rng.choice(dimension.rare if draw < 0.14 and dimension.rare else dimension.common)

    def labels() -> Row:
        return [label(dimension) for dimension in DIMENSIONS]

    def amounts() -> Row:
        spend, items = f"{rng.randint(-3000, 6000) / 100:.2f}", rng.randint(0, 3)
        return [None if rng.random() < 0.2 else amount for amount in (spend, items)]

    for key in [None, *(f"k{number}" for number in range(KEYS))]:
        kinds = [labels() for _ in range(rng.randint(1, MOST_PER_KEY))]
        if key == BUSY_KEY and is_busy_key_everywhere:
            kinds = [labels() for _ in range(BUSY_ROWS)]
        repeats = BUSY_ROWS if key == BUSY_KEY else rng.choice([0, 0, 1, 4])
        for kind in kinds + rng.choices(kinds, k=repeats):
            yield [key, *amounts(), *kind]


def exposures(rng: random.Random) -> Iterator[Row]:
    """Keys repeat, in one group and in several. One campaign is small, and one matches nothing."""
    numbers = rng.sample(range(1, KEYS + 30), 90)
    for key in [BUSY_KEY, "k14 anew", *(f"k{number}" for number in numbers)]:
        for _ in range(rng.choice([1, 1, 2, MOST_PER_KEY])):
            campaign = rng.choices(["autumn", "Black, Friday", None, "tiny"], [9, 6, 4, 1])[0]
            seen_on = None if rng.random() < 0.05 else rng.choice(DAYS[:-1])
            yield [key, campaign, rng.choice([7, 10, None]), seen_on]
    yield ["nobody", "wasted", 7, DAYS[0]]


@dataclass(frozen=True)
class Statistic:
    heading: str
    sql: str
    option: str


# In the order of the command's columns.
STATISTICS = [
    Statistic("count", "count(DISTINCT s.k)", "--count"),
    Statistic("rows", "count(*)", "--rows"),
    *(
        Statistic(f"{function}_{column}", f"{function}(s.{column})", f"--{option}={column}")
        for function, option in [("count", "count-of"), ("sum", "sum"), ("avg", "avg")]
        for column in ("spend", "items")
    ),
]


@dataclass(frozen=True)
class Grouping:
    dimension: Dimension
    unit: str | None

    def sql(self, value: str) -> str:
        return f"date_trunc('{self.unit}', {value})" if self.unit else value


@dataclass(frozen=True)
class Window:
    dimension: Dimension
    first: int
    last: int

    @property
    def sql(self) -> str:
        column = f"s.{self.dimension.name}"
        if self.dimension.type == "date":
            return f"{column} BETWEEN l.seen_on + {self.first} AND l.seen_on + {self.last}"
        return f"{column} >= l.seen_on + {self.first} AND {column} < l.seen_on + {self.last + 1}"


@dataclass(frozen=True)
class Case:
    statistics: list[Statistic]
    own: list[str]
    groupings: list[Grouping]
    # Each reads the same in SQL and after --where.
    conditions: list[str]
    window: Window | None

    @property
    def labels(self) -> list[str]:
        theirs = [by.sql(f"s.{by.dimension.name}") for by in self.groupings]
        return [f"l.{column}" for column in self.own] + theirs

    @property
    def where(self) -> str:
        return " AND ".join(self.conditions) or "true"

    @property
    def tests_its_groups(self) -> bool:
        """Whether it has a range of text that a foreign table applies to the groups it is given."""
        texts = [by.dimension.name for by in self.groupings if "COLLATE" in by.dimension.type]
        tests = [condition.split()[:2] for condition in self.conditions]
        return any(
            name in texts and how in ("<", "<=", ">", ">=", "BETWEEN") for name, how in tests
        )

    def drops(self, labels: Sequence[object]) -> bool:
        """Whether a condition on a group fails for its NULL, where epsilon lists rare labels."""
        tested = {each.split()[0] for each in self.conditions if not each.endswith("IS NULL")}
        return any(
            label is None and by.unit is None and by.dimension.name in tested
            for by, label in zip(self.groupings, labels[len(self.own) :], strict=True)
        )

    def source(self, table: str, repeats: bool = False) -> str:
        """Unless it `repeats`, a key is once in a group, with its earliest date."""
        columns = ", ".join(["k", *self.own])
        once = f"(SELECT {columns}, min(seen_on) AS seen_on FROM seen GROUP BY {columns})"
        if not (self.own or self.window or repeats):
            return f"{table} s WHERE k IN (SELECT k FROM seen) AND {self.where}"
        window = self.window.sql if self.window else "true"
        return f"""{"seen" if repeats else once} l JOIN {table} s ON s.k = l.k AND {window}
            WHERE {self.where}"""

    def select(self, figures: Sequence[str], source: str) -> str:
        places = ", ".join(str(place + 1) for place in range(len(self.labels)))
        grouped = f" GROUP BY {places} ORDER BY {places}" if places else ""
        return f"SELECT {', '.join([*self.labels, *figures])} FROM {source}{grouped}"

    def sql(self, table: str, repeats: bool = False) -> str:
        return self.select([each.sql for each in self.statistics], self.source(table, repeats))

    def options(self) -> list[str]:
        by = [
            f"{g.dimension.name}:{g.unit}" if g.unit else g.dimension.name for g in self.groupings
        ]
        options = [statistic.option for statistic in self.statistics]
        options += [f"--by={name}" for name in self.own + by]
        options += [f"--where={condition}" for condition in self.conditions]
        if window := self.window:
            options += [f"--window={window.dimension.name}=seen_on:{window.first}:{window.last}"]
        return options


def literal(value: str) -> str:
    return "'" + value.replace("'", "''") + "'"


def condition(rng: random.Random, dimension: Dimension) -> str:
    values = [*dimension.common, *dimension.common, *dimension.rare, *dimension.absent]
    one, two, three = (rng.choice(values) for _ in range(3))
    if not dimension.type.startswith(("int", "numeric")):
        one, two, three = map(literal, (one, two, three))
    tests = [f"= {one}", f"<> {one}", f"IN ({one}, {two}, {three})", f"NOT IN ({one}, {two})"]
    tests += ["IS NULL", "IS NOT NULL"]
    if dimension.has_ranges:
        tests += [f"{operator} {one}" for operator in ("<", "<=", ">", ">=")]
        tests += [f"BETWEEN {one} AND {two}"]
    return f"{dimension.name} {rng.choice(tests)}"


def grouping(rng: random.Random, dimension: Dimension, is_noisy: bool) -> Grouping:
    units: list[str | None] = [None]
    if dimension.type == "date":
        units += UNITS[2:]
    elif dimension.is_time:
        units = [*UNITS[2:]] if is_noisy else [None, *UNITS]
    return Grouping(dimension, rng.choice(units))


def cases(rng: random.Random, count: int, is_noisy: bool = False) -> Iterator[Case]:
    """Any 16 in a row have each mix of the two sides' groups, conditions and a window."""
    grouped, tested = (rng.sample(DIMENSIONS, len(DIMENSIONS)) for _ in range(2))

    def next_of(dimensions: list[Dimension]) -> Dimension:
        dimensions.append(dimensions.pop(0))
        return dimensions[-1]

    for number in range(count):
        own, groupings, conditions, window = [], [], [], None
        if number & 1:
            own = rng.sample(["campaign", "channel"], rng.choice([1, 1, 2]))
        if number & 2:
            groupings = [
                grouping(rng, next_of(grouped), is_noisy) for _ in range(rng.randint(1, 2))
            ]
        if number & 4:
            conditions = [condition(rng, next_of(tested)) for _ in range(rng.randint(1, 2))]
        if number & 8:
            # The cost is that of the groups times the days.
            groups = math.prod(len(by.dimension.common) + 2 for by in groupings)
            first, days = rng.randint(-3, 2), rng.randint(1, max(2, min(15, 60 // groups)))
            window = Window(rng.choice(DATED), first, first + days - 1)
        if is_noisy:
            bounded = [by.dimension.name for by in groupings if by.dimension.is_time]
            conditions += [f"{name} >= '2026-12-27' AND {name} < '2027-01-03'" for name in bounded]
        chosen = rng.sample(STATISTICS, rng.randint(1, 4))
        yield Case(sorted(chosen, key=STATISTICS.index), own, groupings, conditions, window)
