"""What `make package` builds, installed outside the checkout, on this processor and an old one."""

import json
import os
import platform
import re
import subprocess
import tomllib
import zipfile
from collections.abc import Callable
from pathlib import Path

import psycopg
import pytest

import jobs
from harness import Database
from jobs import PROJECT, attempt, run

# Of 2008: it has neither AVX2 nor carry-less multiplication.
OLD_PROCESSOR = ("qemu-x86_64", "-cpu", "Nehalem")


def package(pattern: str) -> Path:
    (path,) = Path(os.environ["PSI_DIST"]).glob(pattern)
    return path


def require_tuned(db: Database) -> None:
    if platform.machine() != "x86_64" or "portable" in db.pgpsi("--version").answer.split(";")[0]:
        pytest.skip("only a build that is tuned for x86-64 can meet too old a processor")


@pytest.fixture
def root(create_database: Callable[..., Database]) -> Path:
    """The root of the cluster's copy of PostgreSQL, where the .deb replaces the extension."""
    db = create_database(extension=False)
    root = Path(db.value("SHOW data_directory", user="postgres")).parent
    for file in list(root.glob("usr/**/pg_psi[.-]*")):
        file.unlink()
    with pytest.raises(psycopg.NotSupportedError, match="not available"):
        db.sql("CREATE EXTENSION pg_psi", user="postgres")
    deb = package(f"postgresql-{db.value('SHOW server_version_num')[:2]}-pg-psi_*.deb")
    # What it depends on is outside this root, so apt is asked about that.
    run(db, "apt-get", "install", "--simulate", "--no-install-recommends", deb)
    (root / "var/lib/dpkg").mkdir(parents=True, exist_ok=True)
    forced = "--force-depends,not-root,bad-path"
    run(db, "dpkg", f"--root={root}", "--log=/dev/null", forced, "--install", deb)
    return root


def test_deb_has_a_working_extension_and_command(root: Path, db: Database) -> None:
    jobs.offer(db)
    jobs.check_command(db, root / "usr/bin/pgpsi")
    assert (root / "usr/share/bash-completion/completions/pgpsi").stat().st_size > 0


def test_deb_refuses_an_old_processor_with_a_message(root: Path, db: Database) -> None:
    require_tuned(db)
    command = attempt(db, *OLD_PROCESSOR, root / "usr/bin/pgpsi", "--version")
    assert (command.returncode, command.stdout) == (1, "")
    assert "needs a processor with avx2" in command.stderr

    def as_server(*command: str, stdin: str = "") -> str:
        options = {"user": root.stat().st_uid, "cwd": root, "input": stdin.encode()}
        done = subprocess.run(command, capture_output=True, check=True, **options)  # type: ignore[call-overload]
        return str((done.stdout + done.stderr).decode())

    as_server("initdb", "--no-sync", "--locale=C", "emulated")
    server = (*OLD_PROCESSOR, f"{os.environ['PSI_BINDIR']}/postgres", "--single", "-D", "emulated")
    log = as_server(*server, "postgres", stdin="CREATE EXTENSION pg_psi\nSELECT 6 * 7 AS alive\n")
    assert "cannot run on this processor" in log
    assert 'alive = "42"' in log


def test_portable_build_answers_on_an_old_processor(db: Database) -> None:
    require_tuned(db)
    jobs.offer(db)
    jobs.check_command(db, *OLD_PROCESSOR, os.environ["PSI_PORTABLE_COMMAND"])
    # This one has only the narrowest carry-less multiplication.
    jobs.check_command(db, "qemu-x86_64", "-cpu", "Westmere", os.environ["PSI_PORTABLE_COMMAND"])


def test_wheel_works_and_refuses_an_old_processor_with_a_message(db: Database) -> None:
    jobs.offer(db)
    python = jobs.python_with(db, str(package("pgpsi-*.whl")))
    jobs.check_python(db, python)
    require_tuned(db)
    refusal = attempt(db, *OLD_PROCESSOR, python, "-c", "import pgpsi")
    assert refusal.returncode == 1
    assert "ImportError: this build of pgpsi needs a processor with avx2" in refusal.stderr


def test_packages_carry_the_licences_of_what_they_link(root: Path) -> None:
    with zipfile.ZipFile(package("pgpsi-*.whl")) as wheel:
        (notice,) = (wheel.read(name).decode() for name in wheel.namelist() if "NOTICE" in name)
    (copyright_file,) = root.glob("usr/share/doc/*-pg-psi/copyright")
    for text in (notice, copyright_file.read_text()):
        for holder in ("Microsoft Corporation", "Frank Denis", "ZAMA", "Thomas Pornin"):
            assert holder in text


def test_every_manifest_has_the_same_version() -> None:
    version = tomllib.loads((PROJECT / "Cargo.toml").read_text())["workspace"]["package"]["version"]
    meta = json.loads((PROJECT / "META.json").read_text())
    provided = meta["provides"]["pg_psi"]
    assert meta["version"] == provided["version"] == version
    assert (PROJECT / provided["file"]).is_file()
    assert f"default_version = '{version}'" in (PROJECT / "extension/pg_psi.control").read_text()
    assert re.match(rf"pgpsi-{version}-cp310-abi3-", package("pgpsi-*.whl").name)
