"""Run by `make bench`, inside a throw-away cluster."""

import argparse
import os
import platform
import re
import subprocess
import tempfile
from pathlib import Path

from .context import Bench
from .data import FULL_CLIENT_KEYS, FULL_KEYS_LOG2, Data
from .peers import Apsi
from .product import Database
from .report import Report
from .sections import SECTIONS


def positive(text: str) -> int:
    if int(text) < 1:
        raise ValueError(text)
    return int(text)


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="bench",
        epilog="Pass these as make bench BENCH='...'. Set APSI_DIR to measure beside APSI too.",
    )
    parser.add_argument("sections", nargs="*", help=f"any of {', '.join(SECTIONS)}; default all")
    parser.add_argument("--keys-log2", type=positive, default=FULL_KEYS_LOG2, help="server's size")
    parser.add_argument("--client-keys", type=positive, default=FULL_CLIENT_KEYS)
    parser.add_argument("--runs", type=positive, default=5, help="times are medians of this many")
    parser.add_argument(
        "--write-docs", action="store_true", help="put the comparison's figures in its page"
    )
    arguments = parser.parse_args()
    if arguments.write_docs and "comparison" not in (arguments.sections or SECTIONS):
        parser.error("--write-docs needs the section comparison")
    if (
        arguments.write_docs
        and not Data(2**arguments.keys_log2, arguments.client_keys).is_full_size
    ):
        parser.error("--write-docs needs the full size")
    for name in set(arguments.sections) - set(SECTIONS):
        parser.error(f"unknown section {name}")
    return arguments


def describe_setting(database: Database) -> str:
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    version = subprocess.check_output([os.environ["PSI_COMMAND"], "--version"], text=True)
    return (
        f"{model[1] if model else platform.machine()}, {os.cpu_count()} cores,\n"
        f"PostgreSQL {database.column('SHOW server_version')[0]}, {version.strip()}"
    )


def main() -> None:
    arguments = parse_arguments()
    apsi = Apsi.find(Path(directory)) if (directory := os.environ.get("APSI_DIR")) else None
    data = Data(2**arguments.keys_log2, arguments.client_keys)
    database, report = Database(), Report(judges=data.is_full_size)
    setting = describe_setting(database)
    print(setting)
    print(f"{data.server_keys:,} keys against {data.client_keys:,}; one thread a side unless said")
    with tempfile.TemporaryDirectory() as scratch:
        bench = Bench(
            data,
            arguments.runs,
            Path(scratch),
            database,
            report,
            apsi,
            setting,
            arguments.write_docs,
        )
        for name in arguments.sections or SECTIONS:
            title, measure = SECTIONS[name]
            report.heading(title)
            measure(bench)
    report.summary()


if __name__ == "__main__":
    main()
