"""The main job, as each kind of installation must do it from outside the checkout."""

import subprocess
import sys
from pathlib import Path

from harness import Database

PROJECT = Path(__file__).resolve().parents[3]
LEADS = "name,k\nAnn,ANN@example.org\nCy,cy@example.org\n"
SCRIPT = """
import pathlib, psycopg, pgpsi
members, keys = pgpsi.Client(psycopg.connect()).index("members"), ["ANN@example.org", "cy@x.org"]
print(members.intersect(keys), members.count(keys), members.sum(keys, "v"), members.join(keys))
package = pathlib.Path(pgpsi.__file__).parent
assert "site-packages" in package.parts
assert (package / "py.typed").exists() and (package / "_native.pyi").exists()
"""


def offer(db: Database) -> None:
    rows = [("ann@example.org", 19), ("bo@example.org", 5)]
    definition = "(k) INCLUDE (v) WITH (normalize = 'email')"
    db.offer("k text, v int", rows, definition, "intersect,join,count,sum")


def run(db: Database, *command: str | Path, stdin: str = "", **environment: str) -> str:
    done = attempt(db, *command, stdin=stdin, **environment)
    assert done.returncode == 0, done.stderr
    return done.stdout


def attempt(
    db: Database, *command: str | Path, stdin: str = "", **environment: str
) -> subprocess.CompletedProcess[str]:
    return subprocess.run(
        command,
        input=stdin,
        cwd=db.scratch,
        env=db.environment(**environment),
        text=True,
        capture_output=True,
        check=False,
    )


def check_command(db: Database, *command: str | Path) -> None:
    assert run(db, *command, "join", "members", stdin=LEADS) == "name,k,v\nAnn,ANN@example.org,19\n"
    assert run(db, *command, "sum", "members", "--columns=v", stdin=LEADS) == "19\n"


def python_with(db: Database, requirement: str, **environment: str) -> Path:
    """A new virtual environment's interpreter, once pip has installed this and what it needs."""
    run(db, sys.executable, "-m", "venv", "venv")
    run(db, db.scratch / "venv/bin/pip", "install", requirement, **environment)
    return db.scratch / "venv/bin/python"


def check_python(db: Database, python: Path) -> None:
    expected = "['ANN@example.org'] 1 19 [{'k': 'ANN@example.org', 'v': 19}]\n"
    assert run(db, python, "-c", SCRIPT) == expected
