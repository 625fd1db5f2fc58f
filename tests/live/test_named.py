"""The protocols that run only when named, as a partner meets them."""

import psycopg
import pytest

from harness import NAMED, Database, lines


def test_bloom_filter_is_downloaded_once_for_each_set(db: Database) -> None:
    db.offer_keys(range(200))
    db.allow("bloom")
    asked = [str(key) for key in range(190, 210)]

    def downloads() -> bool:
        outcome = db.pgpsi("intersect members --protocol bloom --stats", lines(asked))
        assert outcome.answer == db.plain_intersect(asked)
        return bool(outcome.stats["bytes_received"] > 100_000)

    assert [downloads(), downloads()] == [True, False]
    db.sql("UPDATE t SET k = '205' WHERE k = '195'")
    assert [downloads(), downloads()] == [True, False]
    db.sql("SELECT psi.merge('members')")
    assert not downloads()
    db.sql("REINDEX INDEX members")
    assert [downloads(), downloads()] == [True, False]
    assert len(list(db.cache.iterdir())) == 1


def test_grant_and_query_must_both_name_them(db: Database) -> None:
    db.offer_keys("ab", "WITH (store = 'bloom')")
    for protocol in NAMED:
        query = f"intersect members --protocol {protocol}"
        assert "permission denied" in db.pgpsi(query, "a\nz\n").error
    for protocol in NAMED:
        db.allow(protocol)
        assert db.pgpsi(f"intersect members --protocol {protocol}", "a\nz\n").answer == "a\n"
        assert f"such as {protocol}" in db.pgpsi("intersect members", "a\n").error
        assert protocol in db.pgpsi("describe members").answer


def test_too_many_keys_are_refused_before_any_is_sent(db: Database) -> None:
    db.offer_keys("a")
    db.allow("circuit")
    error = db.pgpsi("count members --protocol circuit", lines(range(2**18 + 1))).error
    assert "The query has 262145 keys, and the limit is 262144." in error


@pytest.mark.parametrize("protocol", NAMED)
def test_time_out_cancels_work_that_would_take_seconds(db: Database, protocol: str) -> None:
    db.offer_keys(range(200), "WITH (store = 'bloom')")
    size = 2**18 if protocol in ("bloom", "circuit") else 2**20
    keys = f"ARRAY(SELECT generate_series(1, {size})::text)"
    with db.connect() as connection:
        connection.execute(f"CREATE TEMP TABLE asked AS SELECT {keys} AS keys")
        connection.execute("SET statement_timeout = '500ms'")
        query = "SELECT count(*) FROM asked, psi.intersect('members', keys, protocol => %s)"
        with pytest.raises(psycopg.errors.QueryCanceled):
            connection.execute(query, [protocol])
        connection.execute("RESET statement_timeout; UPDATE asked SET keys = '{1,199,200}'")
        assert connection.execute(query, [protocol]).fetchone() == (2,)
