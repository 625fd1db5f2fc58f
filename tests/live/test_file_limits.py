"""A file past a stated limit is refused, under a cap on memory, processor time and disk."""

import gzip
import io
import json
import os
import random
import resource
import subprocess
import zipfile
from collections.abc import Callable

import polars as pl
import pytest

from harness import Database, Outcome
from test_files import parquet, workbook

MB = 1 << 20
CAPS = {resource.RLIMIT_AS: 2048 * MB, resource.RLIMIT_CPU: 30, resource.RLIMIT_FSIZE: 300 * MB}


def capped(db: Database, arguments: str, file: bytes = b"", stdin: int | None = None) -> Outcome:
    def cap() -> None:
        for limit, most in CAPS.items():
            resource.setrlimit(limit, (most, most))

    (db.scratch / "file").write_bytes(file)
    done = subprocess.run(
        [os.environ["PSI_COMMAND"], *arguments.split(), "--threads", "1"],
        stdin=stdin,
        env=db.environment(),
        cwd=db.scratch,
        preexec_fn=cap,
        capture_output=True,
        check=False,
    )
    return Outcome(done.returncode, done.stdout.decode(), done.stderr.decode())


def gzipped(start: bytes, repeated: bytes, times: int) -> bytes:
    return gzip.compress(start) + gzip.compress(repeated) * times


def zstd_run(start: bytes, byte: bytes, megabytes: int) -> bytes:
    """A frame of stored bytes, and then of blocks that each repeat one byte."""
    stored = (len(start) << 3).to_bytes(3, "little") + start
    run = (MB // 8 << 3 | 2).to_bytes(3, "little") + byte
    return b"\x28\xb5\x2f\xfd\x00\x38" + stored + run * 8 * megabytes + b"\x01\0\0"


def with_part(name: str, start: str, repeated: bytes, times: int, end: str = "") -> bytes:
    """A workbook of which one part is replaced."""
    file = io.BytesIO()
    with (
        zipfile.ZipFile(io.BytesIO(workbook(Leads=[["k"], ["a"]]))) as old,
        zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as new,
    ):
        for other in set(old.namelist()) - {name}:
            new.writestr(other, old.read(other))
        with new.open(name, "w") as part:
            part.writelines([start.encode(), *[repeated] * times, end.encode()])
    return file.getvalue()


def with_row(start: str, repeated: bytes, times: int, end: str = "") -> bytes:
    start, end = f"<worksheet><sheetData><row>{start}", f"{end}</row></sheetData></worksheet>"
    return with_part("xl/worksheets/sheet1.xml", start, repeated, times, end)


def with_stated_size(size: int) -> bytes:
    """A workbook whose last part says that it unpacks to this."""
    file = workbook(Leads=[["k"], ["a"]])
    at = file.rindex(b"PK\x01\x02") + 24
    return file[:at] + size.to_bytes(4, "little") + file[at + 4 :]


def with_stated_page(size: int) -> bytes:
    """A Parquet file whose page says that it unpacks to this, in place of 256 MB or more."""
    file = parquet(pl.DataFrame({"k": ["a" * 128 * MB]}), statistics=False)
    # After the mark come the page's type and its size, which is doubled and has seven bits a byte.
    assert (file[4], file[6], file[11]) == (0x15, 0x15, 1)
    digits = [2 * size >> shift & 0x7F for shift in range(0, 35, 7)]
    return file[:7] + bytes([0x80 | digit for digit in digits[:4]] + digits[4:]) + file[12:]


def wide(columns: int, value: str) -> bytes:
    frame = pl.DataFrame({"k": ["a"]} | {f"c{number}": [value] for number in range(columns - 1)})
    return parquet(frame, statistics=False)


def with_schema_of_depth(levels: int) -> bytes:
    """A Parquet file without rows, whose one column lies in so many groups."""

    def element(children: int) -> bytes:
        """In Thrift: an optional group, or else an optional integer, named k."""
        return b"\x35\x02\x18\x01k\x15\x02\0" if children else b"\x15\x02\x25\x02\x18\x01k\0"

    count = [levels + 2 >> shift & 0x7F for shift in (0, 7, 14)]
    schema = b"\x19\xfc" + bytes([0x80 | count[0], 0x80 | count[1], count[2]])
    schema += element(1) * (levels + 1) + element(0)
    footer = b"\x15\x02" + schema + b"\x16\0\x19\x0c\0"
    return b"PAR1" + footer + len(footer).to_bytes(4, "little") + b"PAR1"


X = b"x" * MB
INLINE = '<c t="inlineStr"><is><t>', "</t></is></c>"
VALUE, ROW, COLUMNS = "64 MB for a value", "128 MB for a row", "16384 columns"
MEMORY, NESTING = "1024 MB of memory", "100 levels of nesting"
FILES: dict[str, tuple[Callable[[], bytes], str]] = {
    "gzip of commas": (lambda: gzipped(b"k,v\n", b"," * MB, 256), COLUMNS),
    "gzip of commas alone": (lambda: gzipped(b"", b"," * MB, 256), COLUMNS),
    "row of long fields": (lambda: gzipped(b"k,v\n", X + b",", 2048), ROW),
    "endless value": (lambda: gzipped(b"k\n", X, 2048), VALUE),
    "endless value in quotes": (lambda: gzipped(b'k\n"', X, 2048), VALUE),
    "endless value in zstd": (lambda: zstd_run(b"k\n", b"x", 8192), VALUE),
    "columns of one name": (lambda: b"k" + b",c" * 100_000 + b"\na" + b"," * 100_000, COLUMNS),
    "columns of the key's name": (lambda: b"k" + b",k" * 100 + b"\na" + b"," * 100, "100 keys"),
    "endless JSON string": (lambda: gzipped(b'{"k": "', X, 1024), ROW),
    "long JSON string": (lambda: gzipped(b'{"k": "', X, 65) + gzip.compress(b'"}'), VALUE),
    "JSON names": (lambda: b"".join(b'{"%d": 1}' % n for n in range(20_000)), COLUMNS),
    "JSON members": (lambda: b'{"k": 1' + b',"k":1' * MB + b"}", COLUMNS),
    "long cell": (lambda: with_row(INLINE[0], X, 65, INLINE[1]), VALUE),
    "row of long cells": (lambda: with_row("", X.join(map(str.encode, INLINE)), 129), ROW),
    "row of many cells": (lambda: with_row("", b"<c><v>1</v></c>", 20_000), COLUMNS),
    "large workbook": (lambda: with_stated_size(3000 * MB), "2048 MB for an unpacked workbook"),
    "workbook of many strings": (
        lambda: with_part("xl/sharedStrings.xml", "<sst>", b"<si><t>" + X + b"</t></si>", 1030),
        MEMORY,
    ),
    "endless workbook in gzip": (lambda: gzipped(b"PK\x03\x04", X, 2048), "256 MB"),
    "long value in Parquet": (lambda: wide(2, "x" * 65 * MB), VALUE),
    "long row in Parquet": (lambda: wide(130, "x" * MB), ROW),
    "many columns in Parquet": (lambda: wide(16_385, ""), COLUMNS),
    "large page of Parquet": (lambda: with_stated_page(2047 * MB), MEMORY),
    "deep schema in Parquet": (lambda: with_schema_of_depth(101), NESTING),
    "bottomless schema in Parquet": (lambda: with_schema_of_depth(100_000), NESTING),
}


@pytest.fixture
def members(db: Database) -> Database:
    db.offer_keys(["a"])
    return db


def test_a_file_past_a_limit_is_refused_and_costs_nothing(
    members: Database, subtests: pytest.Subtests
) -> None:
    for name, (make, limit) in FILES.items():
        with subtests.test(name):
            error = capped(members, "intersect members file --format json", make()).error
            assert f"is past the limit of {limit}" in error
    assert members.sql("SELECT * FROM psi.audit") == []


def test_an_endless_pipe_is_refused(members: Database) -> None:
    with subprocess.Popen(["sh", "-c", "yes | tr -d '\\n'"], stdout=subprocess.PIPE) as endless:
        assert endless.stdout is not None
        assert VALUE in capped(members, "count members", stdin=endless.stdout.fileno()).error


def test_a_file_at_the_limits_is_read(members: Database) -> None:
    file = b"k" + b",c" * 16_383 + b"\na" + b",1" * 16_383
    (row,) = json.loads(capped(members, "intersect members file --format json", file).answer)
    assert (len(row), row["c_16383"]) == (16_384, "1")

    nested, value = pl.lit(7), "7"
    for _ in range(100):
        nested, value = pl.struct(nested.alias("n")), f'{{"n":{value}}}'
    deep = parquet(pl.select(k=pl.lit("a"), deep=nested))
    (row,) = json.loads(capped(members, "intersect members file --format json", deep).answer)
    assert row == {"k": "a", "deep": json.loads(value)}

    # It is longer than the part of a pipe that is kept in memory, and is read twice.
    long = b"k,note\nb," + X * 64 + b"\na,last\n"
    assert members.pgpsi("intersect members", long).answer == "k,note\na,last\n"


def test_damage_to_parquet_is_an_error_and_never_a_crash(members: Database) -> None:
    frame = pl.DataFrame({"k": ["needle"] * 9, "n": range(9), "tags": [["needle"]] * 9})
    good, chance = parquet(frame, compression="uncompressed"), random.Random(1)
    refused = 0
    for _ in range(60):
        file = bytearray(good)
        for _ in range(3):
            file[chance.randrange(5, len(file) * 2 // 3)] = chance.randrange(256)
        outcome = capped(members, "intersect members file --protocol filter", bytes(file))
        assert outcome.status in (0, 1), outcome.stderr
        assert "panicked" not in outcome.stderr
        assert "needle" not in outcome.stderr
        refused += outcome.status
    assert refused > 10
