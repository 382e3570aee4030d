-- One row for each work and subject: medians at :small and :large keys, and the
-- ratio to the work's baseline at the largest size that both were measured at.
\pset footer off
WITH medians AS (
    SELECT work, subject, unit, keys, min(position) AS position,
           percentile_cont(0.5) WITHIN GROUP (ORDER BY value) AS value
    FROM results GROUP BY work, subject, unit, keys),
compared AS (
    SELECT m.*, m.value / nullif(baseline.value, 0) AS ratio,
           min(m.position) OVER (PARTITION BY m.work) AS work_position,
           round(m.value::numeric, CASE WHEN m.value >= 100 OR m.value = round(m.value) THEN 0 WHEN m.value >= 10 THEN 1 ELSE 2 END) AS shown
    FROM medians AS m
    LEFT JOIN medians AS baseline
        ON (baseline.work, baseline.keys) = (m.work, m.keys) AND baseline.subject LIKE '*%' AND m.subject NOT LIKE '*%')
SELECT work, ltrim(subject, '*') AS subject,
       max(shown) FILTER (WHERE keys = :small) AS :"small",
       max(shown) FILTER (WHERE keys = :large) AS :"large", unit,
       (array_agg(CASE WHEN ratio >= 1 THEN round(ratio::numeric, 2) || ' times'
                       WHEN ratio > 0 THEN '1/' || round(1 / ratio::numeric, 1) END ORDER BY keys DESC))[1] AS ratio
FROM compared
GROUP BY work, subject, unit
ORDER BY min(work_position), subject NOT LIKE '*%', min(position);
