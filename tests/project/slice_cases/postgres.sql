-- case: casts and intervals
-- reads: iso 03-03 to 03-09
CREATE TABLE t AS
SELECT id FROM iso WHERE dt > '${day}'::date - interval '1 week' AND dt < '${day}'::date + 1;

-- case: to_char and to_date
-- reads: days 02-09
CREATE TABLE t AS
SELECT id FROM days WHERE ds = to_char(to_date('${bizdate}', 'YYYYMMDD') - interval '1 month', 'YYYYMMDD');

-- case: a CTE of parameters
-- reads: iso 03-01 to 03-09
CREATE TABLE t AS
WITH p AS (SELECT DATE '${day}' AS last_day)
SELECT id FROM iso, p WHERE dt BETWEEN date_trunc('month', last_day) AND p.last_day;

-- case: Airflow's ds
-- reads: iso 03-08 to 03-10
CREATE TABLE t AS
SELECT id FROM iso WHERE dt BETWEEN '{{ macros.ds_add(ds, -2) }}' AND '{{ ds }}';

-- case: other Jinja
-- reads: iso unproved
CREATE TABLE t AS
SELECT id FROM iso WHERE dt <= '{{ params.last }}';

-- case: USING
-- write: whole, dated
-- reads: days 03-09
CREATE TABLE t AS
SELECT id FROM raw a JOIN days b USING (ds) WHERE a.ds = '${bizdate}';

-- case: a DELETE of the day
-- write: slice
DELETE FROM t WHERE dt = '${day}';
INSERT INTO t SELECT * FROM raw;

-- case: a DELETE of the day's times
-- write: slice
DELETE FROM t WHERE at >= '${day}' AND at < '${day}'::date + 1;
INSERT INTO t SELECT * FROM raw;

-- case: a reload of three days
-- write: merge, by day
DELETE FROM t WHERE dt BETWEEN '${yyyy-mm-dd-2}' AND '${day}';
INSERT INTO t SELECT * FROM raw;

-- case: a DELETE from the day on
-- write: merge
DELETE FROM t WHERE dt >= '${day}';
INSERT INTO t SELECT * FROM raw;

-- case: a DELETE by key
-- write: merge
DELETE FROM t USING raw WHERE t.id = raw.id;
INSERT INTO t SELECT * FROM raw;

-- case: a DELETE of old days
-- write: append, by day
DELETE FROM t WHERE dt < '${yyyy-mm-dd-30}';
INSERT INTO t SELECT * FROM iso WHERE dt = '${day}';

-- case: a DELETE of another day than it inserts
-- write: append, by day
DELETE FROM t WHERE dt = '${yyyy-mm-dd-7}';
INSERT INTO t (id, dt) SELECT id, '${day}' FROM raw;

-- case: a DELETE after the INSERT
-- write: append
INSERT INTO t SELECT * FROM raw;
DELETE FROM t WHERE n < 0;

-- case: a DELETE of its own fixed part
-- write: whole
DELETE FROM t WHERE source = 'web';
INSERT INTO t SELECT * FROM raw;

-- case: TRUNCATE, and an UPDATE that adds up after it
-- write: whole
TRUNCATE t;
INSERT INTO t SELECT * FROM raw;
UPDATE t SET n = n + 1;

-- case: an UPDATE of the day
-- write: merge, by day
UPDATE t SET n = 0 WHERE dt = '${day}';

-- case: an UPDATE that adds up
-- write: cumulative
UPDATE t SET n = t.n + s.n FROM raw s WHERE s.id = t.id;

-- case: ON CONFLICT
-- write: merge
-- reads: iso 03-09
INSERT INTO t SELECT * FROM iso WHERE dt = '${day}' ON CONFLICT (id) DO UPDATE SET n = excluded.n + 1;

-- case: DO NOTHING
-- write: merge, skips
INSERT INTO t SELECT * FROM raw ON CONFLICT DO NOTHING;

-- case: NOT EXISTS
-- write: merge, skips
INSERT INTO t SELECT * FROM raw s WHERE NOT EXISTS (SELECT 1 FROM t WHERE t.id = s.id);

-- case: an anti-join
-- write: merge, skips
INSERT INTO t SELECT s.* FROM raw s LEFT JOIN t o ON o.id = s.id WHERE o.id IS NULL;

-- case: a high-water mark
-- write: merge, skips
INSERT INTO t SELECT * FROM raw WHERE id > (SELECT coalesce(max(id), 0) FROM t);

-- case: a view reads no rows
-- write: whole
-- reads: nothing
CREATE OR REPLACE VIEW t AS SELECT * FROM iso;

-- case: a look at its own result
-- write: slice
-- reads: nothing
DELETE FROM t WHERE dt = '${day}';
INSERT INTO t SELECT * FROM raw;
SELECT count(*) FROM t;

-- case: a write inside WITH
-- write: unknown
WITH gone AS (DELETE FROM t WHERE n < 0 RETURNING *) SELECT count(*) FROM gone;

-- case: an upsert with its own day in the key
-- write: merge, by day
-- reads: iso 03-09
INSERT INTO t (dt, id) SELECT dt, id FROM (TABLE iso) s WHERE dt = '${day}'
ON CONFLICT (dt, id) DO UPDATE SET n = excluded.n;

-- case: a first run takes only the columns of a query
-- write: slice
CREATE TABLE IF NOT EXISTS t AS SELECT * FROM raw WHERE 1=0;
DELETE FROM t WHERE dt = '${day}';
INSERT INTO t SELECT * FROM raw;

-- case: the same with LIMIT
-- write: slice
CREATE TABLE IF NOT EXISTS t AS SELECT * FROM raw limit 0;
DELETE FROM t WHERE dt = '${day}';
INSERT INTO t SELECT * FROM raw;

-- case: a first run takes rows too
-- write: merge, skips
CREATE TABLE IF NOT EXISTS t AS SELECT * FROM raw LIMIT 10;
DELETE FROM t WHERE dt = '${day}';
INSERT INTO t SELECT * FROM raw;
