-- A key is the same in every database encoding, and no byte makes a write fail.
\set original :DBNAME
CREATE DATABASE regress_windows TEMPLATE template0 ENCODING 'WIN1252' LOCALE 'C';
CREATE DATABASE regress_ascii TEMPLATE template0 ENCODING 'SQL_ASCII' LOCALE 'C';

\c regress_windows
SET client_encoding = 'UTF8';
CREATE EXTENSION pg_psi;
CREATE TABLE t (key text, "café" text);
CREATE INDEX "clés" ON t USING psi (key) INCLUDE ("café") WITH (normalize = 'casefold');
-- The byte 0x81 stands for no character.
INSERT INTO t VALUES ('Café', '5 €'), (E'\x81', NULL), ('odd', E'é\x81é'), (repeat('É', 100000), NULL);
SELECT name, keys, skipped FROM psi.indexes;
SELECT * FROM psi.join('clés', ARRAY['CAFÉ', 'cafe', E'\x81'], '{café}');
SELECT psi.count('clés', ARRAY[repeat('é', 100000)]), psi.normalize('ÉTÉ', 'casefold');
SELECT psi.count('thé', '{a}');
DELETE FROM t WHERE key <> 'Café';
SELECT * FROM psi.verify('"clés"');

\c regress_ascii
SET client_encoding = 'UTF8';
CREATE EXTENSION pg_psi;
CREATE TABLE t (key text, note text);
INSERT INTO t VALUES (E'caf\xe9', NULL);
CREATE INDEX i ON t USING psi (key) INCLUDE (note);
INSERT INTO t VALUES ('café', E'\xff'), (E'\xc3', NULL);
SELECT keys, skipped FROM psi.indexes;
SELECT psi.count('i', ARRAY['café', E'caf\xe9']);
DELETE FROM t;
SELECT * FROM psi.verify('i');

\c :original
DROP DATABASE regress_windows;
DROP DATABASE regress_ascii;
