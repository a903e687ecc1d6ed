-- The join: each card's samples around the failure at $time, in steps of 0.1 s for its last ten seconds, 5 s
-- before them and 1 s after it. A step keeps its worst value. Each reading comes as a list, in time order.
-- A sample with no range of power is its own lowest and highest. `counters` differs if any error counter does.
WITH ratings AS (
    -- Laptops often state no limit, and none of their cards is rated above 175 W.
    SELECT gpu_uuid, max(greatest(default_power_limit_w, max_power_limit_w)) AS rated_w,
        max(175) FILTER (name ILIKE '%laptop%') AS laptop_w
    FROM gpu_inventory
    GROUP BY 1
), checked AS (
    -- A card may draw three times its rating for 100 µs only, so a reading that high is a faulty sensor's.
    SELECT *, epoch(time) - $time AS age,
        hash(ecc_corrected, ecc_uncorrected, remapped_rows, remap_pending, remap_failed, pcie_replays, pcie_errors) AS counters,
        3 * coalesce(nullif(greatest(rated_w, power_limit_w), 0), laptop_w) AS impossible_w
    FROM gpu_samples LEFT JOIN ratings USING (gpu_uuid)
    WHERE $during
), cleaned AS (
    SELECT * EXCLUDE (power_w, power_min_w, power_max_w),
        if(power_w > impossible_w, NULL, power_w) AS power_w,
        if(power_min_w > impossible_w, NULL, power_min_w) AS low_w,
        if(power_max_w > impossible_w, NULL, power_max_w) AS high_w,
        if(greatest(power_w, power_max_w) > impossible_w, greatest(power_w, power_max_w), NULL) AS false_w
    FROM checked
), steps AS (
    SELECT gpu_uuid, epoch(max(time)) AS time,
        max(COLUMNS('temperature_c|^power_(limit_)?w|utilization|memory_used|fan_target')), min(COLUMNS('fan_percent|sm_clock')),
        max(fan_manual)::INTEGER AS fan_manual, max(pcie_width) AS pcie_width, max(false_w) AS false_power_w,
        min(least(power_w, low_w)) AS power_min_w, max(greatest(power_w, high_w)) AS power_max_w,
        max(high_w - low_w) AS power_swing_w, bit_or(clock_event_reasons) AS clock_event_reasons,
        min(counters) AS counters_low, max(counters) AS counters_high
    FROM cleaned
    GROUP BY gpu_uuid, CASE WHEN age > 1 THEN ceil(age) WHEN age > -10 THEN ceil(age * 10) / 10 ELSE ceil(age / 5) * 5 END
)
SELECT gpu_uuid, list(COLUMNS(* EXCLUDE gpu_uuid)) FROM (FROM steps ORDER BY time) GROUP BY 1
