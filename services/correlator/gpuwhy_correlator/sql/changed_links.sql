-- The cards with an NVLink whose state or error count does not stand still.
SELECT gpu_uuid FROM readings WHERE $during AND metric IN ('nvlink_active', 'nvlink_errors_total')
GROUP BY 1, part, metric
HAVING min(value) < max(value)
