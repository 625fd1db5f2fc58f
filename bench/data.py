"""The made-up keys that every system is measured on."""

import hashlib
from dataclasses import dataclass
from functools import cached_property

FULL_KEYS_LOG2 = 20
FULL_CLIENT_KEYS = 5535


def email(number: int) -> str:
    """Distinct addresses, in no order that would favour a btree."""
    return f"{hashlib.sha256(b'%d' % number).hexdigest()[:8]}.{number}@example.org"


def label(key: str) -> str:
    """The 16 bytes that a join returns for a key."""
    return hashlib.sha256(key.encode()).hexdigest()[:16]


# The rows of a range of numbers: `email`, `label`, and a `bigint` from anywhere in its range.
ROWS = """
    SELECT email, label, ('x' || label)::bit(64)::bigint # (1::bigint << 63)
    FROM (SELECT generate_series(%s::bigint, %s::bigint - 1)::text AS n) numbers,
        LATERAL (SELECT encode(sha256(n::bytea), 'hex') AS hash) hashed,
        LATERAL (SELECT left(hash, 8) || '.' || n || '@example.org' AS email OFFSET 0) emails,
        LATERAL (SELECT left(encode(sha256(email::bytea), 'hex'), 16) AS label OFFSET 0) labels
"""


@dataclass(frozen=True)
class Data:
    """A server's set, and a client's of which half matches."""

    server_keys: int
    client_keys: int

    @cached_property
    def server(self) -> list[str]:
        return [email(number) for number in range(self.server_keys)]

    @cached_property
    def client(self) -> list[str]:
        first = max(0, self.server_keys - self.client_keys // 2)
        return [email(number) for number in range(first, first + self.client_keys)]

    @cached_property
    def matches(self) -> list[str]:
        server = set(self.server)
        return [key for key in self.client if key in server]

    @property
    def is_full_size(self) -> bool:
        return (self.server_keys, self.client_keys) == (2**FULL_KEYS_LOG2, FULL_CLIENT_KEYS)


class WrongAnswerError(Exception):
    """A system's answer is not the true one, so its time means nothing."""


def require_answer(system: str, answer: list[str], expected: list[str]) -> None:
    if sorted(answer) != sorted(expected):
        raise WrongAnswerError(
            f"{system} gave {len(answer)} rows, not the {len(expected)} expected"
        )
