-- The tables that no batch defines. Those in `recent` are sealed into Parquet, like the batches' tables.
CREATE TABLE IF NOT EXISTS recent.log_lines (
    time TIMESTAMPTZ, host VARCHAR, source VARCHAR, line BIGINT, text VARCHAR,
    writer VARCHAR, pid BIGINT, level VARCHAR, signal VARCHAR,
    stream VARCHAR, message_at INTEGER, uptime_s DOUBLE, count BIGINT, repeats BIGINT
);

-- The lowest and the highest of each card's readings in a minute, which minutes.sql adds when samples are sealed.
CREATE TABLE IF NOT EXISTS recent.gpu_minutes (
    time TIMESTAMPTZ, host VARCHAR, gpu_uuid VARCHAR, extreme VARCHAR, temperature_c DOUBLE, memory_temperature_c DOUBLE,
    power_w DOUBLE, power_limit_w DOUBLE, fan_percent DOUBLE, utilization_percent DOUBLE, memory_used_bytes BIGINT,
    sm_clock_mhz BIGINT, ecc_corrected BIGINT, ecc_uncorrected BIGINT, pcie_replays BIGINT
);

-- One row for a job on each of its hosts. `job` is the id of the whole, and `detail` its JobStatus as JSON.
CREATE TABLE IF NOT EXISTS state.jobs (time TIMESTAMPTZ, host VARCHAR, id VARCHAR, job VARCHAR, updated TIMESTAMPTZ, detail VARCHAR);
CREATE TABLE IF NOT EXISTS recent.job_history AS FROM state.jobs LIMIT 0;

-- `detail` is a Stacks event as JSON.
CREATE TABLE IF NOT EXISTS recent.stack_samples (time TIMESTAMPTZ, host VARCHAR, job VARCHAR, detail VARCHAR);

-- `detail` is a Stream as JSON: how far its lines are settled.
CREATE TABLE IF NOT EXISTS state.streams (stream VARCHAR, detail VARCHAR);

-- How many lines the tailer left out because they repeat the one at `line`.
CREATE TABLE IF NOT EXISTS state.repeats (stream VARCHAR, line BIGINT, signature VARCHAR, pci VARCHAR, count BIGINT, time TIMESTAMPTZ);

-- Saved logs that end as `stream` does. `rank` is that of the first line, and `lines` is a JSON list of Line.
CREATE TABLE IF NOT EXISTS state.alike_logs (stream VARCHAR, source VARCHAR, rank BIGINT, lines VARCHAR);

-- Each rank's latest flight-recorder dump, as a RankDump in JSON. `job` is the id on its host.
CREATE TABLE IF NOT EXISTS state.rank_dumps (key VARCHAR, job VARCHAR, time TIMESTAMPTZ, detail VARCHAR);

-- `detail` is the whole incident as JSON. The public `incidents` view spreads it into columns.
CREATE TABLE IF NOT EXISTS state.incidents (id VARCHAR, time TIMESTAMPTZ, host VARCHAR, updated TIMESTAMPTZ, detail VARCHAR);

-- What one stream says about one crash. Incidents are made of these. Those with one `crash` tell of one occurrence.
CREATE TABLE IF NOT EXISTS state.episodes (
    key VARCHAR, stream VARCHAR, first_line BIGINT, last_line BIGINT, first_counted_line BIGINT,
    time TIMESTAMPTZ, until TIMESTAMPTZ, host VARCHAR, incident VARCHAR, filed TIMESTAMPTZ,
    weight INTEGER, signature VARCHAR, died BOOLEAN, job VARCHAR, crash VARCHAR, count BIGINT, detail VARCHAR
);

-- Each producer's newest stored event. It commits with the rows, so redelivery changes nothing.
CREATE TABLE IF NOT EXISTS state.producers (
    producer VARCHAR, host VARCHAR, sequence BIGINT, boot_id VARCHAR, time TIMESTAMPTZ, monotonic_s DOUBLE, heartbeat VARCHAR
);

-- One row for each machine, or saved file. `record` is a MachineRecord as JSON, and `cards` a list of CardHealth.
CREATE TABLE IF NOT EXISTS state.health (machine VARCHAR, host VARCHAR, time TIMESTAMPTZ, record VARCHAR, cards VARCHAR);
