-- Stretches of streams, by their place in the lists: each with the last banner of each kind above it, as a JSON list of
-- Line.
SELECT place, to_json(list({line} ORDER BY line))
FROM (
    FROM log_lines
    JOIN (
        SELECT generate_subscripts($streams, 1) - 1 AS place, unnest($streams) AS stream, unnest($firsts) AS first,
            unnest($lasts) AS last, to_timestamp(unnest($earliest)) AS earliest
    ) USING (stream)
    WHERE line <= last AND repeats IS NULL AND (line >= first OR signal LIKE '%"means":"banner"%')
        -- The last term spares reading old files.
        AND (time IS NULL OR time >= earliest) AND (time IS NULL OR time >= to_timestamp(list_min($earliest)))
    QUALIFY line >= first
        OR row_number() OVER (PARTITION BY place, signal ->> 'signature', writer, line >= first ORDER BY line DESC) = 1
)
GROUP BY place
