"""The compose stack under a real engine, started from a copy of the checkout by a user who is not root."""

import json
import os
import shutil
import socket
import subprocess
import sys
import tempfile
import urllib.request
import uuid
from pathlib import Path

import duckdb
import psutil
import pytest

from rig.journal import SystemLogs
from rig.nvml import BUSY, Nvml
from rig.recorder import GPUWHY, query, wait_for

pytestmark = [pytest.mark.compose, pytest.mark.timeout(900)]

PROJECT = Path(__file__).parents[2]
USER = os.geteuid() or 54321


def docker(*words):
    return subprocess.run(["docker", *words], capture_output=True, text=True, check=True).stdout.strip()


class Checkout:
    def __init__(self, folder):
        self.folder, self.data = folder, folder / "data"
        self.name = f"gpuwhy-test-{uuid.uuid4().hex[:8]}"
        self._files = ["compose.yaml"]
        self._env = {}
        for part in ("schemas", "bus", "services", "cli", "deploy"):
            shutil.copytree(PROJECT / part, folder / part, ignore=shutil.ignore_patterns("__pycache__"))
        for file in ("compose.yaml", "Dockerfile", ".dockerignore", "pyproject.toml", "constraints.txt", "README.md"):
            shutil.copy(PROJECT / file, folder)
        for path in (folder, folder / "compose.yaml"):
            os.chown(path, USER, -1)

    def command(self, *words, user=USER, python=False):
        """As a member of the engine's group. Python may live in root's home, so it alone may read everything."""
        if os.geteuid():
            return list(words)
        engine = Path(docker("context", "inspect", "-f", "{{.Endpoints.docker.Host}}").removeprefix("unix://"))
        reading = ["--inh-caps=+dac_read_search", "--ambient-caps=+dac_read_search"] * python
        return ["setpriv", f"--reuid={user}", f"--regid={user}", f"--groups={engine.stat().st_gid}", *reading, *words]

    def run(self, *words, check=True, **who):
        env = os.environ | {"PWD": str(self.folder), "HOME": str(self.folder)} | self._env
        done = subprocess.run(self.command(*words, **who), cwd=self.folder, env=env, capture_output=True, text=True)
        assert not (check and done.returncode), done.stdout + done.stderr
        return done

    def compose(self, *words, **options):
        files = [f"--file={file}" for file in self._files]
        return self.run("docker", "compose", "--project-name", self.name, *files, *words, **options).stdout

    def up(self, overlay=None, observers="", nats="", **env):
        """Apart from a real stack on this engine, and with health checks that come sooner."""
        quick = "healthcheck: {interval: 10s, start_period: 5m}"
        own = {"prepare": "", "nats": f"{quick}, {nats}", "correlator": quick}
        own |= dict.fromkeys(("collector", "tailer"), f"{quick}, {observers}")
        own["web"] = f'{quick}, ports: !override ["127.0.0.1::8917"]'
        lines = [f"  {service}: {{image: gpuwhy-test, {rest}}}" for service, rest in own.items()]
        (self.folder / "test.yaml").write_text("\n".join(["services:", *lines]))
        self._files += [f"deploy/compose.{overlay}.yaml"] * bool(overlay) + ["test.yaml"]
        self._env = env
        self.compose("up", "--build", "--wait")

    def incidents(self):
        return json.loads(self.compose("exec", "correlator", "gpuwhy", "incidents", "--json"))["incidents"]


@pytest.fixture
def checkout():
    try:
        docker("info")
    except (OSError, subprocess.CalledProcessError):
        pytest.skip("no Docker engine")
    # pytest's own folders are closed to other users.
    with tempfile.TemporaryDirectory() as folder:
        Path(folder).chmod(0o755)
        checkout = Checkout(Path(folder))
        yield checkout
        print(checkout.compose("logs", check=False))
        checkout.compose("down", "--volumes")


def with_stand_ins(checkout, *volumes):
    """A folder in place of the host's /, and the stand-in NVML in place of NVIDIA's runtime."""
    system, nvml = SystemLogs(checkout.folder / "host"), Nvml(checkout.folder / "nvml")
    mounts = json.dumps(["./host:/host:ro", "./nvml:/nvml", *volumes])
    return system, nvml, f"volumes: {mounts}, environment: {{LD_LIBRARY_PATH: /nvml}}, deploy: !reset null"


def test_the_demo_is_for_the_user_who_started_it(checkout):
    checkout.up("demo")
    wait_for(lambda: [each["cause"] for each in checkout.incidents()] == ["overheating"], "the simulated failure")
    assert checkout.incidents()[0]["title"][:30] in checkout.compose("exec", "correlator", "gpuwhy", "incidents")

    assert (checkout.data.stat().st_uid, checkout.data.stat().st_mode & 0o777) == (USER, 0o700)
    assert checkout.run("find", "data", "-type", "f", "!", "-readable", "!", "-name", "web_token").stdout == ""
    if os.geteuid() == 0:
        assert "denied" in checkout.run("cat", "data/gpuwhy.duckdb", user=USER + 1, check=False).stderr
    client = "import duckdb; print(duckdb.connect('data/gpuwhy.duckdb', {}).sql('SELECT cause FROM incidents'))"
    assert "overheating" in checkout.run(sys.executable, "-c", client.format("True"), python=True).stdout
    assert "overheating" in checkout.run(*GPUWHY, "incidents", "--json", python=True).stdout

    careless = "import duckdb; duckdb.connect('data/gpuwhy.duckdb').sql('DELETE FROM state.incidents')"
    assert "denied" in checkout.run(sys.executable, "-c", careless, python=True, check=False).stderr
    killed = "import duckdb, os; held = duckdb.connect('data/gpuwhy.duckdb', True); os.kill(os.getpid(), 9)"
    assert checkout.run(sys.executable, "-c", killed, python=True, check=False).returncode == -9
    assert len(checkout.incidents()) == 1

    token = checkout.compose("logs", "web").partition("?token=")[2].split()[0]
    browser = urllib.request.build_opener(urllib.request.ProxyHandler({}), urllib.request.HTTPCookieProcessor())
    page = browser.open(f"http://{checkout.compose('port', 'web', '8917').strip()}/?token={token}").read().decode()
    assert checkout.incidents()[0]["id"] in page

    address = docker(
        "inspect", "-f", "{{range .NetworkSettings.Networks}}{{.IPAddress}}{{end}}", f"{checkout.name}-nats-1"
    )
    with socket.create_connection((address, 4222)) as connection:
        assert b'"auth_required":true' in connection.recv(4096)

    checkout.compose("stop")
    assert "overheating" in checkout.run(*GPUWHY, "incidents", "--json", python=True).stdout
    assert checkout.run("find", "data", "!", "-user", str(USER)).stdout == ""


def test_the_stack_reads_its_host_and_restarts_a_service_that_ends(checkout):
    containers = docker("info", "-f", "{{.DockerRootDir}}") + "/containers:/host/var/lib/docker/containers:ro"
    system, nvml, observers = with_stand_ins(checkout, containers)
    (system.root / "var/lib/docker/containers").mkdir(parents=True)
    system.append(system.entry("OSError: [Errno 28] No space left on device", _SYSTEMD_UNIT="backup.service"))
    checkout.up(observers=observers)

    def seen(condition):
        return wait_for(lambda: query(checkout.data, f"FROM signals WHERE {condition}"), condition)[0]

    assert seen("source = 'backup.service'")["host"] == docker("info", "-f", "{{.Name}}")
    system.print_kernel("NVRM: Xid (PCI:0000:01:00): 48, pid=1, name=python, DBE", 1, 1_000_000)
    assert seen("source = 'kernel'")["cause"] == "gpu_memory_error"

    talker = f"{checkout.name}-talker"
    docker("run", f"--name={talker}", "--entrypoint=echo", "gpuwhy-test", "CUDA error: device-side assert triggered")
    try:
        assert seen(f"source = '{talker}'")["cause"] == "program_fault"
    finally:
        docker("rm", talker)

    checkout.compose("exec", "nats", "sh", "-c", "kill 1", check=False)
    job = checkout.command("sh", "-c", "umask 077; exec >job.log 2>&1; echo CUDA error: out of memory; exec cat")
    with subprocess.Popen(
        job, cwd=checkout.folder, stdin=subprocess.PIPE, env=os.environ | {"SLURM_JOB_ID": "7"}
    ) as job:
        nvml.set(0, **BUSY, processes=[{"pid": job.pid, "memory_bytes": 2**30}])
        assert seen("source LIKE '%/job.log'")["cause"] == "gpu_out_of_memory"
        wait_for(lambda: query(checkout.data, "FROM processes WHERE slurm_job = '7'"), "the job's owner")


def test_a_run_beside_the_stack_is_stored_in_it(checkout):
    checkout.up(observers=with_stand_ins(checkout)[2])
    for script in ("echo done", "echo CUDA error: out of memory; exit 3"):
        checkout.run(*GPUWHY, "run", "--", "sh", "-c", script, python=True, check=False)
    jobs = "SELECT outcome, exit_code, cause FROM jobs ORDER BY start"
    expected = [("succeeded", 0, None), ("failed", 3, "gpu_out_of_memory")]
    wait_for(lambda: [tuple(row.values()) for row in query(checkout.data, jobs)] == expected, "both jobs")


def test_without_pwd_nothing_is_recorded_under_a_path_that_the_host_lacks(checkout):
    # An empty PWD gets from every Compose what sudo gets from the older ones.
    with pytest.raises(AssertionError, match=r"add to \.env GPUWHY_DATA_DIR="):
        checkout.up("demo", PWD="")
    assert checkout.compose("ps", "--quiet") == ""

    (checkout.folder / ".env").write_text(f"GPUWHY_DATA_DIR={checkout.data}\n")
    checkout.compose("up", "--wait")
    wait_for(checkout.incidents, "the simulated failure")
    with duckdb.connect(checkout.data / "gpuwhy.duckdb", read_only=True) as client:
        assert client.sql("SELECT folder FROM state.store").fetchall() == [(str(checkout.data),)]


def test_with_the_mig_file_the_collector_has_what_nvidias_runtime_asks_for(checkout):
    checkout.up("mig", with_stand_ins(checkout)[2])
    report = "echo $NVIDIA_MIG_MONITOR_DEVICES; grep CapBnd /proc/self/status"
    devices, _, capabilities = checkout.compose("exec", "collector", "sh", "-c", report).split()
    sys_admin = 1 << 21
    assert (devices, int(capabilities, 16) & sys_admin) == ("all", sys_admin)
    wait_for(lambda: query(checkout.data, "FROM gpu_samples"), "samples")


def test_a_node_sends_to_a_hub(checkout):
    (node_folder := checkout.folder / "node").mkdir()
    node = Checkout(node_folder)
    # An engine that has never been restarted does not list its bridge's gateway.
    gateway = next(each.address for each in psutil.net_if_addrs()["docker0"] if each.family == socket.AF_INET)
    checkout.run("deploy/make-credentials", "credentials", gateway)
    only_containers = f'ports: !override ["{gateway}:4222:4222"]'
    checkout.up("hub", nats=only_containers, GPUWHY_CREDENTIALS=f"{checkout.folder}/credentials/{gateway}")
    system, _, observers = with_stand_ins(node)
    try:
        node.up("node", observers, GPUWHY_CREDENTIALS=f"{checkout.folder}/credentials/node")
        assert node.compose("ps", "--services").split() == ["collector", "tailer"]
        system.print_kernel("NVRM: GPU 0000:01:00.0: GPU has fallen off the bus.", 1, 1_000_000)
        wait_for(lambda: [each["cause"] for each in checkout.incidents()] == ["gpu_lost"], "the node's failure")
    finally:
        print(node.compose("logs", check=False))
        node.compose("down", "--volumes")
