-- The lines that speak of ranks in and around one occurrence of an incident, as a JSON list of Line for each stream.
WITH told AS (
    SELECT stream, first_line, last_line FROM state.episodes
    WHERE incident = $incident AND coalesce((detail ->> '$.draft.job.slurm_job') = $slurm_job, true)
    QUALIFY crash = $crash OR abs(epoch(time) - $time) <= $within
        OR (row_number() OVER (PARTITION BY stream ORDER BY first_line) = 1 AND (time IS NULL OR $time IS NULL))
), spans AS (
    SELECT stream, min(first_line) AS first, max(last_line) AS last FROM told GROUP BY stream
)
SELECT stream, to_json(list({line} ORDER BY line))::VARCHAR
FROM log_lines JOIN spans USING (stream)
WHERE (time IS NULL OR time >= to_timestamp($earliest)) AND CASE
    WHEN signal LIKE '%"world_size":%' THEN line <= last
    -- A repeat belongs to the line that it repeats, unless it came much later.
    WHEN repeats IS NOT NULL THEN repeats BETWEEN first AND last AND coalesce(epoch(time) <= $time + $within, true)
    ELSE line BETWEEN first AND last + $after AND (signal LIKE '%"fields":%' OR text LIKE '%rank %:%' OR text LIKE '%exitcode %')
END
GROUP BY stream
UNION ALL
SELECT source, lines FROM state.alike_logs SEMI JOIN spans USING (stream)
ORDER BY stream
