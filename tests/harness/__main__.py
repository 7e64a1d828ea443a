"""usage: python -m tests.harness SUBCOMMAND

image              build the Dockerfile into build/image
prerequisites      cache everything else that scenarios need
check              exit with 0 if this host can run the test cluster
run COMMAND...     start a test cluster, run COMMAND in it, and delete the cluster
up                 start a persistent test cluster, which runs until `down` or Ctrl-C
enter COMMAND...   run COMMAND in the persistent test cluster
down               delete the persistent test cluster
"""

import fcntl
import json
import os
import shutil
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

from tests.harness import REPOSITORY_ROOT, HarnessUnavailableError
from tests.harness.cluster import NODE_ADDRESS, STATE_DIRECTORY_VARIABLE, Cluster
from tests.harness.environment.binaries import CACHE_DIRECTORY, build_search_path
from tests.harness.environment.control_plane import run_control_plane
from tests.harness.environment.isolation import (
    NAMESPACE_FLAGS,
    check_host_requirements,
    configure_node_namespaces,
    run_isolated_command,
)
from tests.harness.environment.node import start_node
from tests.harness.environment.processes import SERVER_NICENESS, limit_go_threads
from tests.harness.environment.prometheus import KUBELET_SCRAPE_JOB, PrometheusServer
from tests.harness.images.operator_image import build_operator_image
from tests.harness.images.workload_images import compile_leak_generator
from tests.harness.prerequisites import install_prerequisites
from tests.harness.wait import wait_until

# Contains [PID, state directory] of the persistent cluster, whose process holds a lock on the file.
CLUSTER_STATE_FILE = CACHE_DIRECTORY / "kept.json"
LOG_DIRECTORY = REPOSITORY_ROOT / "build/harness-logs"


def build_cluster_environment(state_directory):
    return os.environ | {
        STATE_DIRECTORY_VARIABLE: str(state_directory),
        "KUBECONFIG": f"{state_directory}/kubeconfig",
        "PROMETHEUS_URL": Cluster.prometheus_url,
        "PATH": build_search_path(),
    }


def boot_cluster(command):
    """Start the cluster and run `command`. The caller must already be in the new Linux namespaces."""
    state_directory = Path(os.environ[STATE_DIRECTORY_VARIABLE])
    configure_node_namespaces(state_directory)
    limit_go_threads()
    with (
        run_control_plane(
            state_directory,
            port=443,
            bind_address="0.0.0.0",
            etcd_directory="/run/etcd",
            niceness=SERVER_NICENESS,
        ) as cluster,
        PrometheusServer(state_directory, NODE_ADDRESS, 9090, jobs=[KUBELET_SCRAPE_JOB]),
    ):
        start_node(cluster)
        (state_directory / "ready").touch()
        print("harness: the test cluster is ready", file=sys.stderr)
        return subprocess.call(command)


def run_in_new_cluster(command, on_start=lambda state_directory: None):
    check_host_requirements()
    compile_leak_generator()
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(143))
    # /tmp may be a tmpfs, where a pod's files would count as unreclaimable memory.
    with tempfile.TemporaryDirectory(prefix="harness-", dir="/var/tmp") as directory_name:
        state_directory = Path(directory_name)
        on_start(state_directory)
        try:
            boot_command = [sys.executable, "-m", "tests.harness", "boot", *command]
            return run_isolated_command(boot_command, build_cluster_environment(state_directory))
        finally:
            LOG_DIRECTORY.mkdir(parents=True, exist_ok=True)
            for log_path in state_directory.glob("*.log"):
                shutil.copy(log_path, LOG_DIRECTORY)


def find_persistent_cluster():
    """Return the PID and state directory of the persistent cluster, or None if it is not running."""
    with CLUSTER_STATE_FILE.open("a+") as state_file:
        try:
            fcntl.flock(state_file, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            return json.loads(CLUSTER_STATE_FILE.read_text())
    return None


def start_persistent_cluster():
    if find_persistent_cluster():
        raise HarnessUnavailableError("a persistent test cluster is already running")
    with CLUSTER_STATE_FILE.open("w") as state_file:
        fcntl.flock(state_file, fcntl.LOCK_EX)

        def write_state(state_directory):
            print(json.dumps([os.getpid(), str(state_directory)]), file=state_file, flush=True)

        return run_in_new_cluster(["sleep", "infinity"], write_state)


def require_persistent_cluster():
    if not (cluster_state := find_persistent_cluster()):
        raise HarnessUnavailableError(
            "no persistent test cluster is running; start one with `python -m tests.harness up`"
        )
    return cluster_state


def execute_in_persistent_cluster(command):
    pid, state_directory = require_persistent_cluster()
    wait_until(Path(state_directory, "ready").exists, "the test cluster to be ready", 180)
    # The process tree is `up`, then `unshare`, then the init process of the new namespaces.
    for _ in range(2):
        pid = Path(f"/proc/{pid}/task/{pid}/children").read_text().split()[0]
    nsenter_command = ["nsenter", f"--target={pid}", *NAMESPACE_FLAGS, f"--wdns={Path.cwd()}"]
    os.execvpe("nsenter", [*nsenter_command, *command], build_cluster_environment(state_directory))


def main():
    CACHE_DIRECTORY.mkdir(parents=True, exist_ok=True)
    match sys.argv[1:]:
        case ["image"]:
            build_operator_image()
        case ["prerequisites"]:
            install_prerequisites()
        case ["check"]:
            check_host_requirements()
        case ["run", *command] if command:
            return run_in_new_cluster(command)
        case ["boot", *command] if os.getppid() == 1:
            return boot_cluster(command)
        case ["up"]:
            return start_persistent_cluster()
        case ["enter", *command] if command:
            execute_in_persistent_cluster(command)
        case ["down"]:
            os.kill(require_persistent_cluster()[0], signal.SIGTERM)
            wait_until(lambda: not find_persistent_cluster(), "the test cluster to stop")
        case _:
            return __doc__
    return 0


try:
    sys.exit(main())
except HarnessUnavailableError as error:
    sys.exit(f"harness: error: {error}")
except KeyboardInterrupt:
    sys.exit(130)
