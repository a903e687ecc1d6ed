-- The culprits that an incident's other logs name, where no job is recorded: a JSON list of Culprit for each log.
WITH own AS (
    SELECT stream, key = crash AS leads, signature, detail -> '$.draft.culprits' AS culprits FROM state.episodes
    WHERE incident = $incident AND (detail -> '$.owner') IS NULL AND culprits IS NOT NULL
)
SELECT culprits FROM own WHERE leads AND stream != $stream
UNION ALL
SELECT json_array(json_merge_patch(culprits -> 0, {'rank': rank}))
FROM own JOIN state.alike_logs USING (stream)
WHERE leads OR signature = $signature
