"""The command as someone at a terminal meets it."""

import contextlib
import fcntl
import os
import re
import select
import signal
import subprocess
import termios
from collections.abc import Iterator
from pathlib import Path

import pytest

from harness import Database, lines, wait_until

SESSIONS = (
    "SELECT 1 FROM pg_stat_activity WHERE usename = 'partner' AND datname = current_database()"
)


def take_terminal() -> None:
    fcntl.ioctl(0, termios.TIOCSCTTY, 0)


class Terminal:
    """The command with a terminal of its own."""

    def __init__(self, db: Database, arguments: str, **environment: str) -> None:
        self.screen = ""
        self.keyboard, self.line = os.openpty()
        termios.tcsetwinsize(self.line, (24, 80))
        self.process = subprocess.Popen(
            [os.environ["PSI_COMMAND"], *arguments.split()],
            stdin=self.line,
            stdout=self.line,
            stderr=self.line,
            env=db.environment(TERM="xterm", **environment),
            cwd=db.scratch,
            start_new_session=True,
            preexec_fn=take_terminal,
        )

    def look(self) -> str:
        while select.select([self.keyboard], [], [], 0)[0]:
            self.screen += os.read(self.keyboard, 1 << 16).decode(errors="replace")
        return self.screen.replace("\r\n", "\n")

    def wait_for(self, pattern: str) -> None:
        wait_until(lambda: re.search(pattern, self.look()), f"the screen shows {pattern}")

    def echoes(self) -> bool:
        return bool(termios.tcgetattr(self.line)[3] & termios.ECHO)

    def type(self, text: str) -> None:
        os.write(self.keyboard, text.encode())

    def type_unseen(self, prompt: str, text: str) -> None:
        self.wait_for(prompt)
        wait_until(lambda: not self.echoes(), "echo is off")
        self.type(text)

    def end(self, status: int = 0) -> str:
        wait_until(lambda: (self.look(), self.process.poll())[1] is not None, "the command ends")
        screen = self.look()
        assert (self.process.returncode, self.echoes()) == (status, True), screen
        os.close(self.keyboard)
        os.close(self.line)
        return screen


@pytest.fixture
def shop(db: Database) -> Database:
    db.offer_keys(["a"])
    (db.scratch / "keys").write_text("a\n")
    return db


@contextlib.contextmanager
def password_required(db: Database) -> Iterator[None]:
    def load(text: str) -> None:
        loaded = db.value("SELECT pg_conf_load_time()", user="postgres")
        rules.write_text(text)
        db.sql("SELECT pg_reload_conf()", user="postgres")
        newer = "SELECT pg_conf_load_time() > %s"
        wait_until(lambda: db.value(newer, loaded, user="postgres"), "the rules are loaded")

    rules = Path(db.value("SHOW hba_file", user="postgres"))
    before = rules.read_text()
    db.sql("ALTER ROLE partner PASSWORD 'open sesame'", user="postgres")
    load(f"local {db.name} partner scram-sha-256\n{before}")
    try:
        yield
    finally:
        load(before)
        db.sql("ALTER ROLE partner PASSWORD NULL", user="postgres")


def test_password_is_asked_for_as_by_psql(shop: Database) -> None:
    def answering(options: str, prompt: str, typed: str, status: int) -> str:
        terminal = Terminal(shop, f"count members keys {options}")
        terminal.type_unseen(prompt, typed)
        return terminal.end(status)

    with password_required(shop):
        prompt = "Password for user partner: "
        assert answering("", prompt, "open sesame\n", 0) == f"{prompt}\n1\n"
        assert answering("-W", "Password: ", "open sesame\n", 0) == "Password: \n1\n"
        assert "authentication failed" in answering("", prompt, "wrong\n", 1)
        answering("", prompt, "open\x03", -signal.SIGINT)
        assert "no password supplied" in Terminal(shop, "count members keys -w").end(1)
        assert Terminal(shop, "count members keys", PGPASSWORD="open sesame").end() == "1\n"


def test_keys_may_be_typed(shop: Database) -> None:
    terminal = Terminal(shop, "count members")
    terminal.wait_for("Ctrl-D")
    terminal.type("a\nb\n\x04")
    assert terminal.end().endswith("b\n1\n")


def test_the_owners_words_stay_text(db: Database) -> None:
    value, name = "\x1b]0;title\x07\x9b2J\r\n\u202e", "v\x1b[2J"
    db.offer(f'k text, "{name}" text', [("a", value)], f'(k) INCLUDE ("{name}")', "join")
    (db.scratch / "keys").write_text("k\na\n")
    assert db.pgpsi("join members keys").rows == [["k", name], ["a", value]]
    for arguments in [
        "join members keys",
        "join members keys --format table",
        "join members keys --format json",
        "join members keys --output /dev/tty",
        "describe members",
    ]:
        # Only a progress bar's own codes are expected, on a slow machine.
        screen = Terminal(db, arguments).end().rpartition("\x1b[2K")[2]
        assert all(line.isprintable() for line in screen.split("\n")), arguments
        assert re.search(r"v\\(x1B|u001b)\[2J", screen), arguments


def test_the_bar_follows_the_parts_of_a_query(shop: Database) -> None:
    (shop.scratch / "keys").write_text(lines(range(1_000_000)))
    terminal = Terminal(shop, "count members keys --jobs 2 --threads 1 --output answer")
    terminal.wait_for(r"asking \[.*\] +[1-9]\d*%")
    terminal.type("\x03")
    terminal.end(-signal.SIGINT)


def test_long_work_shows_a_bar_and_ctrl_c_ends_it(shop: Database) -> None:
    (shop.scratch / "keys").write_text(lines(range(200_000)))
    terminal = Terminal(shop, "count members keys --protocol pepsi --output answer")
    terminal.wait_for(r"asking \[.*\] +\d+%")
    terminal.type("\x03")
    assert terminal.end(-signal.SIGINT).endswith("\x1b[2Kpgpsi: the query is cancelled\n")
    wait_until(lambda: not shop.sql(SESSIONS, user="postgres"), "the backend is gone")
    assert {file.name for file in shop.scratch.iterdir()} <= {"keys", "cache"}


@pytest.mark.parametrize("interrupt", [signal.SIGINT, signal.SIGTERM])
def test_interrupt_cancels_on_the_server(shop: Database, interrupt: signal.Signals) -> None:
    # A backend that waits for a lock would not notice that its client has gone.
    with shop.connect() as owner, owner.transaction():
        owner.execute("LOCK t")
        terminal = Terminal(shop, "count members keys")
        waiting = f"{SESSIONS} AND wait_event_type = 'Lock'"
        wait_until(lambda: shop.sql(waiting, user="postgres"), "the backend waits")
        terminal.process.send_signal(interrupt)
        terminal.end(-interrupt)
        wait_until(lambda: not shop.sql(SESSIONS, user="postgres"), "the backend is gone")


def test_long_work_is_silent_in_a_pipe(shop: Database) -> None:
    outcome = shop.pgpsi("count members --protocol filter", lines(range(100_000)), TERM="xterm")
    assert (outcome.answer, outcome.stderr) == ("0\n", "")


def test_bash_completes_commands_options_and_values(db: Database) -> None:
    script = db.pgpsi("completions bash").answer
    for line, expected in [
        ("pgpsi inter", "intersect"),
        ("pgpsi intersect --inv", "--invert"),
        ("pgpsi join --format ta", "table"),
        ("pgpsi count --protocol sh", "shares"),
    ]:
        *before, word = line.split()
        press_tab = f"""COMP_WORDS=({line}); COMP_CWORD={len(before)}
            _pgpsi pgpsi {word} {before[-1]}; echo "${{COMPREPLY[@]}}" """
        assert (
            subprocess.check_output(["bash"], input=script + press_tab, text=True)
            == f"{expected}\n"
        )
    for shell in ("zsh", "fish"):
        assert "date-order" in db.pgpsi(f"completions {shell}").answer
