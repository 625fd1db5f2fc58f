-- A query is answered only in the transaction chained to the one that opened it and committed.
CREATE ROLE regress_partner;
CREATE TABLE t (key text);
CREATE INDEX i ON t USING psi (key);
SELECT psi.grant('i', 'regress_partner', '{intersect}');
SELECT build FROM psi.builds \gset
\set greet 'SELECT test.greet() = :''build'' AS answered;'
\set VERBOSITY terse
SET ROLE regress_partner;
BEGIN;
SELECT test.open('i');
COMMIT AND CHAIN;
:greet
SELECT length(psi.exchange(test.message(1, '\x02'))) > 0 AS answered;
COMMIT AND CHAIN;
:greet
ROLLBACK;

-- Not committed; rolled back; not chained; chained but unused; opened in a savepoint.
BEGIN;
SELECT test.open('i');
:greet
ROLLBACK;
BEGIN;
SELECT test.open('i');
ROLLBACK AND CHAIN;
:greet
ROLLBACK;
SELECT test.open('i');
:greet
BEGIN;
SELECT test.open('i');
COMMIT AND CHAIN;
COMMIT AND CHAIN;
:greet
ROLLBACK;
SELECT test.error($$SELECT test.open('i')$$);

-- An error ends the query, even if a savepoint catches it.
BEGIN;
SELECT test.open('i');
COMMIT AND CHAIN;
SELECT test.error($$SELECT psi.exchange(substr(test.message(0, '\x00'), 1, 15))$$);
SELECT test.error('SELECT test.greet()');
SELECT test.open('i');
COMMIT AND CHAIN;
:greet
SELECT test.error('SELECT test.greet()');
COMMIT;
SELECT psi.open('i', substr(test.request(psi.describe('i')), 1, 20));
SELECT psi.open('i', convert_to(repeat('x', 70000000), 'UTF8'));

-- The query is its opener's, and the grant must still be there when it starts.
BEGIN;
SELECT test.open('i');
COMMIT AND CHAIN;
RESET ROLE;
:greet
ROLLBACK;
BEGIN;
SELECT test.open('i');
RESET ROLE;
SELECT psi.revoke('i', 'regress_partner');
SET ROLE regress_partner;
COMMIT AND CHAIN;
:greet
ROLLBACK;
RESET ROLE;

-- It cannot outlive its build.
BEGIN;
SELECT test.open('i');
COMMIT AND CHAIN;
:greet
TRUNCATE t;
SELECT psi.exchange(test.message(1, '\x02'));
ROLLBACK;
DROP TABLE t;
DROP ROLE regress_partner;
