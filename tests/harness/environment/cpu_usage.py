"""Records the host's spare CPU capacity."""

import os
import threading
import time
from pathlib import Path
from statistics import fmean

_SAMPLE_INTERVAL_SECONDS = 0.5
_SATURATION_SECONDS = 30
_MAX_SATURATED_IDLE_CORES = 0.05


def _read_idle_seconds():
    """Processes with a lowered priority yield the CPU to the test cluster, so their time counts as idle."""
    _, _, nice_ticks, _, idle_ticks, _ = Path("/proc/stat").read_text().split(maxsplit=5)
    return (int(nice_ticks) + int(idle_ticks)) / os.sysconf("SC_CLK_TCK")


class CpuMonitor:
    def __init__(self):
        # The number of cores that were idle in each interval.
        self._samples = []
        self.last_saturation_time = 0
        threading.Thread(target=self._record_samples, daemon=True).start()

    def get_idle_cores(self, duration_seconds):
        """Return the average number of cores that were idle in the last `duration_seconds`."""
        samples = self._samples[-round(duration_seconds / _SAMPLE_INTERVAL_SECONDS) :]
        return fmean(samples) if samples else os.cpu_count()

    def _record_samples(self):
        while True:
            start_time, start_idle_seconds = time.monotonic(), _read_idle_seconds()
            time.sleep(_SAMPLE_INTERVAL_SECONDS)
            self._samples.append(
                (_read_idle_seconds() - start_idle_seconds) / (time.monotonic() - start_time)
            )
            if self.get_idle_cores(_SATURATION_SECONDS) < _MAX_SATURATED_IDLE_CORES:
                self.last_saturation_time = time.monotonic()
