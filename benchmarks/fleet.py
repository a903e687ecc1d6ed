"""One correlator on one core, taking 4,096 cards at 10 Hz through NATS, with 15 minutes already stored.

Meanwhile one host logs a failure every second or two. The run spans a thorough look and several sealings.
`--scale` lengthens it, since more cards would take more correlators. At 10, failures fill the rules' whole window.
"""

import asyncio
import os
import time
from concurrent.futures import ProcessPoolExecutor
from itertools import cycle
from statistics import median

import orjson
from harness import figure, options, scratch
from harness.failures import delays, empty_logs, p99
from harness.readings import columns, fill_window
from harness.usage import cpu_s, pss_mb

from gpuwhy_schemas import subjects
from rig.nats import NatsServer
from rig.recorder import GPUWHY, Recorder

CARDS_A_HOST = 8


def event(host, second, now, readings):
    body = readings | {
        "kind": "gpu_samples",
        "time": [round(now - 1 + tick / 10, 3) for tick in range(10) for _ in range(CARDS_A_HOST)],
        "gpu_uuid": [f"GPU-{host * CARDS_A_HOST + card:08x}{readings['gpu_uuid'][0][12:]}" for card in range(8)] * 10,
    }
    envelope = {"producer": f"collector-{host}", "sequence": second + 1, "host": f"host{host}", "boot_id": "1"}
    return orjson.dumps(envelope | {"time": now, "monotonic_s": second, "body": body})


async def send(client):
    """For each second, how many seconds of messages were waiting, in NATS or still to be sent."""
    stream, lags = client.jetstream(), []
    readings = cycle([columns(second, 1, CARDS_A_HOST) for second in range(61)])
    start = time.time()
    for second in range(given.seconds):
        await asyncio.sleep(start + second - time.time())
        consumer = max(await stream.consumers_info(subjects.STREAM), key=lambda each: each.created)
        lags.append(consumer.num_pending / hosts + time.time() - start - second)
        events = (event(host, second, start + second, next(readings)) for host in range(hosts))
        subject = subjects.events_subject("fleet", "collector")
        await asyncio.gather(*(stream.publish(subject, each, timeout=30) for each in events))
    return lags


def time_failures(logs, snapshot, until):
    return list(delays((log for log in logs if time.monotonic() < until), snapshot, apart_s=1))


given = options(__doc__, cards=4096, seconds=90)
given.seconds *= given.scale
folder, hosts = scratch(), given.cards // CARDS_A_HOST
fill_window(folder / "data", hosts * CARDS_A_HOST)
logs, signatures = empty_logs(folder, given.seconds)
node = {"GPUWHY_SIGNATURES": signatures, "GPUWHY_HOST": "host0"}
one_core = ["taskset", "--cpu-list", str(max(os.sched_getaffinity(0))), *GPUWHY]
with (
    NatsServer(folder / "nats") as server,
    Recorder(folder / "data", "--nats", server.url, command="correlator", launcher=one_core) as correlator,
    Recorder(folder / "node", "--nats", server.url, "--log", folder / "logs", command="tailer", env=node),
    ProcessPoolExecutor(1) as client,  # A thread would wait for the sender.
):
    correlator.wait_for_rows("FROM services WHERE service = 'tailer'")
    ((before,),) = (row.values() for row in correlator.query("SELECT count(*) FROM gpu_samples"))
    spent = -cpu_s(correlator.process)
    timed = client.submit(time_failures, logs, folder / "data/gpuwhy.duckdb", time.monotonic() + given.seconds)
    lags = server.call(send)
    spent += cpu_s(correlator.process)
    sent = before + hosts * CARDS_A_HOST * 10 * given.seconds
    correlator.wait_for_rows(f"SELECT 1 FROM gpu_samples HAVING count(*) = {sent}")
    figure(f"CPU for {hosts * CARDS_A_HOST:,} cards", "% of a core", 100 * spent / given.seconds, most=100)
    figure("PSS", "MB", pss_mb([correlator.process]))
figure("Lag at its worst", "s", max(lags))
figure("Lag at its least in the last 30 s", "s", min(lags[-30:]), most=1)
seconds = timed.result()
figure("Line to incident: median", "s", median(seconds))
figure(f"Line to incident: p99 of {len(seconds)}", "s", p99(seconds), most=1)
