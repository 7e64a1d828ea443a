"""Runs and supervises server processes."""

import os
import signal
import socket
import subprocess
import threading
from contextlib import suppress

import requests

from tests.harness.environment.binaries import get_binary_path

# For the test cluster's servers, because a scrape or a Lease renewal that exceeds its timeout fails.
SERVER_NICENESS = -10


def limit_go_threads():
    """No Go process here needs a second core, and waking idle threads costs a tenth of their CPU time."""
    os.environ["GOMAXPROCS"] = "1"


def is_url_healthy(url, session=requests, **options):
    try:
        return session.get(url, timeout=5, **options).ok
    except requests.RequestException:
        return False


def find_free_port():
    """Return a port that is free on every address, because the operator listens on all of them."""
    with socket.socket() as probe:
        probe.bind(("", 0))
        return probe.getsockname()[1]


def kill_supervised_process(state_directory, name):
    """Send SIGKILL to server `name`. Its supervisor, which may be in another process, restarts it."""
    os.kill(int((state_directory / f"{name}.pid").read_text()), signal.SIGKILL)


class ProcessSupervisor:
    """Runs binary `name` and restarts it whenever it exits, until `stop`. Its output goes to NAME.log."""

    def __init__(self, state_directory, name, *arguments, niceness=0, **environment):
        self.state_directory, self.name = state_directory, name
        # nice only warns if it may not raise the priority.
        self._command = ["nice", "-n", str(niceness), get_binary_path(name), *map(str, arguments)]
        self._popen_options = {
            "cwd": state_directory,
            "env": os.environ | environment,
            "stdin": subprocess.DEVNULL,
        }
        self._stopped = threading.Event()
        self._start_process()
        self._supervisor_thread = threading.Thread(target=self._restart_on_exit, daemon=True)
        self._supervisor_thread.start()

    def _start_process(self):
        with (self.state_directory / f"{self.name}.log").open("a") as log_file:
            self.process = subprocess.Popen(
                self._command, stdout=log_file, stderr=log_file, **self._popen_options
            )
        (self.state_directory / f"{self.name}.pid").write_text(str(self.process.pid))

    def _restart_on_exit(self):
        while not self._stopped.wait(1):
            if self.process.poll() is not None:
                self._start_process()

    def stop(self):
        self._stopped.set()
        self._supervisor_thread.join()
        with suppress(ProcessLookupError):
            self.process.kill()
        self.process.wait()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.stop()
