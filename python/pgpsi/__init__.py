"""Private set intersection, joins and reports against a PostgreSQL psi index.

The server learns how many keys were asked about, but neither the keys nor the answer.

    members = pgpsi.Client(psycopg.connect("host=db.example.com dbname=crm")).index("members")
    members.intersect(["ann@example.org", "cy@example.org"])
"""

from ._client import Client, Index, Stats
from ._errors import (
    BudgetExceeded,
    Canceled,
    Changed,
    ConnectionFailed,
    Denied,
    Error,
    InvalidArgument,
    InvalidKey,
    NoisyAnswerWarning,
    NotIdle,
    ProtocolViolation,
    SkippedKeysWarning,
    UnknownIndex,
    Unsupported,
    Withheld,
    WithheldGroupsWarning,
)
from ._native import __version__, build_info
from ._noisy import NoisyCount, NoisySum
from ._rows import Rows

__all__ = [
    "BudgetExceeded",
    "Canceled",
    "Changed",
    "Client",
    "ConnectionFailed",
    "Denied",
    "Error",
    "Index",
    "InvalidArgument",
    "InvalidKey",
    "NoisyAnswerWarning",
    "NoisyCount",
    "NoisySum",
    "NotIdle",
    "ProtocolViolation",
    "Rows",
    "SkippedKeysWarning",
    "Stats",
    "UnknownIndex",
    "Unsupported",
    "Withheld",
    "WithheldGroupsWarning",
    "__version__",
    "build_info",
]
