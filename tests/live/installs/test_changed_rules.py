"""Indexes whose rules have changed since 0.1.0, as its own binaries built them."""

from collections.abc import Callable

import pytest

from harness import Database, lines
from stored import PARTITIONED, PLAIN
from test_releases import BUILDS, binaries_of, update

# As the changelog has it.
REBUILDS = """SELECT format('REINDEX INDEX CONCURRENTLY %s', index) FROM psi.indexes
              WHERE needs_reindex"""
# A table, its options, a value as it is stored and as it is asked, and one that is no identifier.
CASES = {
    "emails": (PLAIN, "normalize = 'email'", "A@example.org", "a@example.org", "n/a"),
    "names": (PLAIN, "normalize = 'casefold'", "Ann\u00a0Lee", "ann lee", " "),
    "phones": (
        PARTITIONED,
        "normalize = 'phone', phone_region = 'KR'",
        "821012345678",
        "+821012345678",
        "1111111111",
    ),
}


def total(db: Database, name: str, program: str = "PSI_COMMAND") -> str | None:
    """`None` if the query is refused for its rules."""
    *_, asked, filler = CASES[name]
    keys = lines(["k", asked, f'"{filler}"'])
    outcome = db.pgpsi(f"sum {name}_idx --columns v", keys, program)
    if outcome.status == 0:
        return outcome.stdout.strip()
    assert "rules" in outcome.error
    return None


@pytest.mark.parametrize("is_rebuilt_first", [False, True], ids=["by the update", "concurrently"])
def test_queries_are_refused_until_one_rebuild(
    create_database: Callable[..., Database], is_rebuilt_first: bool
) -> None:
    db = create_database(extension=False)
    with binaries_of("0.1.0", db):
        db.sql("CREATE EXTENSION pg_psi VERSION '0.1.0'", user="postgres")
        for name, (table, options, stored, _, filler) in CASES.items():
            db.sql(table.format(t=name))
            db.sql(f"INSERT INTO {name} VALUES (%s, 1), (%s, 2), (%s, 100)", stored, stored, filler)
            db.sql(f"CREATE INDEX {name}_idx ON {name} USING psi (k) INCLUDE (v) WITH ({options})")
            db.sql(f"SELECT psi.grant('{name}_idx', 'partner', '{{sum}}')")
            assert total(db, name, "PSI_OLD_COMMAND") not in (None, "3")
        db.sql("CREATE INDEX exact ON emails USING psi (k)")
        db.sql("CREATE VIEW keys AS SELECT psi.normalize(k, 'email') AS key FROM emails")

    def assert_all_answer() -> None:
        for name in CASES:
            assert total(db, name) == "5", name

    for name in CASES:
        db.sql(f"UPDATE {name} SET v = 4 WHERE v = 2")
        assert total(db, name) is None, name
    assert db.pgpsi("count exact", "n/a\n", PGUSER="owner").answer == "1\n"

    if is_rebuilt_first:
        for (rebuild,) in db.sql(REBUILDS):
            db.sql(rebuild)
        assert_all_answer()
    before: dict[str, bytes] = dict(db.sql(BUILDS, user="postgres"))
    update(db)
    rebuilt = {name for name, build in db.sql(BUILDS, user="postgres") if build != before[name]}
    assert rebuilt == (set() if is_rebuilt_first else {f"{name}_idx" for name in CASES})
    assert_all_answer()
    assert db.sql("SELECT name, fault FROM psi.indexes, psi.verify(index)") == []
    assert db.pgpsi("count exact", "n/a\n", PGUSER="owner").answer == "1\n"
    assert db.value("SELECT count(*) FROM keys WHERE key IS NULL") == 1
