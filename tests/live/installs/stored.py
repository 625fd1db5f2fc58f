"""What a release is made to store, for `test_releases.py`. To cover more, add a `Stored`.

Each has a table of its own, which `{t}` stands for. Its columns are `k`, `v` and `note`, and its
index is `{t}_idx`. The statements must be ones that every release in `RELEASES` takes.
"""

from dataclasses import dataclass

# The Makefile builds each.
RELEASES = ["0.1.0"]

COLUMNS = "k text, v int, note text"
PLAIN = f"CREATE TABLE {{t}} ({COLUMNS})"
PARTITIONED = f"""{PLAIN} PARTITION BY HASH (v);
    CREATE TABLE {{t}}_0 PARTITION OF {{t}} FOR VALUES WITH (MODULUS 2, REMAINDER 0);
    CREATE TABLE {{t}}_1 PARTITION OF {{t}} FOR VALUES WITH (MODULUS 2, REMAINDER 1)"""
# Every table gets these rows before its index, and then changes that are merged and ones that wait.
ROWS = "INSERT INTO {t} SELECT 'k' || n % 40 || '@x.org', n, 'n' || n FROM generate_series(1, 60) n"
CHANGES = """DELETE FROM {t} WHERE v = 1; SELECT psi.merge('{t}_idx');
             DELETE FROM {t} WHERE v = 22; UPDATE {t} SET v = 103 WHERE v = 3"""
ASKED = tuple(f"k{number}@x.org" for number in (1, 2, 3, 22, 23, 39, 40, 41))


@dataclass(frozen=True)
class Stored:
    name: str
    table: str = PLAIN
    key: str = "k"
    options: str = ""
    predicate: str = "true"
    # Run after the index is made, each in a session of its own.
    then: tuple[str, ...] = ()
    asked: tuple[str, ...] = ASKED
    # The key that plain SQL compares, where the index normalises it.
    normalised: str | None = None
    # The releases that answer wrongly, or not at all. The update must rebuild their index.
    wrong_in: tuple[str, ...] = ()
    # Those whose answers are right, but whose index the update may rebuild.
    outdated_in: tuple[str, ...] = ()
    # Whether `note` is also tried as a dimension. The key must be plain `k`, with no predicate.
    is_reported: bool = False


STRICTER = "CREATE OR REPLACE FUNCTION {t}_ok(v int) RETURNS boolean IMMUTABLE RETURN v > 5"
FUNCTIONS = """CREATE FUNCTION {t}_ok(v int) RETURNS boolean IMMUTABLE RETURN v > 0;
    CREATE FUNCTION {t}_outer(v int) RETURNS boolean IMMUTABLE LANGUAGE plpgsql
        AS 'BEGIN RETURN public.{t}_ok(v); END'"""
LARGE_KEYS = (
    """INSERT INTO {t} SELECT 'busy', n, 'order ' || n FROM generate_series(1001, 1040) n;
       INSERT INTO {t} VALUES ('long', 2000, repeat('x', 1000));
       INSERT INTO {t} SELECT 'cut', n, repeat(md5(n::text), 7) FROM generate_series(3001, 23000) n;
       SELECT psi.merge('{t}_idx')""",
    "DELETE FROM {t} WHERE v > 3001; SELECT psi.merge('{t}_idx')",
)

STORED = [
    Stored("plain", is_reported=True),
    Stored("partitioned", PARTITIONED, is_reported=True),
    Stored("expression", key="lower(k)", predicate="v > 2"),
    Stored("own_function", f"{PLAIN}; {FUNCTIONS}", predicate="{t}_outer(v)"),
    Stored(
        "email",
        options="normalize = 'email'",
        then=("INSERT INTO {t} VALUES (' K2@X.org', 70, 'a'), ('', 100, 'b'), (' ', 1000, 'c')",),
        normalised="lower(trim(k))",
        outdated_in=("0.1.0",),
    ),
    Stored(
        "drifted_setting",
        key="(k::bytea::text)",
        then=("SET bytea_output = escape; INSERT INTO {t} VALUES ('a', 70, 'a')",),
        asked=("\\x61", "\\x62"),
        wrong_in=("0.1.0",),
    ),
    *(
        Stored(
            f"replaced_function_{kind}",
            f"{table}; {FUNCTIONS}",
            predicate="{t}_outer(v)",
            then=(STRICTER, "DELETE FROM {t} WHERE v = 2"),
            wrong_in=("0.1.0",),
        )
        for kind, table in [("plain", PLAIN), ("partitioned", PARTITIONED)]
    ),
    Stored(
        "lost_trigger",
        then=(
            """DO $$ BEGIN EXECUTE (SELECT format('DROP TRIGGER %I ON {t}', tgname)
                                    FROM pg_trigger WHERE tgrelid = '{t}'::regclass); END $$""",
            "DELETE FROM {t} WHERE v = 23",
            "CREATE INDEX IF NOT EXISTS {t}_idx ON {t} USING psi (k)",
        ),
        wrong_in=("0.1.0",),
    ),
    *(
        Stored(
            f"large_keys_{kind}",
            table,
            then=LARGE_KEYS,
            asked=(*ASKED, "busy", "long", "cut"),
            wrong_in=("0.1.0",),
            is_reported=True,
        )
        for kind, table in [("plain", PLAIN), ("partitioned", PARTITIONED)]
    ),
]
