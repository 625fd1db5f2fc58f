"""The filter cache saves traffic, and never changes an answer."""

import os
import random
import stat
import zlib
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness import Database, lines

KEYS = 20_000
# Fingerprints have over 40 bits, so a download takes more than this.
DOWNLOAD = 5 * KEYS
ASKED = [f"k{number}" for number in range(KEYS - 50, KEYS + 50)]


@pytest.fixture
def large(db: Database) -> Database:
    db.offer_keys((f"k{number}" for number in range(KEYS)), "WITH (store = 'filter')")
    return db


def bytes_received(db: Database, options: str = "") -> int:
    """Of a query whose answer has been checked."""
    outcome = db.pgpsi(f"intersect members --protocol filter --stats {options}", lines(ASKED))
    assert outcome.answer == db.plain_intersect(ASKED)
    return int(outcome.stats["bytes_received"])


def test_filter_is_downloaded_once_and_kept_private(large: Database) -> None:
    assert bytes_received(large) > DOWNLOAD
    assert bytes_received(large) < 32 * len(ASKED) + 1000
    (file,) = large.cache.iterdir()
    assert [stat.S_IMODE(path.stat().st_mode) for path in (large.cache, file)] == [0o700, 0o600]


def test_only_differences_travel_whether_merged_or_not(large: Database) -> None:
    bytes_received(large)
    for number, merge in enumerate([False, True, False]):
        large.sql("DELETE FROM t WHERE k = %s", ASKED[number])
        large.insert([key] for key in ASKED[-1 - number :: -10][:4])
        if merge:
            large.sql("SELECT psi.merge('members')")
        assert bytes_received(large) < DOWNLOAD / 5


def test_cache_recovers_after_reindex_and_wholesale_change(large: Database) -> None:
    bytes_received(large)
    for change in ("REINDEX INDEX members", "UPDATE t SET k = k || '.' WHERE k NOT LIKE '%7'"):
        large.sql(change)
        assert bytes_received(large) > DOWNLOAD
        assert bytes_received(large) < DOWNLOAD / 5
    assert len(list(large.cache.iterdir())) == 1


def test_damaged_cache_is_replaced(large: Database) -> None:
    bytes_received(large)
    (file,) = large.cache.iterdir()
    whole = file.read_bytes()
    middle = len(whole) // 2
    flipped = whole[:middle] + bytes([whole[middle] ^ 1]) + whole[middle + 1 :]
    for damaged in (b"", whole[:middle], flipped, random.Random(1).randbytes(len(whole))):
        file.write_bytes(damaged)
        assert bytes_received(large) > DOWNLOAD
        assert bytes_received(large) < DOWNLOAD / 5


def test_cache_dir_is_used_instead_of_the_default(large: Database) -> None:
    assert bytes_received(large, "--cache-dir some/where") > DOWNLOAD
    assert bytes_received(large, "--cache-dir some/where") < DOWNLOAD / 5
    assert not large.cache.exists()


def test_filter_is_adopted_for_another_address_and_then_kept_apart(large: Database) -> None:
    assert bytes_received(large) > DOWNLOAD
    (first,) = large.cache.iterdir()
    download = first.read_bytes()
    large.insert([[ASKED[-1]]])
    assert bytes_received(large, f"-d host={os.environ['PGHOST']}/.") < DOWNLOAD / 10
    assert (len(list(large.cache.iterdir())), first.read_bytes()) == (2, download)


def test_filter_from_a_server_that_posed_as_this_one_is_not_adopted(large: Database) -> None:
    bytes_received(large)
    (file,) = large.cache.iterdir()
    forged = bytearray(file.read_bytes())
    # After the version and the first record: a shard is emptied, and the sketch left as it was.
    shard = 9 + int.from_bytes(forged[1:5], "little")
    forged[shard : shard + 10_000] = bytes(10_000)
    forged[-4:] = zlib.crc32(forged[:-4]).to_bytes(4, "little")
    file.write_bytes(forged)

    query, everything = (
        "count members --protocol filter --stats",
        lines(f"k{n}" for n in range(999)),
    )
    assert int(large.pgpsi(query, everything).answer) < 999, "the forgery must be a good one"
    outcome = large.pgpsi(f"{query} -d host={os.environ['PGHOST']}/.", everything)
    assert outcome.answer == "999\n"
    assert outcome.stats["bytes_received"] > DOWNLOAD


def test_unwritable_cache_only_warns(large: Database) -> None:
    # Not even root can make a directory under a file.
    (large.scratch / "file").touch()
    outcome = large.pgpsi("intersect members --protocol filter --cache-dir file/c", lines(ASKED))
    assert outcome.answer == large.plain_intersect(ASKED)
    assert "could not keep the filter" in outcome.stderr


def test_processes_may_share_a_cache(large: Database) -> None:
    with ThreadPoolExecutor(4) as pool:
        assert max(pool.map(bytes_received, [large] * 4)) > DOWNLOAD
    assert bytes_received(large) < DOWNLOAD / 5
