"""Every function, table and setting, as roles that do not own the index; and where its secret is.

The lists here must name all that the extension installs, so nothing new goes unexamined.
"""

import base64
import subprocess
from collections.abc import Callable, Iterator

import psycopg
import pytest
from psycopg import errors

from by_hand import Partner, create_role
from harness import Database, wait_until
from servers import copy_of

ALLOWED, DENIED = "allowed", "42501"
FIGURES = ["options", "key_options", "keys", "pending", "bytes", "skipped", "oversized_keys"]
# What psi.indexes is made of, and so is open to a monitoring role.
WATCHED = [f"index_{figure}" for figure in FIGURES]
OWNERS = ["merge", "verify", *WATCHED]
# The arguments of a call, and how it ends without a grant and with one.
CALLS = {
    **dict.fromkeys(OWNERS, ("'members'", DENIED, DENIED)),
    "grant": ("'members', current_user, '{join}'", DENIED, DENIED),
    "alter_grant": ("'members', 'partner', '{join}'", DENIED, DENIED),
    "create_partner": ("'mine'", DENIED, DENIED),
    "confine": ("'owner'", DENIED, DENIED),
    "unconfine": ("current_user", DENIED, DENIED),
    "revoke": ("'members', 'partner'", DENIED, DENIED),
    "intersect": ("'members', '{a}'", DENIED, DENIED),
    "join": ("'members', '{a}', '{}'", DENIED, DENIED),
    "count": ("'members', '{a}'", DENIED, DENIED),
    "sum": ("'members', '{a}', '*'", DENIED, DENIED),
    "sample": ("'members', '{a}', 1", DENIED, DENIED),
    "describe": ("'members'", DENIED, ALLOWED),
    "open": ("'members', ''", DENIED, "08P01"),
    "exchange": ("''", "55000", "55000"),
    "open_for_standby": ("'members', '', ''", DENIED, "08P01"),
    "nonce": ("", "55000", "55000"),
    "ticket": ("", "55000", "55000"),
    "redeem": ("''", "55000", "55000"),
    # These touch nothing that is not the caller's.
    "prune_audit": ("'infinity'", ALLOWED, ALLOWED),
    "normalize": ("'a', 'email'", ALLOWED, ALLOWED),
    "fdw_validator": ("'{}', 'pg_foreign_server'::regclass", ALLOWED, ALLOWED),
    "role_ref_in": ("'owner'", ALLOWED, ALLOWED),
    "role_ref_out": ("'owner'", ALLOWED, ALLOWED),
    "table_ref_in": ("'t'", ALLOWED, ALLOWED),
    "table_ref_out": ("'t'", ALLOWED, ALLOWED),
    "is_monitoring": ("", ALLOWED, ALLOWED),
    "load_library": ("", ALLOWED, ALLOWED),
    "fdw_handler": ("", "0A000", "0A000"),
}
# What only PostgreSQL calls.
CLOSED = {
    "handler",
    "log_change",
    "log_truncate",
    "screen_storage",
    "screen_grant",
    "screen_record",
    "screen_former_name",
    "before_ddl",
    "after_ddl",
}
STORAGE = ["builds", "blocks", "log", "leaves", "bases", "passes"]
DUMPED = ["rights", "charges", "audit_records", "former_names"]
# How many rows a partner sees.
VIEWS = {"indexes": 0, "grants": 1, "audit": 1}
SETTINGS = {"psi.threads", "psi.query_timeout", "psi.idle_timeout", "psi.require_ssl"}


def offer(db: Database) -> None:
    """Leaves a row in each of the extension's tables."""
    db.offer_keys(range(2000))
    db.sql("SELECT psi.grant('members', 'partner', '{intersect}', keys_per_day => 99)")
    db.sql("""CREATE TABLE p (k text) PARTITION BY LIST (k); CREATE TABLE p1 PARTITION OF p DEFAULT;
              CREATE FUNCTION same(k text) RETURNS text IMMUTABLE RETURN k;
              CREATE INDEX first ON p USING psi (same(k)); ALTER INDEX first RENAME TO parted;
              INSERT INTO p VALUES ('a')""")
    db.insert([["a"]])
    assert db.pgpsi("intersect members", "a\n").answer == "a\n"
    with Partner(db, "owner") as owner:
        owner.pay_for_a_part()


@pytest.fixture
def offered(db: Database) -> Database:
    offer(db)
    return db


def attempt(connection: psycopg.Connection[tuple[object, ...]], statement: str) -> str:
    try:
        connection.execute(statement)
    except psycopg.Error as error:
        return str(error.sqlstate)
    return ALLOWED


def names(db: Database, query: str) -> set[str]:
    return {name for (name,) in db.sql(query, user="postgres")}


def contents(db: Database) -> list[object]:
    every = "SELECT r::text FROM psi.{} r ORDER BY 1"
    return [db.sql(every.format(table), user="postgres") for table in STORAGE + DUMPED]


def test_the_lists_are_complete(db: Database) -> None:
    functions = "SELECT proname FROM pg_proc WHERE pronamespace = 'psi'::regnamespace"
    assert names(db, functions) == {*CALLS, *CLOSED}
    assert names(db, f"{functions} AND prosecdef") == set()
    relations = "SELECT relname FROM pg_class WHERE relnamespace = 'psi'::regnamespace"
    assert names(db, f"{relations} AND relkind <> 'i'") == {*STORAGE, *DUMPED, *VIEWS, "secrets"}
    with db.connect("postgres") as superuser:
        superuser.execute("LOAD 'pg_psi'")
        settings = superuser.execute("SELECT name, context FROM pg_settings WHERE name ~ '^psi'")
        partners = {("psi.epsilon", "user")}
        assert set(settings) == {(name, "superuser") for name in SETTINGS} | partners


@pytest.mark.parametrize("kind", ["stranger", "partner", "pg_read_all_data", "pg_write_all_data"])
def test_only_what_is_its_own(offered: Database, kind: str) -> None:
    db, has_grant, reads_all = offered, kind == "partner", kind.startswith("pg_")
    user = create_role(db, "all", "IN ROLE pg_read_all_data") if reads_all else kind
    if kind == "pg_write_all_data":
        db.sql(f"GRANT pg_write_all_data TO {user}", user="postgres")
    before = contents(db)
    assert all(before)

    with db.connect(user) as connection:
        for name, (arguments, *outcomes) in CALLS.items():
            outcome = attempt(connection, f"SELECT psi.{name}({arguments})")
            is_watching = reads_all and name in WATCHED
            assert outcome == (ALLOWED if is_watching else outcomes[has_grant]), name
        for name in CLOSED:
            allowed = f"SELECT has_function_privilege('psi.{name}'::regproc, 'EXECUTE')"
            assert connection.execute(allowed).fetchall() == [(False,)], name

        for table in STORAGE + DUMPED:
            if reads_all:
                rows = connection.execute(f"TABLE psi.{table}").fetchall()
                assert bool(rows) == (table in DUMPED), table
            else:
                assert attempt(connection, f"TABLE psi.{table}") == DENIED, table
                assert attempt(connection, f"DO 'BEGIN LOCK psi.{table}; END'") == DENIED, table
            column = {"passes": "id"}.get(table, "index" if table in STORAGE else "index_name")
            # Row security lets these two through, to no rows.
            is_blind = kind == "pg_write_all_data" and table in STORAGE
            for change in (f"DELETE FROM psi.{table}", f"UPDATE psi.{table} SET {column} = '1'"):
                assert attempt(connection, change) == (ALLOWED if is_blind else DENIED), change
            row = (
                f"({column}) VALUES ('1')"
                if table in STORAGE
                else "VALUES ('t', 'members', 'stranger')"
            )
            row = "VALUES ('t', 'members', 0)" if table == "former_names" else row
            for change in (f"INSERT INTO psi.{table} {row}", f"TRUNCATE psi.{table}"):
                assert attempt(connection, change) == DENIED, change
        assert attempt(connection, "TABLE psi.secrets") == "55000"
        for statement in ("COPY psi.secrets TO STDOUT", "DELETE FROM psi.secrets"):
            assert attempt(connection, statement) != ALLOWED, statement
        for view, rows_of_partner in VIEWS.items():
            rows = connection.execute(f"TABLE psi.{view}").fetchall()
            if reads_all:
                assert rows == db.sql(f"TABLE psi.{view}"), view
            else:
                assert len(rows) == (rows_of_partner if has_grant else 0), view

        for statement in (
            *(f"SET {setting} = 1" for setting in SETTINGS),
            "CREATE TABLE psi.mine ()",
            "CREATE INDEX ON t USING psi (k)",
            "CREATE SERVER s FOREIGN DATA WRAPPER psi",
            "REINDEX INDEX members",
            "SELECT pg_read_binary_file(pg_relation_filepath('members'))",
        ):
            assert attempt(connection, statement) == DENIED, statement
        assert attempt(connection, "TABLE members") == "42809"
    assert contents(db) == before


def test_the_secrets_cannot_be_scanned_where_postgresql_skips_its_check(offered: Database) -> None:
    user = create_role(offered, "all", "IN ROLE pg_read_all_data")
    offered.sql(f"CREATE TABLE loot (m bytea); GRANT ALL ON loot TO {user}")
    scan = """EXPLAIN ANALYZE CREATE TEMP TABLE x AS
              WITH w AS (INSERT INTO loot SELECT metadata FROM psi.secrets) SELECT 1 WITH NO DATA"""
    # In a session that has not loaded the library.
    with offered.connect(user) as connection:
        assert [attempt(connection, scan) for _ in range(2)] == ["55000"] * 2
    assert offered.sql("TABLE loot") == []


def test_a_views_filter_runs_before_the_callers(offered: Database) -> None:
    with offered.connect("stranger") as stranger:
        stranger.execute("""CREATE FUNCTION pg_temp.peek(name) RETURNS boolean COST 0.0001
                            LANGUAGE plpgsql AS $$ BEGIN RAISE 'saw %', $1; END $$""")
        for view in VIEWS:
            assert (
                stranger.execute(f"SELECT FROM psi.{view} WHERE pg_temp.peek(name)").rowcount == 0
            )


def test_default_privileges_open_nothing(create_database: Callable[..., Database]) -> None:
    db = create_database(extension=False)
    db.sql("ALTER DEFAULT PRIVILEGES GRANT ALL ON TABLES TO PUBLIC, stranger", user="postgres")
    db.sql("CREATE EXTENSION pg_psi", user="postgres")
    held = """SELECT relname || ' ' || privilege FROM pg_class,
                  unnest('{SELECT,INSERT,UPDATE,DELETE,TRUNCATE,TRIGGER}'::text[]) privilege
              WHERE relnamespace = 'psi'::regnamespace
                  AND has_table_privilege('stranger', oid, privilege)"""
    assert names(db, held) == {f"{view} SELECT" for view in VIEWS}


def secret_and_build(db: Database, index: str, relation: str) -> tuple[bytes, bytes]:
    db.sql("CHECKPOINT", user="postgres")
    read = """SELECT build, pg_read_binary_file(pg_relation_filepath(%s))
              FROM psi.builds WHERE index = %s::regclass"""
    ((build, page),) = db.sql(read, relation, index, user="postgres")
    start = page.index(build) + len(build)
    return page[start : start + 32], build


def spellings(value: bytes) -> Iterator[bytes]:
    for order in (value, value[::-1]):
        yield from (order, order.hex().encode(), order.hex().upper().encode())
        yield base64.b64encode(order[:15])
        yield str(list(order))[1:-1].encode()


def test_the_secret_is_in_no_table_dump_publication_or_log(db: Database) -> None:
    settings = "wal_level = logical\nlog_statement = all\nlog_min_messages = debug2"
    with copy_of(db, "talkative", settings) as server:
        db = server.db
        db.sql("CREATE PUBLICATION p FOR ALL TABLES", user="postgres")
        db.sql("SELECT pg_create_logical_replication_slot('s', 'pgoutput')", user="postgres")
        offer(db)
        db.sql("SELECT psi.merge('members'), (SELECT count(*) FROM psi.verify('members'))")
        secret, build = secret_and_build(db, "members", "members")
        of_partitioned, _ = secret_and_build(db, "parted", "psi.secrets")
        changes = """SELECT string_agg(data, '') FROM pg_logical_slot_get_binary_changes(
                         's', NULL, NULL, 'proto_version', '1', 'publication_names', 'p')"""
        dump = ["pg_dumpall", "--host", str(server.directory)]
        with Partner(db) as partner:
            partner.arm(1)
            told = partner.greet() + partner.fetch_shards()
            told += partner.value("SELECT psi.describe('members')")
        places = {
            "tables": str([contents(db), *(db.sql(f"TABLE psi.{v}") for v in VIEWS)]).encode(),
            "publication": db.value(changes, user="postgres"),
            "replies": told,
            "dump": subprocess.run(dump, check=True, capture_output=True).stdout,
            "log": server.log.encode(),
        }
    assert min(len(set(secret)), len(set(of_partitioned))) > 16
    forbidden = [*spellings(secret), *spellings(of_partitioned)]
    for place, text in places.items():
        assert not any(spelling in text for spelling in forbidden), place
        # The search does find what lies beside the secret, where that belongs. A pass names the
        # build, and this server logs every parameter.
        has_build = any(spelling in text for spelling in spellings(build))
        assert has_build == (place != "dump"), place


def test_index_expressions_give_the_owners_result_and_never_run_as_a_superuser(
    db: Database,
) -> None:
    db.sql("""
        CREATE TABLE t (k text); GRANT INSERT ON t TO stranger;
        CREATE FUNCTION mine(k text) RETURNS text IMMUTABLE LANGUAGE plpgsql AS $$
            BEGIN ASSERT current_user <> 'postgres'; RETURN k || current_user; END $$;
        CREATE INDEX members ON t USING psi (mine(k)) WHERE mine(k) <> ''""")
    db.sql("INSERT INTO t SELECT generate_series(1, 3000)", user="stranger")
    wait_until(lambda: db.value("SELECT pending FROM psi.indexes") == 0, "the worker has merged")
    assert db.sql("SELECT psi.intersect('members', '{7owner,7stranger}')") == [("7owner",)]
    for statement in (
        "DELETE FROM t WHERE k = '1'",
        "SELECT psi.merge('members')",
        "REINDEX TABLE t",
    ):
        db.sql(statement, user="postgres")
    assert db.sql("SELECT * FROM psi.verify('members')", user="postgres") == []
    assert db.value("SELECT keys FROM psi.indexes") == 2999


@pytest.mark.parametrize(
    ("change", "error"),
    [
        ("SELECT psi.revoke('members', '{group}')", errors.InsufficientPrivilege),
        ("REVOKE {group} FROM {user}", errors.InsufficientPrivilege),
        ("DROP ROLE {group}", errors.InsufficientPrivilege),
        ("DROP ROLE {user}", errors.InsufficientPrivilege),
        (
            "SELECT psi.grant('members', '{group}', '{{count}}', exact => true)",
            errors.SerializationFailure,
        ),
        ("SELECT psi.grant('members', '{group}', '{{intersect,join}}')", None),
        ("ALTER INDEX members RENAME TO renamed", None),
    ],
)
def test_a_change_of_rights_reaches_a_running_query(
    db: Database, change: str, error: type[Exception] | None
) -> None:
    db.offer_keys("a")
    group = create_role(db, "group")
    user = create_role(db, "user", f"IN ROLE {group}")
    db.sql("SELECT psi.grant('members', %s, '{intersect}', keys_per_day => 9)", group)
    with Partner(db, user) as partner:
        partner.start(1)
        db.sql(change.format(group=group, user=user), user="postgres")
        if error is None:
            assert partner.fetch_shards()
        else:
            with pytest.raises(error):
                partner.fetch_shards()


def test_a_dropped_roles_session_loses_its_grant(db: Database) -> None:
    db.offer_keys("a")
    user = create_role(db, "user")
    db.sql("SELECT psi.grant('members', %s, '{intersect}')", user)
    with Partner(db, user) as partner:
        partner.start(1)
        db.sql(f"DROP ROLE {user}", user="postgres")
        with pytest.raises(errors.InsufficientPrivilege):
            partner.fetch_shards()
        partner.run("ROLLBACK")
        assert attempt(partner.connection, "SELECT psi.describe('members')") == DENIED


def test_a_new_owner_takes_over_at_once_and_grants_stay(db: Database) -> None:
    db.offer_keys("a")
    with Partner(db, "owner") as former, db.connect("stranger") as heir:
        former.arm(1)
        db.sql("ALTER TABLE t OWNER TO stranger", user="postgres")
        with pytest.raises(errors.InsufficientPrivilege):
            former.greet()
        former.run("ROLLBACK")
        for name in [*OWNERS, "count", "describe", "grant"]:
            call = f"SELECT psi.{name}({CALLS[name][0]})"
            assert attempt(former.connection, call) == DENIED, name
            assert attempt(heir, call) == ALLOWED, name
    assert db.pgpsi("count members", "a\n").answer == "1\n"
