"""An owner's sales as a foreign table, and a partner's exposures, to report on."""

from collections.abc import Iterator
from contextlib import contextmanager

from harness import Database
from loopback import Loopback, loopback

DIMENSIONS = ", dimensions => '{region,sold_on}'"


@contextmanager
def sales_and_exposures(db: Database) -> Iterator[Loopback]:
    """Each key has one sale and one campaign. Only two buyers have heard the radio."""
    with loopback(db) as both:
        db.sql("""
            CREATE TABLE near.sales AS
            SELECT 'e' || n AS email, (n % 50 - 5)::numeric(6, 2) AS spend,
                (ARRAY['north', 'south'])[n % 2 + 1] AS region,
                date '2026-10-29' + n % 23 AS sold_on
            FROM generate_series(1, 120) n""")
        both.offer("sales", "(email) INCLUDE (spend, region, sold_on)")
        both.grant("sales", "count,sum", DIMENSIONS)
        both.run("""
            CREATE TABLE exposures AS
            SELECT CASE WHEN n IN (4, 6) THEN 'radio' WHEN n % 3 = 0 THEN 'tv' END AS campaign,
                'e' || n AS email, date '2026-10-28' + n % 5 + later AS seen_on
            FROM generate_series(1, 40) n, unnest('{0,9}'::int[]) later""")
        yield both


def use_epsilon(both: Loopback, dimensions: str = DIMENSIONS) -> None:
    """So much that a count has no noise."""
    agency = f"{both.owner.name}_agency"
    both.owner.sql("SELECT psi.create_partner(%s)", agency, user="postgres")
    both.owner.sql(f"""SELECT psi.grant('near.sales_keys', '{agency}', '{{count,sum}}',
        epsilon => 600, epsilon_per_month => 60000,
        bounds => '{{"spend": [-5, 50], "*": [0, 1]}}' {dimensions})""")
    both.run(f"ALTER USER MAPPING FOR CURRENT_USER SERVER acme OPTIONS (SET user '{agency}')")
