-- This source's medians over those of the earlier commit.  Subjects without bloomx show the noise.
\pset footer off
SELECT m.work, m.subject, rounded(earlier.value) AS earlier, rounded(m.value) AS now, m.unit,
       round((m.value / nullif(earlier.value, 0))::numeric, 2) AS ratio
FROM medians AS m,
LATERAL (SELECT percentile_cont(0.5) WITHIN GROUP (ORDER BY value) FROM earlier_results AS e
         WHERE (e.keys, e.work, ltrim(e.subject, '*')) = (m.keys, m.work, m.subject)) AS earlier (value)
WHERE earlier.value IS NOT NULL
ORDER BY m.position;
