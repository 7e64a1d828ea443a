"""The time ranges and shards of a poll."""

import math
from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np

from membudget.analysis.arrays import BoolArray, IndexArray, compute_max_by_slot
from membudget.analysis.samples import EMPTY_SAMPLES, Measure, Samples, Signal, filter_samples, merge_samples
from membudget.prometheus.client.api import (
    MAX_SAMPLE_DELAY_SECONDS,
    MAX_STEP_SECONDS,
    SERIES_OVERHEAD_SAMPLES,
)
from membudget.prometheus.polling.cursors import ReadCursors
from membudget.prometheus.polling.deferral import MAX_DEFERRAL_SECONDS

MAX_RAW_HISTORY_SECONDS = 6 * 3600.0
# The size of one query, including SERIES_OVERHEAD_SAMPLES per series. Prometheus allows 50 million samples,
# but processing one takes about 200 bytes, and the largest shard determines the operator's peak RSS.
MAX_POLL_SHARD_SAMPLES = 50_000
_MIN_BACKFILL_SHARD_SAMPLES = 1000
# Per container, including duplicates: cAdvisor's highest rate. Responses then update the estimate.
_INITIAL_SAMPLES_PER_SECOND = 0.1
# Up-to-date slots have rank 0, or 1 if they need all signals.
_WORKING_SET_RANK, _FIRST_BACKFILL_RANK = 0, 2


class QueryGroup(NamedTuple):
    """Slots that are queried for the same signals and time range."""

    slots: IndexArray
    start_time: float
    # The start time for signals that only attribute growth. None means that they are not read.
    attribution_start_time: float | None
    # The group reads history or a gap, which may take several polls.
    is_backfill: bool


def add_all_signal_slots(groups: list[QueryGroup], slots: IndexArray, start_time: float) -> list[QueryGroup]:
    """Return `groups` with `slots` in the up-to-date group, so that they need no queries of their own."""
    if not len(slots):
        return groups
    if groups and not groups[0].is_backfill:
        current, *groups = groups
        slots, start_time = np.concatenate([current.slots, slots]), min(current.start_time, start_time)
    return [QueryGroup(slots, start_time, start_time, is_backfill=False), *groups]


class QueryPlanner:
    """Groups slots by lag, splits groups into shards, and advances the cursors after each read."""

    def __init__(self, cursors: ReadCursors, interval_seconds: float, history_seconds: float) -> None:
        self._cursors = cursors
        self._interval_seconds = interval_seconds
        self.raw_history_seconds = min(
            max(history_seconds, MAX_SAMPLE_DELAY_SECONDS), MAX_RAW_HISTORY_SECONDS
        )
        self._samples_per_second = _INITIAL_SAMPLES_PER_SECOND
        self._backfill_shard_samples = float(MAX_POLL_SHARD_SAMPLES)

    def plan_groups(self, is_due: BoolArray, all_signal_slots: IndexArray, now: float) -> list[QueryGroup]:
        """Return the due slots: the up-to-date groups, then the backfill groups by increasing lag."""
        state = self._cursors.state
        # The upper bound handles a server clock that was set back.
        state["watermark"] = np.clip(state["watermark"], now - self.raw_history_seconds, now)
        lags = np.minimum(
            now - state["watermark"], np.where(state["is_stale"], MAX_SAMPLE_DELAY_SECONDS, np.inf)
        )
        # A read that was deferred is not a gap.
        delays = lags - np.clip(now - state["read_time"] - self._interval_seconds, 0, MAX_DEFERRAL_SECONDS)
        is_active = state["is_allocated"] & state["has_samples"] & ~state["is_stale"]
        median_delay = float(np.median(delays[is_active])) if is_active.any() else MAX_SAMPLE_DELAY_SECONDS
        lag_threshold = min(2 * median_delay, MAX_SAMPLE_DELAY_SECONDS) + self._interval_seconds
        is_current = is_active & (delays <= lag_threshold)
        # A container that has just started has no history. At a start, though, the backfill's limits apply.
        is_current |= ~state["has_samples"] & (lags <= lag_threshold) & is_active.any()
        needs_all_signals = self._cursors.get_measure_mask(Measure.CUSTOM) | ~state["has_working_set"]
        needs_all_signals[all_signal_slots] = True
        # Each backfill rank covers four times the lag of the previous one, which keeps the group count low.
        backfill_ranks = _FIRST_BACKFILL_RANK + np.ceil(np.log2(np.maximum(lags / lag_threshold, 1)) / 2)
        ranks = np.where(is_current, needs_all_signals, backfill_ranks)
        groups = []
        for rank in np.unique(ranks[is_due]).tolist():
            slots = np.flatnonzero(is_due & (ranks == rank))
            start_time, is_backfill = now - float(lags[slots].max()), rank >= _FIRST_BACKFILL_RANK
            attribution_start = now - lag_threshold if is_backfill else start_time
            groups.append(
                QueryGroup(
                    slots, start_time, None if rank == _WORKING_SET_RANK else attribution_start, is_backfill
                )
            )
        return groups

    def iter_shards(self, group: QueryGroup, now: float) -> Iterator[IndexArray]:
        """Yield the slots of each query. Shards are sized lazily, as responses update the sample rate."""
        cursors = self._cursors
        slots = (
            cursors.sort_by_risk(group.slots) if group.is_backfill else cursors.sort_by_budget(group.slots)
        )
        while len(slots):
            max_samples = self._backfill_shard_samples if group.is_backfill else MAX_POLL_SHARD_SAMPLES
            samples_per_slot = SERIES_OVERHEAD_SAMPLES + (now - group.start_time) * self._samples_per_second
            slot_count = math.ceil(max_samples / samples_per_slot)
            if slot_count < len(slots):
                # End the shard at a namespace boundary. A partial namespace needs a query that lists pods.
                namespace_hashes = self._cursors.state["namespace_hash"][slots[: slot_count + 1]]
                slot_count = int((namespace_hashes == namespace_hashes[-1]).argmax()) or slot_count
            yield slots[:slot_count]
            slots = slots[slot_count:]

    def reduce_shard_size(self) -> None:
        """Shrink backfill shards after one has overloaded Prometheus."""
        self._backfill_shard_samples = max(self._backfill_shard_samples / 4, _MIN_BACKFILL_SHARD_SAMPLES)

    def advance_cursors(
        self, slots: IndexArray, signals: Mapping[Signal, Samples], start: float, now: float
    ) -> float:
        """Update the cursors of `slots` with `signals`, read from `start`. Return the latest sample time."""
        state = self._cursors.state
        working_set, rss, runtime = (
            signals.get(signal, EMPTY_SAMPLES) for signal in (Signal.WORKING_SET, Signal.RSS, Signal.CUSTOM)
        )
        samples = merge_samples(
            working_set, filter_samples(rss, self._cursors.get_rss_measure_mask()[rss.slots]), runtime
        )
        last_times = compute_max_by_slot(samples.slots, samples.times, len(state))[slots]
        has_samples = last_times > -np.inf
        previous = state[slots]
        watermarks = previous["watermark"]
        # A stale series that resumes may have unread samples before `start`, so its watermark must stay.
        is_contiguous = start <= watermarks + 1
        state["watermark"][slots] = np.where(is_contiguous, np.maximum(last_times, watermarks), watermarks)
        state["is_stale"][slots] = (last_times <= watermarks) & (watermarks < now - MAX_SAMPLE_DELAY_SECONDS)
        state["read_time"][slots] = now
        state["has_samples"][slots] = has_samples | previous["has_samples"]
        has_older_history = (
            has_samples & ~previous["has_samples"] & (previous["start_time"] < watermarks - MAX_STEP_SECONDS)
        )
        has_older_history &= previous["summary_end_time"] == 0
        state["downsampled_end_time"][slots[has_older_history]] = watermarks[has_older_history]
        if now - start > MAX_SAMPLE_DELAY_SECONDS:
            # Grow slowly, because each shard that exceeds the server's limit fails a poll.
            self._backfill_shard_samples = min(self._backfill_shard_samples * 1.02, MAX_POLL_SHARD_SAMPLES)
            first_times = -compute_max_by_slot(samples.slots, -samples.times, len(state))[slots]
            covered_seconds = (last_times[has_samples] - first_times[has_samples]).sum()
            self._samples_per_second = max(
                (len(samples.slots) - has_samples.sum()) / max(covered_seconds, MAX_SAMPLE_DELAY_SECONDS),
                self._samples_per_second / 2,
                1 / MAX_SAMPLE_DELAY_SECONDS,
            )
        return float(last_times.max(initial=-np.inf))
