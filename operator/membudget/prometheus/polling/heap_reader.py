"""Polling of runtime heaps. A failed query affects neither container memory nor other namespaces."""

import math
import time
from collections import defaultdict
from collections.abc import Set

import numpy as np

from membudget.analysis.arrays import FloatArray, IndexArray, iter_chunk_slices
from membudget.analysis.detector import Detector
from membudget.analysis.samples import EMPTY_SAMPLES, Measure, Samples, Signal, filter_samples, merge_samples
from membudget.prometheus.client.api import (
    MAX_SAMPLE_DELAY_SECONDS,
    MAX_STEP_SECONDS,
    SERIES_OVERHEAD_SAMPLES,
    PrometheusClient,
)
from membudget.prometheus.client.errors import PrometheusError
from membudget.prometheus.heap_conventions import HEAP_CONVENTIONS, HeapConvention
from membudget.prometheus.history.heap_queries import HeapQueries
from membudget.prometheus.history.heap_signals import clip_series, compute_heap_signals
from membudget.prometheus.polling.cursors import ReadCursors
from membudget.prometheus.polling.heap_discovery import HeapDiscovery
from membudget.prometheus.polling.history_loader import SUMMARY_RESOLUTION_SECONDS
from membudget.prometheus.polling.query_planner import MAX_POLL_SHARD_SAMPLES, MAX_RAW_HISTORY_SECONDS

# A soft limit on the time that one poll spends on history and on retries.
_MAX_BACKFILL_SECONDS = 5.0
# How long a sample may take to reach the store. Without a bound, one stopped series would widen each query.
_MAX_INGESTION_DELAY_SECONDS = 120.0
_ASSUMED_SCRAPE_INTERVAL_SECONDS = 15
# The pause before the next retry, as a multiple of the duration of the failed attempt.
_RETRY_DELAY_FACTOR = 10
# A heap that is far from a restart is read once in this many polls.
_DISTANT_READ_PERIOD_POLLS = 5
# Even a flat container needs all signals for ten polls after it starts or reaches a new maximum.
_MAX_TRANSIENT_SUSPECT_POLLS = 11
_HAS_MAX_METRIC = np.array([bool(convention.max_metrics) for convention in HEAP_CONVENTIONS])


type _SlotGroups = dict[tuple[bool, bool, HeapConvention], list[int]]
"""Keyed by whether the slots need a backfill, whether they need the maximum heap, and by convention."""


class HeapReader:
    """Always reads a heap that has a maximum, and any other heap only while its container is suspect."""

    def __init__(self, prometheus: PrometheusClient, cursors: ReadCursors, interval_seconds: float) -> None:
        self._cursors, self._interval_seconds = cursors, interval_seconds
        self._history_seconds = max(prometheus.settings.history.seconds, MAX_SAMPLE_DELAY_SECONDS)
        self._queries = HeapQueries(prometheus)
        self._discovery = HeapDiscovery(prometheus, cursors, interval_seconds)
        # A previous reader may have read the series of another cluster.
        cursors.state["heap_watermark"] = cursors.state["has_max_heap"] = 0
        # Each of these namespaces is queried alone until it succeeds. The oldest failure is first.
        self._error_by_namespace: dict[str, str] = {}
        self._retry_time = -math.inf
        self._poll_count = 0

    def record_heaps(self, detector: Detector, now: float, slots: IndexArray) -> set[str]:
        """Record new heap samples of `slots` in `detector`. Return the messages of unresolved errors."""
        state, instances = self._cursors.state, self._cursors.instances
        namespaces: Set[str] = self._cursors.container_count_by_namespace.keys()
        if len(slots) < len(instances):
            namespaces = {instances[slot].namespace for slot in slots.tolist()}
        errors = self._error_by_namespace = {
            namespace: error
            for namespace, error in self._error_by_namespace.items()
            if namespace in self._cursors.container_count_by_namespace
        }
        self._poll_count += 1
        suspect_slots = detector.get_slots_needing_all_signals()
        poll_counts = state["suspect_poll_count"][suspect_slots] + 1
        state["suspect_poll_count"] = 0
        state["suspect_poll_count"][suspect_slots] = poll_counts
        deadline = time.monotonic() + min(self._interval_seconds / 4, _MAX_BACKFILL_SECONDS)
        groups = [namespaces - errors.keys(), *({name} for name in errors if now >= self._retry_time)]
        for index, group in enumerate(groups):
            attempt_time = time.monotonic()
            # At least one retry is made, however long the healthy namespaces took.
            if index > 1 and attempt_time > deadline:
                break
            for namespace in group:
                errors.pop(namespace, None)
            try:
                self._discovery.update_sources(group, now)
                self._read_groups(self._group_due_slots(group, slots, detector, now), detector, now, deadline)
            except PrometheusError as error:
                errors |= dict.fromkeys(sorted(group), f"Cannot read runtime heap metrics. {error}")
                self._retry_time = now + _RETRY_DELAY_FACTOR * (time.monotonic() - attempt_time)
                break
        return set(errors.values())

    def _read_groups(self, groups: _SlotGroups, detector: Detector, now: float, deadline: float) -> None:
        """Read the heaps that are up to date, then the history of others until `deadline`."""
        has_backfilled = False
        for (is_backfill, needs_maximum, convention), slot_list in sorted(
            groups.items(), key=lambda group: group[0][0]
        ):
            slots = self._cursors.sort_by_budget(np.array(slot_list))
            duration = now - self._get_watermarks(now)[slots].min() + convention.trough_window_seconds
            raw_sample_count = min(duration, MAX_RAW_HISTORY_SECONDS) / _ASSUMED_SCRAPE_INTERVAL_SECONDS
            series_samples = SERIES_OVERHEAD_SAMPLES + raw_sample_count + duration / MAX_STEP_SECONDS
            shard_size = math.ceil(MAX_POLL_SHARD_SAMPLES / series_samples / len(convention.metrics))
            read_convention = convention if needs_maximum else convention._replace(max_metrics=())
            for chunk in iter_chunk_slices(len(slots), shard_size):
                if has_backfilled and time.monotonic() > deadline:
                    return
                detector.record(self._read_shard(read_convention, slots[chunk], now))
                has_backfilled = is_backfill

    def _get_watermarks(self, now: float) -> FloatArray:
        """Return, for every slot, the time from which heap samples must be read."""
        watermarks = np.maximum(self._cursors.state["heap_watermark"], self._cursors.state["start_time"])
        # The upper bound handles a server clock that was set back.
        return np.asarray(watermarks.clip(now - self._history_seconds, now))

    def _group_due_slots(
        self, namespaces: Set[str], slots: IndexArray, detector: Detector, now: float
    ) -> _SlotGroups:
        state, convention_indexes = self._cursors.state, self._discovery.get_convention_indexes()
        is_distant = np.zeros(len(state), np.bool)
        is_distant[detector.list_distant_heap_slots()] = True
        # Each namespace has its own phase, which keeps the selectors short.
        phases = (state["namespace_hash"].astype(int) + self._poll_count) % _DISTANT_READ_PERIOD_POLLS
        # A heap without a maximum only explains its container's growth, so it is read with the container.
        is_suspect = (state["heap_watermark"] == 0) | (state["read_time"] == now)
        is_suspect &= state["suspect_poll_count"] > 0
        has_max_metric = _HAS_MAX_METRIC[convention_indexes]
        is_due = np.where(has_max_metric, ~is_distant | (phases == 0), is_suspect)
        is_due &= (convention_indexes >= 0) & ~self._cursors.get_measure_mask(Measure.CUSTOM)
        slots = slots[is_due[slots]]
        max_lag = _DISTANT_READ_PERIOD_POLLS * self._interval_seconds + MAX_SAMPLE_DELAY_SECONDS
        refreshes_maximum = self._poll_count % _DISTANT_READ_PERIOD_POLLS == 0
        columns = (
            now - self._get_watermarks(now) > max_lag,
            ~state["has_max_heap"] | (refreshes_maximum & ~is_distant),
            convention_indexes,
            # The detector keeps a heap's history once it is read, so a transient suspicion is not enough.
            ~has_max_metric & (state["suspect_poll_count"] <= _MAX_TRANSIENT_SUSPECT_POLLS),
        )
        groups = defaultdict(list)
        for slot, is_backfill, needs_maximum, index, needs_trend in zip(
            slots.tolist(), *(column[slots].tolist() for column in columns), strict=True
        ):
            if self._cursors.instances[slot].namespace in namespaces and (
                not needs_trend or detector.get_assessment(slot).has_trend
            ):
                groups[is_backfill, needs_maximum, HEAP_CONVENTIONS[index]].append(slot)
        return groups

    def _read_shard(self, convention: HeapConvention, slots: IndexArray, now: float) -> dict[Signal, Samples]:
        state, watermarks = self._cursors.state, self._get_watermarks(now)
        instances = {slot: self._cursors.instances[slot] for slot in slots.tolist()}
        start = float(watermarks[slots].min())
        series_by_container = defaultdict(list)
        for series in self._queries.iter_series(
            convention,
            {(instance.namespace, instance.pod) for instance in instances.values()},
            start=start,
            raw_start=max(start, now - MAX_RAW_HISTORY_SECONDS),
            end=now,
            step=MAX_STEP_SECONDS,
            resolution=SUMMARY_RESOLUTION_SECONDS,
        ):
            labels = series.labels
            series_by_container[labels.namespace, labels.pod, labels.container].append(series)
        batches_by_signal = defaultdict(list)
        is_unprocessed = len(convention.metrics) == 1 and not convention.trough_window_seconds
        for slot, instance in instances.items():
            run_series = series_by_container[self._discovery.get_series_key(instance)]
            if is_unprocessed and len(run_series) == 1:
                # The usual case, which needs no arithmetic. The detector drops invalid samples.
                _, _, times, values, _ = run_series[0]
                batches_by_signal[Signal.LIVE_HEAP].append(Samples(np.full(len(times), slot), times, values))
                continue
            # The series have no container ID, so only the start time excludes the previous run.
            run_series = clip_series(run_series, instance.start_time)
            for signal, samples in compute_heap_signals(convention, run_series, slot).items():
                batches_by_signal[signal].append(samples)
        merged = {signal: merge_samples(*batches) for signal, batches in batches_by_signal.items()}
        state["heap_watermark"][slots] = watermarks[slots].clip(min=now - _MAX_INGESTION_DELAY_SECONDS)
        for samples in merged.values():
            np.maximum.at(state["heap_watermark"], samples.slots, samples.times)
        state["has_max_heap"][merged.get(Signal.MAX_HEAP, EMPTY_SAMPLES).slots] = True
        return {
            signal: filter_samples(samples, samples.times >= watermarks[samples.slots])
            for signal, samples in merged.items()
        }
