"""The poller, which supplies the detector with new samples and backfills history and gaps."""

import math
import time
from collections.abc import Mapping, Sequence

import numpy as np

from membudget.analysis.arrays import BoolArray, IndexArray
from membudget.analysis.assessment import DataState
from membudget.analysis.detector import Detector
from membudget.analysis.samples import EMPTY_SAMPLES
from membudget.api.reasons import ConditionReason
from membudget.model.baseline_request import BaselineRequest
from membudget.model.container_run import ContainerInstance, ContainerRun, HistoryRequest, TemplateRevision
from membudget.model.poll_result import PollResult
from membudget.model.workload import NodeMemory
from membudget.prometheus.availability import require_memory_series
from membudget.prometheus.client.api import PrometheusClient
from membudget.prometheus.client.errors import PrometheusError
from membudget.prometheus.history.baseline_runs import build_workload_filter, query_baseline_runs
from membudget.prometheus.history.pod_sampling import query_historical_runs
from membudget.prometheus.polling.cursors import ReadCursors
from membudget.prometheus.polling.deferral import (
    select_all_signal_slots,
    select_cache_reads,
    select_deferred_slots,
)
from membudget.prometheus.polling.heap_reader import HeapReader
from membudget.prometheus.polling.history_loader import HistoryLoader
from membudget.prometheus.polling.node_usage import NodeUsageReader
from membudget.prometheus.polling.own_cluster import OwnClusterResolver
from membudget.prometheus.polling.query_planner import QueryGroup, QueryPlanner, add_all_signal_slots
from membudget.prometheus.polling.selectors import SelectorBuilder
from membudget.prometheus.polling.signal_reader import SamplesBySignal, SignalReader
from membudget.text.formatting import format_timestamp

# Soft limits on the time that one poll spends on history, so that it doesn't delay other budgets.
_MAX_BACKFILL_SECONDS = 1.0
_MAX_OLD_HISTORY_SECONDS = 5.0
# While history is loading, polls follow each other at once, and most have no new samples to read.
_MIN_READ_PERIOD_WHILE_LOADING_SECONDS = 5.0
# Errors that a smaller query may avoid.
_OVERLOAD_REASONS = (
    ConditionReason.PROMETHEUS_SLOW,
    ConditionReason.RESPONSE_TOO_LARGE,
    ConditionReason.PROMETHEUS_FAILING,
)


class PrometheusPoller:
    def __init__(
        self, prometheus: PrometheusClient, interval_seconds: float, named_metrics: Mapping[str, str]
    ) -> None:
        self._prometheus = prometheus
        self._interval_seconds = interval_seconds
        self._named_metrics = named_metrics
        self._cursors = ReadCursors()
        self._selector_builder = SelectorBuilder(prometheus, self._cursors)
        self._planner = QueryPlanner(self._cursors, interval_seconds, prometheus.settings.history.seconds)
        self._cluster_resolver = OwnClusterResolver(prometheus, self._cursors, interval_seconds)
        self._node_reader = NodeUsageReader(self._cluster_resolver, interval_seconds)
        self._own_selector_builder = self._selector_builder
        self._heap_reader = HeapReader(prometheus, self._cursors, interval_seconds)
        self._clock_skew_seconds = 0.0
        self._history_loader = HistoryLoader(
            self._cursors, self._planner.raw_history_seconds, prometheus.settings.history.seconds
        )
        # Whether the last poll left first reads for the next, and when the other slots were last considered.
        self._has_first_reads, self._last_read_time = False, -math.inf
        # When a poll last left raw samples for the next.
        self._last_backlog_time = -math.inf
        # In server time.
        self.latest_sample_time: float | None = None

    def estimate_server_time(self) -> float:
        return time.time() + self._clock_skew_seconds

    def poll(self, instances: Mapping[int, ContainerInstance], detector: Detector) -> PollResult:
        """Record new samples of `instances` in `detector`. Block, and return errors as `outage`."""
        self._cursors.sync_instances(instances)
        previous_sample_time, history = self.latest_sample_time, self._history_loader
        try:
            now = self._prometheus.query_server_time()
            self._clock_skew_seconds = now - time.time()
            self._select_own_cluster(now)
            reader = SignalReader(
                self._prometheus,
                self._cursors,
                self._selector_builder,
                self._own_selector_builder,
                self._named_metrics,
                self._interval_seconds,
                now,
            )
            is_urgent = history.plan_first_reads(reader, detector)
            is_unread = self._read_raw_samples(reader, detector, is_urgent)
            suspect_slots = np.union1d(detector.list_suspect_slots(), np.flatnonzero(is_urgent))
            deadline = time.monotonic() + _MAX_BACKFILL_SECONDS
            history.record_exact_history(reader, detector, suspect_slots, deadline)
            # The polls that follow the first reads at once are for the suspects, whose budgets are waiting.
            if is_unread.any():
                self._last_backlog_time = now
            is_starting = 0 <= now - self._last_backlog_time < self._interval_seconds
            heap_slots = suspect_slots if is_starting else np.flatnonzero(self._cursors.state["is_allocated"])
            reader.partial_errors.update(self._heap_reader.record_heaps(detector, now, heap_slots))
            if not is_starting:
                if instances and self.latest_sample_time == previous_sample_time:
                    self._check_scrape_outage(detector, now)
                duration = min(self._interval_seconds / 4, _MAX_OLD_HISTORY_SECONDS)
                history.record_old_history(reader, detector, time.monotonic() + duration)
        except PrometheusError as error:
            detector.set_deferred_slots(EMPTY_SAMPLES.slots)
            unread_slots = _to_slot_set(self._cursors.get_unqueried_mask())
            return PollResult(self.estimate_server_time(), error.failure, unread_slots)
        return PollResult(
            self.estimate_server_time(),
            None,
            _to_slot_set(is_unread),
            tuple(sorted(reader.partial_errors)),
            frozenset(history.list_summarized_slots(now).tolist()),
            bool(is_urgent.any()),
        )

    def read_node_memory(self, allocatable_bytes: Mapping[str, int]) -> dict[str, NodeMemory]:
        """Return the memory of each node that has recent samples. Raise PrometheusError on failure."""
        return self._node_reader.read_memory(allocatable_bytes, self.estimate_server_time())

    def read_historical_runs(
        self, request: HistoryRequest, revisions: Sequence[TemplateRevision]
    ) -> list[ContainerRun]:
        """Return past runs of the pods of `revisions`. Raise PrometheusError on failure."""
        resolve_client = self._cluster_resolver.resolve_client
        return query_historical_runs(resolve_client, request, revisions, self.estimate_server_time())

    def read_baseline_runs(self, request: BaselineRequest) -> list[ContainerRun]:
        """Return a bounded sample of the workload's older runs. Raise PrometheusError on failure."""
        now = self.estimate_server_time()
        prometheus = self._cluster_resolver.resolve_client(
            build_workload_filter(request), request.start_time, now
        )
        return query_baseline_runs(prometheus, request, now)

    def _select_own_cluster(self, now: float) -> None:
        """Replace the readers of series without a container ID if their cluster matchers have changed."""
        prometheus = self._cluster_resolver.resolve_poll_client(now)
        if prometheus is not self._own_selector_builder.prometheus:
            self._own_selector_builder = SelectorBuilder(prometheus, self._cursors)
            self._heap_reader = HeapReader(prometheus, self._cursors, self._interval_seconds)

    def _select_due_slots(self, reader: SignalReader, detector: Detector) -> BoolArray:
        """Return a mask of the slots to read, and tell `detector` about the others."""
        is_due: BoolArray = self._cursors.state["is_allocated"].copy()
        elapsed_seconds = reader.now - self._last_read_time
        if self._has_first_reads and 0 < elapsed_seconds < _MIN_READ_PERIOD_WHILE_LOADING_SECONDS:
            return self._cursors.get_unqueried_mask()
        self._last_read_time = reader.now
        deferred_slots = select_deferred_slots(reader, detector)
        detector.set_deferred_slots(deferred_slots)
        is_due[deferred_slots] = False
        return is_due

    def _read_raw_samples(self, reader: SignalReader, detector: Detector, is_urgent: BoolArray) -> BoolArray:
        """Read each due slot from its watermark. Return a mask of those that a later poll must read."""
        is_unread = self._select_due_slots(reader, detector)
        # The other summaries wait for the next poll, so that the urgent budgets are reconciled first.
        is_waiting = self._cursors.get_unqueried_mask() & (self._cursors.state["summary_end_time"] > 0)
        groups = self._planner.plan_groups(
            is_unread & ~(is_waiting & is_urgent.any()), select_all_signal_slots(reader, detector), reader.now
        )
        deadline = time.monotonic() + _MAX_BACKFILL_SECONDS
        while groups:
            group = groups.pop(0)
            is_unread[self._read_group(reader, detector, group, deadline)] = False
            # The detector accepts a new maximum only together with the page cache.
            if group.attribution_start_time is None:
                groups = add_all_signal_slots(groups, group.slots[is_unread[group.slots]], group.start_time)
        self._has_first_reads = bool(self._cursors.get_unqueried_mask().any())
        return is_unread

    def _read_group(
        self, reader: SignalReader, detector: Detector, group: QueryGroup, deadline: float
    ) -> IndexArray:
        """Record the samples of `group`, and return the slots that this poll need not read again."""
        completed_shards = []
        for slots in self._planner.iter_shards(group, reader.now):
            reader = reader.with_slots(slots, group.start_time)
            try:
                completed_slots, signals = self._record_shard(reader, detector, group)
            except PrometheusError as error:
                if group.is_backfill and error.reason in _OVERLOAD_REASONS:
                    self._planner.reduce_shard_size()
                raise
            latest_time = self._planner.advance_cursors(
                completed_slots, signals, group.start_time, reader.now
            )
            if latest_time > (self.latest_sample_time or 0):
                self.latest_sample_time = latest_time
            completed_shards.append(completed_slots)
            if group.is_backfill and time.monotonic() > deadline:
                break
        return np.concatenate(completed_shards)

    def _record_shard(
        self, reader: SignalReader, detector: Detector, group: QueryGroup
    ) -> tuple[IndexArray, SamplesBySignal]:
        """Record the slots of `reader`. Return those that need no other signals, and the raw samples."""
        if (start_time := group.attribution_start_time) is not None:
            return reader.slots, self._history_loader.record_with_summary(reader, detector, start_time)
        detector.record(signals := reader.read_working_set(select_cache_reads(reader, detector)))
        return reader.slots[~np.isin(reader.slots, select_all_signal_slots(reader, detector))], signals

    def _check_scrape_outage(self, detector: Detector, now: float) -> None:
        """Raise PrometheusError if a poll without new samples indicates an outage.

        Such a poll is normal between two slow scrapes, or when all tracked pods are new.
        """
        state = self._cursors.state
        sampled_slots = np.flatnonzero(state["is_allocated"] & state["has_samples"]).tolist()
        if not sampled_slots:
            require_memory_series(self._prometheus, now)
        elif all(detector.get_assessment(slot).data_state is DataState.STALE for slot in sampled_slots):
            raise PrometheusError(
                ConditionReason.STALE_METRICS,
                f"Prometheus at {self._prometheus.settings.redacted_url} has no memory sample newer than "
                f"{format_timestamp(self.latest_sample_time or 0)}. "
                "Check the kubelet scrape targets and clock synchronization",
            )


def _to_slot_set(mask: BoolArray) -> frozenset[int]:
    return frozenset(np.flatnonzero(mask).tolist())
