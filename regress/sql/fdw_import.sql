-- IMPORT FOREIGN SCHEMA, and how keys and values of each type come back.
CREATE ROLE regress_partner LOGIN;
CALL test.loopback('acme', 'regress_partner');
CREATE SCHEMA near;
CREATE SCHEMA far;
CREATE EXTENSION citext;
CREATE TYPE near.mood AS ENUM ('low', 'high');
CREATE TYPE near.pair AS (x int, y int);
CREATE TABLE near.t (
    i int, n numeric(6,2), u uuid, d date, b bytea, c char(3), ci citext, "Odd ""key""" varchar(8),
    at timestamptz(3), tags text[], mood near.mood, pair near.pair, f float8, secret text
);
INSERT INTO near.t VALUES (
    1, 2.5, '00000000-0000-0000-0000-000000000001', '2020-02-29', '\x0100', 'ab', 'Ann', 'x',
    '2020-01-01 12:00+00', '{a,NULL}', 'high', (1, 2), 0.1, 'hidden');
CREATE INDEX by_int ON near.t USING psi (i) INCLUDE (i, b, at, tags, mood, pair, f, secret);
CREATE INDEX by_many ON near.t USING psi (n, u, d, b, c);
CREATE INDEX by_citext ON near.t USING psi (ci);
CREATE INDEX "It's odd" ON near.t USING psi ("Odd ""key""", lower(secret));
CREATE INDEX not_granted ON near.t USING psi (u);
SELECT psi.grant('near.by_int', 'regress_partner', '{intersect,join}', '{i,b,at,tags,mood,pair,f}');
SELECT count(psi.grant(index, 'regress_partner', '{intersect,join}')) FROM psi.indexes
WHERE name IN ('by_many', 'by_citext', 'It''s odd');

IMPORT FOREIGN SCHEMA nowhere FROM SERVER acme INTO far;
IMPORT FOREIGN SCHEMA near FROM SERVER acme INTO far OPTIONS (import_default 'true');
IMPORT FOREIGN SCHEMA near LIMIT TO (by_int) FROM SERVER acme INTO far;
IMPORT FOREIGN SCHEMA near EXCEPT (by_int) FROM SERVER acme INTO far;
SELECT ftrelid::regclass, ftoptions, attname, format_type(atttypid, atttypmod), attfdwoptions
FROM pg_foreign_table JOIN pg_attribute ON attrelid = ftrelid AND attnum > 0
ORDER BY ftrelid::regclass::text COLLATE "C", attnum;

SELECT * FROM far.by_int WHERE i = 1;
SELECT jsonb_pretty(payload)
FROM psi.join('by_int', ARRAY[1], '{b,at,tags,mood,pair,f}', server => 'acme');
SELECT * FROM far."It's odd" WHERE "Odd ""key""" = 'x' AND lower = 'hidden';

-- A key comes back in its column's type, whatever it was compared with.
SELECT i FROM far.by_int WHERE i = ANY ('{1,5000000000}'::bigint[]);
SELECT i FROM far.by_int JOIN (VALUES (1.00), (1.5)) given (n) ON i = n;
SELECT * FROM far.by_many WHERE (n, u, d, b, c)
    = (2.5, '00000000-0000-0000-0000-000000000001', '2020-02-29', '\x0100', 'ab');
SELECT * FROM far.by_citext WHERE ci IN ('ANN', 'ann', 'bo');

-- An equality that the index does not go by gives no key.
CREATE COLLATION near.loose (provider = libc, locale = 'C');
UPDATE pg_collation SET collisdeterministic = false WHERE collname = 'loose';
SELECT test.error('SELECT FROM far.' || query) FROM (VALUES
    ($$by_int WHERE i = 1.0::float8$$),
    ($$by_citext WHERE ci = 'Ann'::text$$),
    ($$"It's odd" WHERE "Odd ""key""" = 'X' COLLATE near.loose AND lower = 'hidden'$$),
    ($$"It's odd" WHERE "Odd ""key""" = 'x '::char(2) AND lower = 'hidden'$$),
    ($$"It's odd" WHERE "Odd ""key""" = 'x'$$)
) queries (query);

-- Under a rule, = compares normalized keys, and a key comes back as it was given.
CREATE TABLE near.people (email varchar(16), spend int);
INSERT INTO near.people VALUES ('Ann@example.org', 1), ('ann@example.org', 2), ('bo@example.org', 4);
CREATE INDEX members ON near.people USING psi (email) INCLUDE (spend) WITH (normalize = 'email');
SELECT psi.grant('near.members', 'regress_partner', '{intersect,join,count,sum}');
IMPORT FOREIGN SCHEMA near LIMIT TO (members) FROM SERVER acme INTO far;
CREATE TABLE near.leads (email text PRIMARY KEY);
INSERT INTO near.leads VALUES ('   ANN@example.org'), ('ann@EXAMPLE.org'), ('cy@example.org');
SELECT m.* FROM near.leads l JOIN far.members m ON m.email = l.email ORDER BY 1, 2;
-- In a list, two spellings of one key find its rows once.
SELECT * FROM far.members WHERE email IN ('ANN@example.org', 'ann@example.org') ORDER BY 2;
SELECT spend FROM far.members WHERE email IN (SELECT email FROM near.leads) ORDER BY 1;
SELECT * FROM far.members WHERE email IN (SELECT email FROM near.leads) AND email LIKE 'ann%' ORDER BY 2;
-- A join on the key sees every spelling again.
SELECT l.email, spend FROM far.members m JOIN near.leads l USING (email)
WHERE m.email IN (SELECT email FROM near.leads) ORDER BY 1, 2;
SELECT sum(spend) FROM far.members m JOIN near.leads l USING (email)
WHERE m.email IN (SELECT email FROM near.leads);
SELECT * FROM (SELECT email::text FROM near.leads OFFSET 0) o WHERE o.email IN (
    SELECT l.email FROM near.leads l JOIN far.members m USING (email)
    WHERE m.email IN (SELECT email FROM near.leads)
) ORDER BY 1;
CREATE TABLE near.visits (id int PRIMARY KEY, email text);
INSERT INTO near.visits VALUES (1, 'bo@example.org'), (2, 'bo@example.org');
SELECT count(*) FROM near.leads o RIGHT JOIN near.visits v ON o.email = v.id::text
JOIN far.members m ON m.email = v.email WHERE v.id IN (SELECT id FROM near.visits);
SELECT count(DISTINCT email), sum(spend) FROM far.members WHERE email IN (SELECT email FROM near.leads);

SET client_min_messages = warning;
DROP SERVER acme CASCADE;
DROP SCHEMA near, far CASCADE;
DROP EXTENSION citext;
DROP ROLE regress_partner;
