-- The cards with an error counter that does not stand still. Only theirs are worth putting in order.
SELECT gpu_uuid FROM gpu_samples WHERE $during GROUP BY 1
HAVING min(ecc_corrected) < max(ecc_corrected) OR min(ecc_uncorrected) < max(ecc_uncorrected)
    OR min(remapped_rows) < max(remapped_rows) OR min(remap_pending) < max(remap_pending)
    OR min(remap_failed) < max(remap_failed) OR min(pcie_replays) < max(pcie_replays)
    OR min(pcie_errors) < max(pcie_errors)
