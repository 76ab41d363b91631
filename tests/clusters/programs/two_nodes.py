"""Runs hebelnet-train on a new Ray cluster of two nodes. It loses a worker, then a whole node."""

import os
import signal
import subprocess
import sys
import time
from pathlib import Path

from ray.cluster_utils import Cluster

NODE = {"num_cpus": 1, "object_store_memory": 100 << 20, "node_ip_address": "127.0.0.1"}

cluster = Cluster()
cluster.add_node(**NODE, include_dashboard=False)
second = cluster.add_node(**NODE)
trap, caught = Path(f"trap-{second.node_id}"), Path("caught")


def catch():
    while not caught.exists():
        assert run.poll() is None, "the run ended before its worker could be killed"
        time.sleep(0.05)
    pid = int(caught.read_text())
    caught.unlink()
    return pid


trap.touch()
command = [sys.executable, "-m", "hebelnet.cli.train", *sys.argv[1:]]
run = subprocess.Popen([*command, f"cluster={cluster.address}"])
try:
    worker = catch()
    trap.touch()
    os.kill(worker, signal.SIGKILL)
    print("killed a worker", flush=True)
    catch()
    cluster.remove_node(second, allow_graceful=False)
    print("killed a node", flush=True)
    sys.exit(run.wait())
finally:
    run.kill()
    cluster.shutdown()
