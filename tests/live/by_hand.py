"""A partner who sends the driver's statements one by one, and whatever it likes in between."""

import hashlib
import struct
import zlib
from typing import Any, Self

import psycopg

from harness import Database

QUERY_ID = b"query id"
VERSION = b"\x02"
# What a request adds to ask for each kind: a list of no columns, or of one measure or none.
KINDS = {"intersect": {}, "join": {5: b"\x00"}, "count": {6: b"\x01\x00"}, "sum": {6: b"\x00"}}
PROTOCOL_CODES = ["filter", "bins", "shares", "pepsi", "ot"]
VOLE = b"\x09"


def message(number: int, body: bytes) -> bytes:
    sealed = VERSION + QUERY_ID + struct.pack("<I", number) + body
    return sealed + struct.pack("<I", zlib.crc32(sealed))


def field(number: int, value: bytes, is_required: bool = True) -> bytes:
    return bytes([2 * number + is_required]) + counted(value)


def counted(value: bytes) -> bytes:
    """With its length in front, which must be below 2^14."""
    high, low = divmod(len(value), 128)
    return bytes([128 + low, high] if high else [low]) + value


def framed(fields: dict[int, bytes]) -> bytes:
    return VERSION + counted(b"".join(field(*each) for each in fields.items()))


class Partner:
    """Asks the index `members`, whose key is `k text`, under a grant with no dimensions.

    `integers` has the one-letter names of its included columns, which must all be granted.
    """

    def __init__(self, db: Database, user: str = "partner", integers: str = "") -> None:
        self.connection = db.connect(user)
        self.pid = self.connection.info.backend_pid
        description = self.value("SELECT psi.describe('members')")
        # After a version, the name and the identity; up to the end of the last column.
        last_column = f"\x01{integers[-1]}\x07integer".encode() if integers else b"\x01k\x04text"
        start = 2 + description[1] + 16
        definition = description[start : description.index(last_column, start) + len(last_column)]
        # No dimensions; each included column is a number; each may be NULL.
        definition += b"\x00" + b"\x01\x01\x01" * len(integers) + bytes(len(integers))
        hashed = hashlib.blake2b(b"psi/v1/definition\0" + definition, digest_size=16)
        self.definition = hashed.digest()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.connection.close()

    def run(self, *statements: str) -> None:
        for statement in statements:
            self.connection.execute(statement)

    def value(self, statement: str, *parameters: object) -> Any:
        ((value,),) = self.connection.execute(statement, parameters or None).fetchall()
        return value

    def request(self, keys: int, kind: str = "intersect", protocol: str = "filter") -> bytes:
        code = bytes([PROTOCOL_CODES.index(protocol)])
        fields = {1: QUERY_ID, 2: self.definition, 3: code, 4: struct.pack("<Q", keys)}
        return framed(fields | KINDS[kind])

    def open_noisy_count(self) -> None:
        one, measures = struct.pack("<Q", 1), KINDS["count"]
        fields = {1: QUERY_ID, 2: self.definition, 3: VOLE, 4: one} | measures
        self.value("SELECT psi.open('members', %b)", framed(fields | {8: struct.pack("<Q", 10**6)}))

    def pay_for_a_part(self) -> None:
        """Starts an intersection in one part, and has a run of that part recorded."""
        one = struct.pack("<Q", 1)
        start = {1: QUERY_ID, 2: self.definition, 3: VOLE, 4: one, 12: one[:4]}

        def arm(fields: dict[int, bytes]) -> None:
            self.run("BEGIN")
            self.value("SELECT psi.open('members', %b)", framed(fields))
            self.run("COMMIT AND CHAIN")

        arm(start)
        the_pass = self.exchange(0, b"")[len(message(0, b"")) - 4 : -4]
        self.run("COMMIT")
        arm(start | {13: the_pass, 14: bytes(4)})
        self.run("COMMIT")

    def open(self, keys: int, kind: str = "intersect", protocol: str = "filter") -> None:
        self.value("SELECT psi.open('members', %b)", self.request(keys, kind, protocol))

    def exchange(self, number: int, body: bytes) -> bytes:
        return bytes(self.value("SELECT psi.exchange(%b)", message(number, body)))

    def greet(self) -> bytes:
        """The first message of `filter`."""
        return self.exchange(0, b"\x00")

    def fetch_shards(self) -> bytes:
        """Its second."""
        return self.exchange(1, b"\x02")

    def arm(self, keys: int, kind: str = "intersect", protocol: str = "filter") -> None:
        self.run("BEGIN")
        self.open(keys, kind, protocol)
        self.run("COMMIT AND CHAIN")

    def start(self, keys: int) -> None:
        """Gets a first reply, and leaves the query's transaction open."""
        self.arm(keys)
        assert self.greet()

    def is_answered(self) -> bool:
        try:
            return bool(self.greet())
        except psycopg.errors.ObjectNotInPrerequisiteState:
            return False


def create_role(db: Database, name: str, options: str = "") -> str:
    """Roles are the cluster's, so each test's have its database's name in theirs."""
    db.sql(f"CREATE ROLE {db.name}_{name} LOGIN {options}", user="postgres")
    return f"{db.name}_{name}"
