-- Options are checked when they are set, and a role cannot borrow the server's credentials.
\set VERBOSITY terse
CREATE SERVER bad FOREIGN DATA WRAPPER psi OPTIONS (hots 'x');
CREATE SERVER bad FOREIGN DATA WRAPPER psi OPTIONS (password 'x');
CREATE SERVER bad FOREIGN DATA WRAPPER psi OPTIONS (user 'x');
CREATE SERVER bad FOREIGN DATA WRAPPER psi OPTIONS (client_encoding 'LATIN1');
CREATE SERVER bad FOREIGN DATA WRAPPER psi OPTIONS (replication 'true');
CREATE SERVER bad FOREIGN DATA WRAPPER psi OPTIONS (keep_connections 'perhaps');
ALTER FOREIGN DATA WRAPPER psi OPTIONS (host 'x');

CREATE ROLE regress_partner LOGIN;
CREATE ROLE regress_analyst;
CALL test.loopback('acme', 'regress_partner');
ALTER USER MAPPING FOR CURRENT_USER SERVER acme OPTIONS (host 'x');
\set VERBOSITY default
CREATE FOREIGN TABLE f (k text) SERVER acme OPTIONS (table_name 'i');
CREATE FOREIGN TABLE f (k text) SERVER acme OPTIONS (protocol 'rot13');
CREATE FOREIGN TABLE f (k text OPTIONS (key 'first')) SERVER acme;

CREATE TABLE t (k text, v int);
INSERT INTO t VALUES ('a', 1), ('a', 2), ('b', 4);
CREATE INDEX i ON t USING psi (k) INCLUDE (v);
SELECT psi.grant('i', 'regress_partner', '{intersect,join,count,sum,weighted_sum}');

-- The four functions.
SELECT * FROM psi.intersect('i', ARRAY['z', 'a', NULL, 'a'], server => 'acme');
SELECT * FROM psi.join('i', ARRAY['a', 'z'], '{v}', server => 'acme') ORDER BY payload;
SELECT psi.count('i', ARRAY['a', 'b', 'z'], server => 'acme', protocol => 'filter'),
    psi.sum('i', ARRAY['a', 'z'], 'v', server => 'acme'),
    psi.sum('i', ARRAY['a', 'b'], 'v', '{10,100}', server => 'acme');
SELECT psi.count('missing', ARRAY['a'], server => 'acme');
CREATE FOREIGN DATA WRAPPER other;
CREATE SERVER elsewhere FOREIGN DATA WRAPPER other;
SELECT psi.count('i', ARRAY['a'], server => 'elsewhere');
DROP FOREIGN DATA WRAPPER other CASCADE;

-- A table that is declared by hand must have the index's key.
CREATE FOREIGN TABLE f (k text, v int) SERVER acme OPTIONS (index 'i');
SELECT * FROM f WHERE k = 'b';
ALTER FOREIGN TABLE f ALTER k OPTIONS (key 'true');
SELECT * FROM f WHERE k = 'b';
ALTER FOREIGN TABLE f RENAME k TO letter;
SELECT * FROM f WHERE letter = 'b';
ALTER FOREIGN TABLE f ALTER letter OPTIONS (column_name 'k'), ALTER letter TYPE int;
SELECT * FROM f WHERE letter = 1;
ALTER FOREIGN TABLE f ALTER letter TYPE text;
INSERT INTO f VALUES ('c', 8);

-- An ordinary role needs USAGE, a mapping and a password that the server asks for.
CREATE VIEW through_owner AS SELECT * FROM f;
GRANT SELECT ON f, through_owner TO regress_analyst;
SET ROLE regress_analyst;
CREATE SERVER own FOREIGN DATA WRAPPER psi;
SELECT psi.count('i', ARRAY['a'], server => 'acme');
\set VERBOSITY sqlstate
SELECT * FROM f WHERE letter = 'b';
\set VERBOSITY default
SELECT * FROM through_owner WHERE letter = 'b';
RESET ROLE;
GRANT USAGE ON FOREIGN DATA WRAPPER psi TO regress_analyst;
GRANT USAGE ON FOREIGN SERVER acme TO regress_analyst;
SET ROLE regress_analyst;
CREATE USER MAPPING FOR CURRENT_USER SERVER acme OPTIONS (user 'regress_partner');
SELECT * FROM f WHERE letter = 'b';
ALTER USER MAPPING FOR CURRENT_USER SERVER acme OPTIONS (password '');
SELECT * FROM f WHERE letter = 'b';
ALTER USER MAPPING FOR CURRENT_USER SERVER acme OPTIONS (SET password 'never asked for');
SELECT * FROM f WHERE letter = 'b';
\set VERBOSITY terse
ALTER USER MAPPING FOR CURRENT_USER SERVER acme OPTIONS (password_required 'false');
ALTER USER MAPPING FOR CURRENT_USER SERVER acme OPTIONS (sslkey 'server.key');
CREATE SERVER own FOREIGN DATA WRAPPER psi OPTIONS (sslcert 'server.crt');
CREATE SERVER own FOREIGN DATA WRAPPER psi OPTIONS (passfile '.pgpass');
CREATE SERVER own FOREIGN DATA WRAPPER psi OPTIONS (service 'admin');
RESET ROLE;
ALTER USER MAPPING FOR regress_analyst SERVER acme OPTIONS (password_required 'false');
SET ROLE regress_analyst;
SELECT * FROM f WHERE letter = 'b';
RESET ROLE;

-- A superuser's connection through a mapping for PUBLIC is not lent to others.
DROP USER MAPPING FOR regress_analyst SERVER acme;
DROP USER MAPPING FOR CURRENT_USER SERVER acme;
CREATE USER MAPPING FOR PUBLIC SERVER acme OPTIONS (user 'regress_partner');
SELECT * FROM f WHERE letter = 'b';
SET ROLE regress_analyst;
SELECT * FROM f WHERE letter = 'b';
RESET ROLE;

SET client_min_messages = warning;
DROP SERVER acme CASCADE;
DROP TABLE t;
DROP OWNED BY regress_analyst;
DROP ROLE regress_partner, regress_analyst;
