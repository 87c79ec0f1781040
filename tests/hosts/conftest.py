"""Hosts for a Dask cluster: network namespaces that one bridge joins, and that have no route to anywhere else."""

import os
import shutil
import subprocess
import sys
import uuid
from contextlib import ExitStack
from pathlib import Path

import pytest

ADDRESSES = {"scheduler": "10.0.0.1", "client": "10.0.0.2", "first": "10.0.0.3", "second": "10.0.0.4"}
SCHEDULER = f"tcp://{ADDRESSES['scheduler']}:8786"
ENVIRONMENT = {
    "PYTHONPATH": str(Path(__file__).parents[2]),
    # A host that is lost closes no connection, so the others learn of it only by waiting.
    "DASK_DISTRIBUTED__COMM__TIMEOUTS__TCP": "12s",
    "DASK_DISTRIBUTED__COMM__TIMEOUTS__CONNECT": "20s",
}
LONGEST_RUN_SECONDS = 600


def ip(*arguments):
    subprocess.run(["ip", *arguments], check=True)


class Hosts:
    """Leaving `stack` ends every process and removes every namespace."""

    def __init__(self, stack, folder):
        self._stack, self._folder, self._prefix = stack, folder, f"plframe-{uuid.uuid4().hex[:8]}"
        switch = self._add_namespace("switch")
        ip("-n", switch, "link", "add", "bridge", "up", "type", "bridge")
        for host, address in ADDRESSES.items():
            namespace = self._add_namespace(host)
            ip("-n", switch, "link", "add", host, "type", "veth", "peer", "name", "eth0", "netns", namespace)
            ip("-n", switch, "link", "set", host, "master", "bridge", "up")
            ip("-n", namespace, "address", "add", f"{address}/24", "dev", "eth0")
            ip("-n", namespace, "link", "set", "eth0", "up")
            ip("-n", namespace, "link", "set", "lo", "up")

    def folder(self, host):
        """The host's working folder. Read as a pattern, the client's would match the first worker's."""
        path = self._folder / {"client": "run[1]", "first": "run1"}.get(host, host)
        path.mkdir(exist_ok=True)
        return path

    def start_cluster(self):
        self._start("scheduler", "distributed.cli.dask_scheduler", *self._listening("scheduler"))
        for worker in "first", "second":
            options = ["--no-nanny", "--nthreads", "1", "--local-directory", "spilled", *self._listening(worker)]
            self._start(worker, "distributed.cli.dask_worker", SCHEDULER, *options)

    def run_client(self, module, *arguments):
        assert self._start("client", module, SCHEDULER, *arguments).wait(LONGEST_RUN_SECONDS) == 0

    def _add_namespace(self, host):
        namespace = f"{self._prefix}-{host}"
        ip("netns", "add", namespace)
        self._stack.callback(ip, "netns", "delete", namespace)
        return namespace

    def _listening(self, host):
        return ["--host", ADDRESSES[host], "--no-dashboard", "--dashboard-address", f"{ADDRESSES[host]}:0"]

    def _start(self, host, module, *arguments):
        command = ["ip", "netns", "exec", f"{self._prefix}-{host}", sys.executable, "-m", module, *arguments]
        process = self._stack.enter_context(
            subprocess.Popen(command, cwd=self.folder(host), env=os.environ | ENVIRONMENT)
        )
        self._stack.callback(process.kill)
        return process


@pytest.fixture
def hosts(tmp_path):
    if shutil.which("ip") is None or os.geteuid() != 0:
        pytest.fail("These tests make network namespaces, which needs root and iproute2.")
    with ExitStack() as stack:
        yield Hosts(stack, tmp_path)
