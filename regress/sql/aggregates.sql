-- Weighted sums, and sums at the edges of each type, beside plain SQL.
CREATE TABLE t (
    key text, small smallint, medium int, big bigint, money numeric(12,2), wide numeric(64,4),
    coarse numeric(5,-3), free numeric, double float8
);
CREATE INDEX i ON t USING psi (key) INCLUDE (small, medium, big, money, wide, coarse, free, double)
    WITH (scale = 3);
INSERT INTO t
SELECT key, 32767, 2147483647, 9223372036854775807, 9999999999.99, 1e60 - 0.0001, 99999000,
    1e25 - 0.001, 1e15
FROM unnest('{top,top,top,both}'::text[]) key
UNION ALL
SELECT key, -32768, -2147483648, -9223372036854775808, -9999999999.99, 0.0001 - 1e60, -99999000,
    0.001 - 1e25, -0.125
FROM unnest('{bottom,bottom,bottom,both}'::text[]) key;

CREATE FUNCTION pg_temp.plain(value text, keys text[]) RETURNS numeric LANGUAGE plpgsql AS $$
DECLARE
    total numeric;
BEGIN
    EXECUTE format('SELECT sum(%I::numeric) FROM t WHERE key = ANY ($1)', value) INTO total USING keys;
    RETURN total;
END
$$;
SELECT value, bool_and(psi.sum('i', keys, value) = pg_temp.plain(value, keys)) AS exact
FROM unnest('{small,medium,big,money,wide,coarse,free,double}'::text[]) value,
    (VALUES ('{top}'::text[]), ('{bottom,both}')) given (keys)
GROUP BY value ORDER BY value;

-- A repeated key counts with each of its weights; a NULL key or weight adds nothing.
CREATE TABLE leads (key text, weight numeric);
INSERT INTO leads VALUES ('top', 0.5), (NULL, 3), ('bottom', -2), ('top', 1.25), ('both', NULL), ('z', 9);
SELECT psi.sum('i', array_agg(key), 'money', array_agg(weight)) AS private,
    (SELECT sum(money * weight) FROM t JOIN leads USING (key)) AS plain,
    psi.sum('i', array_agg(key), '*', array_agg(weight)) AS private_rows,
    (SELECT sum(weight) FROM t JOIN leads USING (key)) AS plain_rows
FROM leads;
SELECT test.error(format('SELECT psi.sum(''i'', ''{top,both}''::text[], %s)', arguments))
FROM (VALUES
    ($$'money', '{1}'$$), ($$'money', '{1,NaN}'$$), ($$'wide', '{1,2}'$$),
    ($$'money', '{1,2}', protocol => 'pepsi'$$)
) given (arguments);
DROP TABLE t, leads;
