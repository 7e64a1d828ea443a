"""The growth between Go heap profiles, by application frame, without what sampling error explains."""

import math
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from itertools import pairwise
from statistics import pvariance

from membudget.diagnosis.capture import Candidate
from membudget.diagnosis.formats.pprof import Frame, HeapProfile

# A module path need not contain a dot, so only a list tells the standard library from an application.
_STANDARD_PACKAGES = frozenset(
    """archive arena bufio bytes cmp compress container context crypto database debug embed encoding errors
    expvar flag fmt go hash html image index internal io iter log maps math mime net os path plugin reflect
    regexp runtime slices sort strconv strings structs sync syscall testing text time unicode unique unsafe
    vendor weak""".split()  # noqa: SIM905
)
_DEPENDENCY_PATH_PARTS = ("@v", "/vendor/")
_APPLICATION, _DEPENDENCY, _STANDARD_LIBRARY = range(3)
_MIN_Z_SCORE = 3
# A site that has freed almost nothing since the process started cannot be a cache with turnover.
_MAX_FREED_FRACTION_OF_PURE_LEAK = 0.1
_MIN_SAMPLE_COUNT_OF_PURE_LEAK = 3.5
# A profile changes only at a garbage collection. This many different ones show a site's fluctuation.
_MIN_SERIES_LENGTH = 7
# With these two, under 1% of the random walks of a 64 MiB cache reach _MIN_Z_SCORE in 9 steps.
_FLUCTUATION_VARIANCE_FACTOR = 8
_MAX_LEAK_DISPERSION = 2
# With this factor, a site that never decreases reaches _MIN_Z_SCORE with 7 samples.
_MONOTONIC_VARIANCE_FACTOR = 0.75


@dataclass(slots=True)
class SiteUsage:
    allocated_bytes: int = 0
    inuse_bytes: int = 0
    # The approximate number of sampled objects behind `inuse_bytes`
    sample_count: float = 0
    inuse_bytes_by_allocator: Counter[str] = field(default_factory=Counter)


type Snapshot = dict[Frame, SiteUsage]


@lru_cache(maxsize=1024)
def _classify_frame(frame: Frame) -> int:
    package, separator, _ = frame.function.partition("[")[0].partition("/")
    if (package if separator else package.partition(".")[0]) in _STANDARD_PACKAGES:
        return _STANDARD_LIBRARY
    return _DEPENDENCY if any(part in frame.file for part in _DEPENDENCY_PATH_PARTS) else _APPLICATION


def summarize_profile(profile: HeapProfile) -> Snapshot:
    """Sum the samples by their innermost application frame, or else dependency frame, or else any frame."""
    snapshot: Snapshot = defaultdict(SiteUsage)
    for sample in profile.samples:
        # The profiler's own buffers are not the application's.
        if not sample.stack or any(frame.function.startswith("runtime/pprof.") for frame in sample.stack):
            continue
        usage = snapshot[min(sample.stack, key=_classify_frame)]
        object_bytes = sample.allocated_bytes / max(1, sample.allocated_objects)
        usage.allocated_bytes += sample.allocated_bytes
        usage.inuse_bytes += sample.inuse_bytes
        usage.sample_count += sample.inuse_bytes / max(1, profile.period_bytes, object_bytes)
        usage.inuse_bytes_by_allocator[sample.stack[0].function] += sample.inuse_bytes
    return dict(snapshot)


def _estimate_variance(inuse_bytes: Sequence[int], period_bytes: int, turnover_variance: float) -> float:
    """Return the variance of a site's growth. `turnover_variance` is too high if the site has garbage."""
    changes = [after - before for before, after in pairwise(inuse_bytes)]
    leak_variance = sum(changes) * period_bytes
    decreases = sum(change**2 for change in changes if change < 0)
    # A cache can rise for a whole window by chance, but in steps that are more uneven than a leak's.
    excess = len(changes) * pvariance(changes) - _MAX_LEAK_DISPERSION * leak_variance
    return max(
        _FLUCTUATION_VARIANCE_FACTOR * decreases + _MONOTONIC_VARIANCE_FACTOR * leak_variance,
        min(_FLUCTUATION_VARIANCE_FACTOR * excess, turnover_variance),
    )


def _is_significant(series: Sequence[SiteUsage], period_bytes: int) -> bool:
    """Return whether the growth from the first to the last of `series` exceeds the site's own noise.

    A steady cache of 64 MiB has 128 samples, so replacing its entries moves its estimate by about 8 MiB.
    """
    first, last = series[0], series[-1]
    growth = last.inuse_bytes - first.inuse_bytes
    if growth <= 0:
        return False
    if (
        last.allocated_bytes - last.inuse_bytes <= _MAX_FREED_FRACTION_OF_PURE_LEAK * growth
        and last.sample_count - first.sample_count >= _MIN_SAMPLE_COUNT_OF_PURE_LEAK
    ):
        return True
    freed_bytes = last.allocated_bytes - first.allocated_bytes - growth
    # On a starved CPU, a collection is slow, and all garbage that is allocated meanwhile counts as in use.
    # A site of much garbage must therefore have grown before the last profile too.
    if freed_bytes > growth and series[-2].inuse_bytes - first.inuse_bytes < growth / 2:
        return False
    # Only the samples that were allocated or freed between the two profiles add to the error.
    variance: float = period_bytes * (growth + 2 * freed_bytes)
    if len(series) >= _MIN_SERIES_LENGTH:
        variance = _estimate_variance([usage.inuse_bytes for usage in series], period_bytes, variance)
    elif freed_bytes > last.inuse_bytes:
        return False
    return growth >= _MIN_Z_SCORE * math.sqrt(max(0, variance))


def list_growing_sites(snapshots: Sequence[Snapshot], period_bytes: int) -> tuple[Candidate, ...]:
    """Compare the first and the last of `snapshots`. Those between them only measure each site's noise."""
    distinct_snapshots = [snapshots[0], *(after for before, after in pairwise(snapshots) if after != before)]
    candidates, no_usage = [], SiteUsage()
    for frame, last in snapshots[-1].items():
        series = [snapshot.get(frame, no_usage) for snapshot in distinct_snapshots]
        if _is_significant(series, period_bytes):
            growth_by_allocator = last.inuse_bytes_by_allocator - series[0].inuse_bytes_by_allocator
            ((allocator, _),) = growth_by_allocator.most_common(1)
            candidates.append(
                Candidate(
                    function=frame.function,
                    file=frame.file,
                    line=frame.line,
                    detail=None if allocator == frame.function else f"allocated in {allocator}",
                    growth=last.inuse_bytes - series[0].inuse_bytes,
                )
            )
    return tuple(candidates)
