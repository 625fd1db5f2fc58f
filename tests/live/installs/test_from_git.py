"""`cargo install` and `pip install` of the last commit, from its URL."""

import os

import pytest

import jobs
from harness import Database
from jobs import PROJECT, run


@pytest.fixture(autouse=True)
def _as_a_user_has_it(monkeypatch: pytest.MonkeyPatch) -> None:
    for name in ("RUSTFLAGS", "CARGO_TARGET_DIR", "PGRX_PG_CONFIG_PATH", "MAKEFLAGS"):
        monkeypatch.delenv(name, raising=False)


def url(db: Database) -> str:
    run(db, "git", "clone", "--bare", PROJECT, "pg_psi.git")
    return (db.scratch / "pg_psi.git").as_uri()


def test_cargo_install_works_and_says_that_it_is_the_slow_build(db: Database) -> None:
    jobs.offer(db)
    run(db, os.environ.get("CARGO", "cargo"), "install", "--git", url(db), "--root=.")
    command = db.scratch / "bin/pgpsi"
    jobs.check_command(db, command)
    if run(db, command, "--version") != db.pgpsi("--version").answer:
        assert "slow build" in run(db, command, "--version")


def test_pip_install_works_and_is_as_fast_as_the_usual_build(db: Database) -> None:
    jobs.offer(db)
    python = jobs.python_with(db, f"git+{url(db)}#subdirectory=python")
    jobs.check_python(db, python)
    kernels = run(db, python, "-c", "import pgpsi; print(pgpsi.build_info(), end='')")
    assert f"({kernels})" in db.pgpsi("--version").answer
