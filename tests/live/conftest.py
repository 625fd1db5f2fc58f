import itertools
import os
import signal
from collections.abc import Callable, Iterator
from pathlib import Path

import psycopg
import pytest

pytest.register_assert_rewrite("harness", "partitioned")

from harness import Database  # noqa: E402

NUMBERS = itertools.count()


def administer(statement: str) -> None:
    with psycopg.connect(autocommit=True) as connection:
        connection.execute(statement)


@pytest.fixture(scope="session", autouse=True)
def _roles() -> None:
    if "PSI_CTL" not in os.environ:
        pytest.exit("these tests need a throw-away cluster: run make test-live", returncode=2)
    for role in ("owner", "partner", "stranger"):
        administer(f"CREATE ROLE {role} LOGIN")


@pytest.fixture(scope="session", autouse=True)
def _interrupts() -> None:
    """Tests that run as a background job would ignore them, and so would the command."""
    signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture
def _icu() -> None:
    with psycopg.connect() as connection:
        if not connection.execute(
            "SELECT 1 FROM pg_collation WHERE collname = 'en-x-icu'"
        ).fetchall():
            pytest.skip("this PostgreSQL has no ICU")


@pytest.fixture
def create_database(tmp_path: Path) -> Iterator[Callable[..., Database]]:
    created: list[Database] = []

    def create(options: str = "", *, extension: bool = True) -> Database:
        database = Database(f"test_{next(NUMBERS)}", tmp_path)
        administer(f"CREATE DATABASE {database.name} OWNER owner TEMPLATE template0 {options}")
        created.append(database)
        if extension:
            database.sql("CREATE EXTENSION pg_psi", user="postgres")
        return database

    yield create
    for database in created:
        administer(f"DROP DATABASE {database.name} WITH (FORCE)")


@pytest.fixture
def db(create_database: Callable[..., Database]) -> Database:
    return create_database()
