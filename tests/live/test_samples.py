"""A sample has only matches, as many as were asked for, and favours none of them."""

import itertools
from collections.abc import Iterator

import psycopg
import pytest

from harness import Database
from loopback import Loopback, loopback

KEYS = "ARRAY(SELECT email FROM leads)"
MATCHES = "SELECT DISTINCT email FROM leads JOIN far.t USING (email)"


def sample(size: int) -> str:
    return f"psi.sample('t_keys', {KEYS}, {size}, server => 'acme')"


@pytest.fixture
def both(db: Database) -> Iterator[Loopback]:
    """The 400 matches are 201 to 600. Up to 300 they have many rows, and past 550 they are new."""
    with loopback(db) as both:
        db.sql("""CREATE TABLE near.t AS SELECT n AS email
                  FROM generate_series(101, 550) n, generate_series(0, 9 * (n <= 300)::int)""")
        both.offer("t", "(email)")
        db.sql("DELETE FROM near.t WHERE email <= 200")
        db.sql("INSERT INTO near.t SELECT generate_series(551, 700)")
        both.grant("t", "sample", ", sample_size => 500")
        # The partner has some keys twice, too.
        both.run("CREATE TABLE leads AS SELECT n % 600 + 1 AS email FROM generate_series(1, 850) n")
        yield both


def test_samples_are_uniform_and_independent(both: Loopback) -> None:
    matches = set(both.plain(MATCHES))
    assert sorted(both.run(f"SELECT {sample(401)}")) == sorted(matches)
    samples = [both.run(f"SELECT {sample(200)}") for _ in range(4)]
    for drawn in samples:
        assert len(set(drawn) & matches) == len(drawn) == 200
    # Each bound is over six standard deviations.
    for first in range(201, 601, 100):
        within = sum(first <= email < first + 100 for drawn in samples for (email,) in drawn)
        assert abs(within - 200) <= 55, first
    for one, other in itertools.combinations(samples, 2):
        assert abs(len(set(one) & set(other)) - 100) <= 32


def test_a_later_query_does_not_show_what_was_drawn(both: Loopback) -> None:
    both.owner.sql("CREATE TABLE near.u AS SELECT generate_series(1, 999) AS email")
    both.offer("u", "(email)")
    assert both.run(f"SELECT count(*) FROM {sample(3)} JOIN far.u ON email = key") == [(3,)]
    chained = f"psi.count('u_keys', ARRAY(SELECT key FROM {sample(3)}), server => 'acme')"
    assert both.run(f"SELECT {chained}") == [(3,)]
    assert [keys for _, _, keys in both.audit()] == [600] * 4


def test_a_sample_that_is_too_large_is_refused_and_free(both: Loopback) -> None:
    with pytest.raises(psycopg.errors.InsufficientPrivilege) as refusal:
        both.run(f"SELECT {sample(501)}")
    assert "500" in str(refusal.value)
    assert both.audit() == []
    assert both.owner.value("SELECT keys_left = keys_per_day FROM psi.grants")
