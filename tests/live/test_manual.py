"""Runs the examples of the README and the manual; manual.py says how a page steers them.

Each page starts afresh, in a cluster apart from the other tests': the owner's database `crm` is
manual.sql, and the partner's has the server `acme` with its foreign tables. Both have `leads`.
The tutorial instead gets two empty clusters, as its reader does.
"""

import contextlib
import io
import os
import re
import shlex
import shutil
import subprocess
import traceback
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from urllib.parse import quote

import psycopg
import pytest

from manual import Example, examples, is_shown_as, transcript

PROJECT = Path(__file__).parents[2]
PAGES = [
    *(PROJECT / name for name in ("README.md", "CONTRIBUTING.md")),
    *PROJECT.glob("docs/*.md"),
    *PROJECT.glob("examples/*.md"),
]
TUTORIAL = PROJECT / "docs/tutorial.md"

LEADS_FILE = """\
name,email,born,clicks
Ann,Ann@Example.org,1990-05-17,3
Bo,bo@example.org,1985-11-02,2
Cy,cy@example.org,1979-01-30,7
"""
LEADS = f"""
CREATE TABLE leads (name text, email text, born date, clicks int);
COPY leads FROM STDIN (FORMAT csv, HEADER);
{LEADS_FILE}\\.
"""
PARTNER = """
CREATE EXTENSION pg_psi;
CREATE SERVER acme FOREIGN DATA WRAPPER psi OPTIONS (host 'localhost', dbname 'crm');
CREATE USER MAPPING FOR CURRENT_USER SERVER acme OPTIONS (user 'partner');
CREATE SCHEMA acme;
IMPORT FOREIGN SCHEMA public FROM SERVER acme INTO acme;
"""

# What makes way when a page creates one of the fixture's objects itself.
REPLACEABLE = {
    "TABLE customers": "DROP TABLE IF EXISTS customers CASCADE",
    "TABLE leads": "DROP TABLE IF EXISTS leads CASCADE",
    "INDEX members": "DROP INDEX IF EXISTS members",
    "ROLE partner": "DROP OWNED BY partner; DROP ROLE partner",
    "ROLE agency": "DROP OWNED BY agency; DROP ROLE agency",
    "SERVER acme": "DROP SERVER IF EXISTS acme CASCADE",
    "SCHEMA acme": "DROP SCHEMA IF EXISTS acme CASCADE",
}
HOSTS = r"(?:db\.example\.com|localhost)\b"
OTHER_HOST = re.compile(
    rf"(?:\b(?:PG)?host(?:addr)?(?:\s*=\s*['\"]?| ')|postgres(?:ql)?://(?:[^@/\s]*@)?+)(?!{HOSTS})\w",
    re.IGNORECASE,
)
INSTALLERS = ["sudo", "apt", "apt-get", "dpkg", "pip", "cargo", "curl", "git"]


@contextlib.contextmanager
def new_cluster() -> Iterator[str]:
    """The directory of its socket."""
    command = [str(PROJECT / "scripts/cluster.sh"), "sh", "-c", "echo $PGHOST; cat"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as cluster:
        assert cluster.stdout is not None
        directory = cluster.stdout.readline().decode().strip()
        assert directory, "the manual's cluster did not start"
        yield directory


@pytest.fixture(scope="module")
def host() -> Iterator[str]:
    with new_cluster() as directory:
        yield directory


class Reader:
    """Someone who types a page's examples, one after another."""

    def __init__(self, host: str, scratch: Path) -> None:
        self.host, self.folder, self.exports = host, scratch / "work", scratch / "exports"
        self.replaced: set[tuple[str, str]] = set()
        self.variables: dict[str, Any] = {"__name__": "__main__"}
        self.folder.mkdir()
        self.exports.touch()
        self.environment = os.environ | {
            "HOME": str(scratch),
            "XDG_CACHE_HOME": str(scratch / "cache"),
            "PATH": f"{programs(scratch / 'bin')}:{os.environ['PATH']}",
            "PGHOST": host,
            "PGDATABASE": "crm",
        }
        self.prepare()

    def prepare(self) -> None:
        (self.folder / "leads.csv").write_text(LEADS_FILE)
        reset(self.host)
        owner = (PROJECT / "tests/live/manual.sql").read_text()
        for side, fixture in [("owner", owner), ("partner", PARTNER)]:
            succeeded, output = self.psql(self.aimed(fixture) + LEADS, side)
            assert succeeded, output

    def follow(self, example: Example) -> None:
        code, user = self.aimed(example.code), "postgres" if example.side == "owner" else "partner"
        if example.language == "sql":
            succeeded, output = self.sql(code, example.side or "owner")
        elif example.language == "python":
            succeeded, output = self.python(code, user)
        elif example.language == "sh":
            succeeded, output = self.shell(code, user)
        else:
            succeeded, output = self.console(code, user)
        assert succeeded != example.fails, f"line {example.line}:\n{example.code}\n{output}"
        for text in example.prints:
            assert " ".join(text.split()) in " ".join(output.split()), (
                f"line {example.line}:\n{output}"
            )

    def aimed(self, code: str) -> str:
        """Every connection goes to the test's own socket."""
        assert not OTHER_HOST.search(code), f"name the host db.example.com or localhost:\n{code}"
        code = re.sub(rf"(://(?:[^@/\s]*@)?){HOSTS}", rf"\g<1>{quote(self.host, safe='')}", code)
        return re.sub(rf"(?<!@){HOSTS}", self.host, code)

    def sql(self, code: str, side: str) -> tuple[bool, str]:
        for name, drop in REPLACEABLE.items():
            pattern = name.replace(" ", " (?:CONCURRENTLY )?")
            as_partner = name.replace("ROLE ", r"create_partner\('")
            if (
                re.search(rf"(CREATE {pattern}|psi\.{as_partner})\b", code)
                and (side, name) not in self.replaced
            ):
                self.replaced.add((side, name))
                if not re.search(rf"DROP {pattern}\b.*CREATE {pattern}\b", code, re.DOTALL):
                    succeeded, output = self.psql(drop, side)
                    assert succeeded, output
        return self.psql(
            code.replace("CREATE EXTENSION p", "CREATE EXTENSION IF NOT EXISTS p"), side
        )

    def psql(self, code: str, side: str) -> tuple[bool, str]:
        database = "crm" if side == "owner" else "partner"
        return self.run(["psql", "-Xq", "-v", "ON_ERROR_STOP=1", database], code, "postgres")

    def shell(self, code: str, user: str) -> tuple[bool, str]:
        """What one example exports, the next ones have."""
        exports = shlex.quote(str(self.exports))
        keep = f'export -p | grep -vxFf <(echo "$before") >>{exports} || true'
        script = f"before=$(export -p); . {exports}; trap {shlex.quote(keep)} EXIT\n{code}"
        return self.run(["bash", "-e", "-o", "pipefail", "-c", script], "", user)

    def console(self, code: str, user: str) -> tuple[bool, str]:
        outcomes = []
        for command, shown in transcript(code):
            succeeded, output = self.shell(command, user)
            assert is_shown_as(output, shown), f"$ {command}\n{output}"
            outcomes.append((succeeded, output))
        return all(ok for ok, _ in outcomes), "".join(output for _, output in outcomes)

    def python(self, code: str, user: str) -> tuple[bool, str]:
        with (
            pytest.MonkeyPatch.context() as patch,
            contextlib.redirect_stdout(io.StringIO()) as out,
        ):
            patch.chdir(self.folder)
            for name, value in (self.environment | {"PGUSER": user}).items():
                patch.setenv(name, value)
            try:
                exec(code, self.variables)
            except Exception:
                return False, out.getvalue() + traceback.format_exc()
        return True, out.getvalue()

    def run(self, command: list[str], stdin: str, user: str) -> tuple[bool, str]:
        done = subprocess.run(
            command,
            input=stdin,
            env=self.environment | {"PGUSER": user},
            cwd=self.folder,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            timeout=300,
            check=False,
        )
        return done.returncode == 0, done.stdout


class TutorialReader(Reader):
    """Has a terminal on each of two empty clusters, and is a superuser in both."""

    def __init__(self, owner: str, partner: str, scratch: Path) -> None:
        self.clusters = {"owner": owner, "partner": partner}
        super().__init__(partner, scratch)

    def prepare(self) -> None:
        self.environment["PGDATABASE"] = "postgres"

    def aimed(self, code: str) -> str:
        return code.replace("/tmp/pg_psi.XXXXXX", self.clusters["owner"])

    def sql(self, code: str, side: str) -> tuple[bool, str]:
        psql = ["psql", "-Xq", "-v", "ON_ERROR_STOP=1", "--host", self.clusters[side]]
        return self.run(psql, code, "postgres")


def programs(directory: Path) -> Path:
    """The built command, a `make` that only checks its targets, and no installers."""
    directory.mkdir()
    (directory / "pgpsi").symlink_to(os.environ["PSI_COMMAND"])
    make = shlex.join([shutil.which("make") or "false", "--dry-run", "-C", str(PROJECT)])
    refusal = 'echo "an example that runs ${0##*/} must be marked as skipped"; exit 1'
    scripts = {"make": f'exec {make} "$@" >/dev/null'} | dict.fromkeys(INSTALLERS, refusal)
    for name, script in scripts.items():
        (directory / name).write_text(f"#!/bin/sh\n{script}\n")
        (directory / name).chmod(0o755)
    return directory


def reset(host: str) -> None:
    databases = "SELECT datname FROM pg_database WHERE datname !~ '^(postgres|template[01])$'"
    roles = "SELECT rolname FROM pg_roles WHERE rolname !~ '^(postgres$|pg_)'"
    with psycopg.connect(host=host, autocommit=True) as connection:
        for (name,) in connection.execute(databases).fetchall():
            connection.execute(f'DROP DATABASE "{name}" WITH (FORCE)')
        for (name,) in connection.execute(roles).fetchall():
            connection.execute(f'DROP ROLE "{name}"')
        for name in ("crm", "partner"):
            connection.execute(f"CREATE DATABASE {name}")


@pytest.mark.parametrize("page", sorted(set(PAGES) - {TUTORIAL}), ids=lambda page: page.name)
def test_examples_run(page: Path, host: str, tmp_path: Path) -> None:
    found = examples(page.read_text())
    assert found or page != PROJECT / "README.md"
    if found:
        reader = Reader(host, tmp_path)
        for example in found:
            reader.follow(example)


def test_the_tutorial_runs_on_two_empty_clusters(tmp_path: Path) -> None:
    found = examples(TUTORIAL.read_text())
    assert {example.side for example in found} >= {"", "partner"}
    with new_cluster() as owner, new_cluster() as partner:
        reader = TutorialReader(owner, partner, tmp_path)
        for example in found:
            reader.follow(example)


def prose(page: Path) -> str:
    return re.sub(r"^ *```.*?```$", "", page.read_text(), flags=re.DOTALL | re.MULTILINE)


def anchors(page: Path) -> set[str]:
    headings = re.findall(r"^#+ (.*)", prose(page), flags=re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_links_and_paths_lead_somewhere() -> None:
    broken = []
    for page in [*PAGES, PROJECT / "CHANGELOG.md"]:
        for name, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose(page)):
            target = page.parent / name if name else page
            if not target.exists() or (anchor and anchor not in anchors(target)):
                broken.append(f"{page.name}: {name}#{anchor}")
        folders = "bench|cli|client|driver|extension|python|regress|scripts|sql|src|tests"
        for path in re.findall(rf"`((?:{folders})/[\w./-]*)`", prose(page)):
            if not (PROJECT / path).exists():
                broken.append(f"{page.name}: {path}")
    assert broken == []


def test_examples_of_the_help_run(host: str, tmp_path: Path) -> None:
    reader = Reader(host, tmp_path)
    phones = """CREATE INDEX phones ON customers USING psi (phone) INCLUDE (tier);
                SELECT psi.grant('phones', 'partner', '{intersect,join}')"""
    reader.follow(Example(language="sql", code=phones))
    sales = """CREATE TABLE purchases AS
                   SELECT email, spend, 'north' AS region, date '2026-11-05' AS sold_on
                   FROM customers;
               CREATE INDEX sales ON purchases USING psi (email) INCLUDE (spend, region, sold_on);
               SELECT psi.grant('sales', 'partner', '{count,sum}', epsilon => 1,
                   bounds => '{"spend": [0, 200], "*": [0, 5]}', dimensions => '{region,sold_on}');
               SELECT psi.grant('members', 'partner',
                   '{intersect,join,count,sum,weighted_sum,sample}')"""
    reader.follow(Example(language="sql", code=sales))
    exposures = "email,campaign,seen_on\nann@example.org,spring,2026-11-01\n"
    (reader.folder / "exposures.csv").write_text(exposures)
    header, *rows = LEADS_FILE.splitlines()
    with_phones = [f"{header},phone,mobile", *(f"{row},+14155550103," for row in rows)]
    (reader.folder / "leads.csv").write_text("\n".join(with_phones))
    queries = ("intersect", "join", "count", "sum", "report", "sample")
    for command in ("", *queries, "describe", "list", "completions"):
        _, text = reader.shell(f"pgpsi {command} --help", "partner")
        code = text.split("Examples:\n")[1].split("\n\n")[0]
        reader.follow(Example(language="sh", code=code))


def test_a_wrong_example_is_noticed(host: str, tmp_path: Path) -> None:
    reader = Reader(host, tmp_path)
    for page in [
        "```sql\nSELECT psi.count('absent', '{a}');\n```",
        "<!-- test: fails -->\n```sql\nSELECT 1;\n```",
        "<!-- test: prints 41 -->\n```sql\nSELECT 42;\n```",
        "```sql\nSELECT 42;\n```\n```output\n41\n```",
        "```sh\npgpsi count members absent.csv | cat\ntrue\n```",
        "```sh\nmake no-such-target\n```",
        "```console\n$ pgpsi count members leads.csv\n3\n```",
        "```python\nassert 1 == 2\n```",
    ]:
        (example,) = examples(page)
        with pytest.raises(AssertionError):
            reader.follow(example)
