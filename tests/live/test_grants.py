"""Thresholds, weights and the rules on grants, as a partner meets them."""

import pytest

from harness import Database, lines


def offer(db: Database, grant: str) -> None:
    db.offer("k text, v int", [(key, 10) for key in "abcdef"], "(k) INCLUDE (v)")
    db.sql(f"SELECT psi.grant('members', 'partner', {grant}, exact => true)")


@pytest.mark.parametrize(("query", "answer"), [("count", "4\n"), ("sum --columns v", "40\n")])
def test_too_few_matches_are_withheld_not_zero(db: Database, query: str, answer: str) -> None:
    offer(db, "'{count,sum}', min_count => 4")
    for asked in ["abcz", "aaaa", ""]:
        outcome = db.pgpsi(f"{query} members", lines(asked))
        assert (outcome.status, outcome.stdout) == (3, "")
        assert "withheld" in outcome.stderr
    outcome = db.pgpsi(f"{query} members --stats", lines("abcd"))
    assert (outcome.answer, outcome.stats["protocol"]) == (answer, "shares")
    assert outcome.stats["round_trips"] <= 25


@pytest.mark.parametrize(
    ("grant", "allowed"),
    [
        ("'{count}'", {"shares", "pepsi", "vole"}),
        ("'{count}', min_count => 1", {"shares", "vole"}),
        ("'{count}', protocols => '{filter,bins}'", {"filter", "bins"}),
        ("'{count,intersect}'", {"filter", "bins", "shares", "pepsi", "vole"}),
    ],
)
def test_a_grant_decides_how_a_count_may_run(db: Database, grant: str, allowed: set[str]) -> None:
    offer(db, grant)
    for protocol in ["filter", "bins", "shares", "pepsi", "vole"]:
        outcome = db.pgpsi(f"count members --protocol {protocol}", lines("az"))
        if protocol in allowed:
            assert outcome.answer == "1\n"
        else:
            assert "permission denied" in outcome.error


def test_weights_come_from_a_column_of_the_file(db: Database) -> None:
    file = "k,Clicks\na,2\nz,100\nb,-0.25\nc,\na,1\n"
    offer(db, "'{sum}'")
    assert "weighted_sum" in db.pgpsi("sum members --columns v --weight clicks", file).error
    db.sql("SELECT psi.grant('members', 'partner', '{weighted_sum}', exact => true)")
    assert db.pgpsi("sum members --columns v,* --weight clicks", file).answer == "27.50,2.75\n"
    error = db.pgpsi("sum members --columns v --weight clicks", file + "b,1 or 5\n").error
    assert "line 7" in error
    assert "1 or 5" not in error


def test_batches_share_their_round_trips(db: Database) -> None:
    offer(db, "'{count}'")
    one, three = (
        db.pgpsi("count members --stats --protocol shares", lines(range(size)))
        for size in (5535, 16_000)
    )
    assert three.stats["round_trips"] <= one.stats["round_trips"] + 2
