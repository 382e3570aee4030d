-- One row for each work and subject, with its ratio to the work's baseline, which
-- comes first, and to the best of the three indexes.  Lower is better.
CREATE FUNCTION ratio(value float8, other float8) RETURNS text LANGUAGE sql IMMUTABLE
RETURN CASE WHEN other = 0 THEN NULL
            WHEN value >= other THEN rounded(value / other) || ' times'
            WHEN value > 0 THEN '1/' || rounded(other / value) END;

\pset footer off
SELECT m.work, m.keys, m.subject, rounded(m.value) AS value, m.unit,
       CASE WHEN m.is_baseline THEN 'baseline' ELSE ratio(m.value, baseline.value) END AS "to the baseline",
       CASE WHEN m.subject = best.subject THEN 'best peer' ELSE ratio(m.value, best.value) END AS "to the best peer"
FROM medians AS m
LEFT JOIN medians AS baseline ON baseline.work = m.work AND baseline.is_baseline
LEFT JOIN (SELECT DISTINCT ON (work) work, subject, value FROM medians
           WHERE subject IN ('unique B-tree', 'unique B-tree on a hash', 'hash index')
           ORDER BY work, value) AS best ON best.work = m.work
ORDER BY min(m.position) OVER (PARTITION BY m.work), NOT m.is_baseline, m.position;
