-- Rules make several spellings one key, on both sides.
SELECT value, rule, psi.normalize(value, rule, 'DE') FROM (VALUES
    (' Ann ', 'none'), (' Straße ', 'casefold'), ('A.nn+news@GMail.com', 'email'),
    ('A.nn+news@example.org', 'email'), ('030 123456', 'phone'), ('no number', 'phone'),
    (NULL, 'email')
) given (value, rule);
SELECT psi.normalize('a', 'soundex');
SELECT psi.normalize('1', 'phone', 'Atlantis');

CREATE TABLE t (email text, phone text, amount int);
INSERT INTO t VALUES ('Ann@Example.org', '030 123456', 1), (' ann@example.org', 'no number', 2);
CREATE INDEX emails ON t USING psi (email) INCLUDE (amount) WITH (normalize = 'email');
CREATE INDEX phones ON t USING psi (phone) WITH (normalize = 'phone', phone_region = 'DE');
CREATE INDEX contacts ON t USING psi (email, phone) WITH (normalize = 'email, none');
SELECT name, keys, skipped, "normalize", phone_region FROM psi.indexes ORDER BY name;
SELECT psi.count('emails', '{ANN@example.org, ann@example.org}');
SELECT psi.sum('emails', '{ANN@example.org, ann@example.org}', 'amount');
SELECT * FROM psi.intersect('phones', '{+49 30 123456, 030/123456, no number}');
SELECT psi.count('contacts', ARRAY[('ANN@example.org', 'no number'), ('ann@example.org', '030123456')]);

-- Another spelling of the same key is no change.
UPDATE t SET email = upper(email);
SELECT pending FROM psi.indexes WHERE name = 'emails';
DROP TABLE t;
