"""One database that is both sides of a report, and the two ways in which a partner asks for it."""

import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

from harness import Database, Outcome, Rows
from noisy import Session


@dataclass(frozen=True)
class Reporter:
    """A confined partner whose rows are the table `seen`, and the file `seen.csv`."""

    db: Database
    role: str
    local: Session
    host: str

    def grant(self, arguments: str) -> None:
        """And imports the index as `far.members`."""
        self.db.sql(f"SELECT psi.grant('members', '{self.role}', {arguments})")
        self.local.rows("""DROP FOREIGN TABLE IF EXISTS far.members;
                           IMPORT FOREIGN SCHEMA public FROM SERVER acme INTO far""")

    def hold(self, exposures: Iterable[Sequence[object]]) -> None:
        cursor = self.local.connection.cursor()
        cursor.execute("TRUNCATE seen")
        with cursor.copy("COPY seen FROM STDIN") as copy:
            for row in exposures:
                copy.write_row(row)
        cursor.execute("ANALYZE seen")
        with cursor.copy("COPY seen TO STDOUT (FORMAT csv, HEADER)") as copy:
            (self.db.scratch / "seen.csv").write_bytes(b"".join(copy))

    def command(self, options: Sequence[str]) -> Outcome:
        arguments = ["report", "members", "seen.csv", *options]
        return self.db.pgpsi(arguments, PGUSER=self.role, PGHOST=self.host)

    def typed(self, printed: Outcome, like: str) -> Rows:
        """What the command printed, read as the columns of that query."""
        connection = self.local.connection
        with connection.transaction(force_rollback=True):
            names = ", ".join(f"c{place}" for place in range(len(printed.rows[0])))
            connection.execute(f"CREATE TEMP TABLE printed ({names}) AS {like} WITH NO DATA")
            with connection.cursor().copy("COPY printed FROM STDIN (FORMAT csv, HEADER)") as copy:
                copy.write(printed.answer)
            return connection.execute("TABLE printed").fetchall()

    def audit(self) -> list[dict[str, object]]:
        """What the owner has recorded since the last call, but for the time."""
        seen = self.db.sql("SELECT to_jsonb(a) - 'asked_at' FROM psi.audit a ORDER BY asked_at")
        self.local.rows("DELETE FROM psi.audit_records")
        return [record for (record,) in seen]


@contextmanager
def reporter(db: Database, host: str | None = None) -> Iterator[Reporter]:
    """The owner's server has a time zone and a style of dates that must not matter."""
    role, host = f"{db.name}_agency", host or os.environ["PGHOST"]
    with db.connect("postgres") as connection:
        connection.prepare_threshold = None
        connection.execute(f"""
            SELECT psi.create_partner('{role}');
            ALTER ROLE {role} SET TimeZone = 'Asia/Tokyo';
            ALTER ROLE {role} SET DateStyle = 'German';
            CREATE SERVER acme FOREIGN DATA WRAPPER psi
                OPTIONS (host '{host}', dbname '{db.name}', keep_connections 'false');
            CREATE USER MAPPING FOR CURRENT_USER SERVER acme OPTIONS (user '{role}');
            CREATE SCHEMA far;
            SET TimeZone = 'UTC';
            SET jit = off""")
        yield Reporter(db, role, Session(connection), host)
