"""The history of containers that ran before they were tracked. See "Start" in docs/scale.md.

A summary of the history shows that most containers are flat. Only the others need all of its samples.
"""

import math
import time
from dataclasses import replace

import numpy as np

from membudget.analysis.arrays import BoolArray, IndexArray, compute_max_by_slot, iter_chunk_slices
from membudget.analysis.detector import Detector
from membudget.analysis.samples import EMPTY_SAMPLES, Signal, merge_samples
from membudget.prometheus.client.api import MAX_SAMPLE_DELAY_SECONDS, MAX_STEP_SECONDS
from membudget.prometheus.client.errors import PrometheusError
from membudget.prometheus.polling.cursors import MAX_FULLY_READ_CONTAINERS, ReadCursors
from membudget.prometheus.polling.signal_reader import SamplesBySignal, SignalReader

# A summary ends with raw samples for twice the longest minimum window.
_SUMMARY_RAW_SECONDS = 1200
# These steps are slightly below the bucket widths of two of the detector's rings.
_RECENT_SUMMARY_STEP_SECONDS, _OLD_SUMMARY_STEP_SECONDS = 480, 7200
# Not a divisor of 10 minutes, at which each step could miss the samples of a store that keeps only those.
SUMMARY_RESOLUTION_SECONDS = 480
# The risk is the usage in 15 minutes, at the slope of the last 10, as a fraction of the ceiling.
_RISK_QUERY = "predict_linear({}[10m], 900)"
_MIN_URGENT_RISK = 0.9
# A downsampled week of 40 containers is as large as one shard of raw history.
_MAX_EXACT_SHARD_CONTAINERS = 40
_SUMMARY_SHARD_RATIO = _OLD_SUMMARY_STEP_SECONDS // MAX_STEP_SECONDS


class HistoryLoader:
    def __init__(self, cursors: ReadCursors, raw_history_seconds: float, history_seconds: float) -> None:
        self._cursors = cursors
        self._raw_history_seconds, self._history_seconds = raw_history_seconds, history_seconds
        self._shard_size = _MAX_EXACT_SHARD_CONTAINERS
        self._retry_time = -math.inf

    def plan_first_reads(self, reader: SignalReader, detector: Detector) -> BoolArray:
        """Rank the new slots by risk, and decide which get a summary. Return a mask of the urgent ones."""
        state, summary_end = self._cursors.state, reader.now - _SUMMARY_RAW_SECONDS
        is_unqueried = self._cursors.get_unqueried_mask()
        if len(self._cursors.instances) > MAX_FULLY_READ_CONTAINERS:
            is_new = is_unqueried & (state["summary_end_time"] == 0) & (state["risk"] == 0)
            if (is_old := is_new & (state["start_time"] < summary_end)).any():
                self._rank_slots(reader.with_slots(np.flatnonzero(is_new), reader.now), detector)
                is_old &= (state["risk"] < _MIN_URGENT_RISK) & (
                    self._raw_history_seconds > _SUMMARY_RAW_SECONDS
                )
                state["watermark"][is_old] = state["summary_end_time"][is_old] = summary_end
        is_urgent: BoolArray = is_unqueried & (state["risk"] >= _MIN_URGENT_RISK)
        return is_urgent

    def record_with_summary(
        self, reader: SignalReader, detector: Detector, attribution_start_time: float
    ) -> SamplesBySignal:
        """Record and return the raw samples, and summarize the raw window of new slots.

        The components of a summarized slot are read with its older history. Raise PrometheusError.
        """
        state, step = self._cursors.state, _RECENT_SUMMARY_STEP_SECONDS
        is_summarized = (state["read_time"] == 0) & (state["summary_end_time"] > 0)
        signals = reader.read_measured_signals()
        summary: SamplesBySignal = {}
        if len(slots := reader.slots[is_summarized[reader.slots]]):
            start = max(reader.now - self._raw_history_seconds, state["start_time"][slots].min()) + step
            end = state["summary_end_time"][slots].max() + step
            summary = reader.with_slots(slots, start).read_downsampled_history(end, step, has_maxima=False)
            # Minima show a trend. The summary of the older history adds the maxima.
            state["downsampled_end_time"][slots] = state["summary_end_time"][slots]
        signals = reader.filter_slots(~is_summarized).add_components(signals, attribution_start_time)
        detector.record(signals)
        if summary:
            detector.record(summary)
        return signals

    def list_summarized_slots(self, now: float) -> IndexArray:
        """Return the slots whose exact history is incomplete, and can be read."""
        state = self._cursors.state
        if now < self._retry_time:
            is_summarized = state["summary_end_time"] > now - self._raw_history_seconds
        else:
            start_time = now - self._history_seconds
            is_summarized = state["summary_end_time"] > start_time
            is_summarized |= state["downsampled_end_time"] > start_time + MAX_STEP_SECONDS
        return np.flatnonzero(is_summarized & state["is_allocated"] & (state["read_time"] > 0))

    def record_exact_history(
        self, reader: SignalReader, detector: Detector, suspect_slots: IndexArray, deadline: float
    ) -> None:
        slots = self._cursors.sort_by_risk(
            np.intersect1d(self.list_summarized_slots(reader.now), suspect_slots)
        )
        self._record_shards(reader, detector, slots, deadline, is_exact=True)

    def record_old_history(self, reader: SignalReader, detector: Detector, deadline: float) -> None:
        """Read part of the history before the raw window, as a summary if the raw window has one."""
        if reader.now < self._retry_time:
            return
        state = self._cursors.state
        slots = self._cursors.sort_by_budget(self.list_summarized_slots(reader.now))
        slots = slots[state["downsampled_end_time"][slots] > 0]
        has_summary = state["summary_end_time"][slots] > 0
        self._record_shards(reader, detector, slots[~has_summary], deadline, is_exact=True)
        if reader.now >= self._retry_time:
            self._record_shards(reader, detector, slots[has_summary], deadline, is_exact=False)

    def _rank_slots(self, reader: SignalReader, detector: Detector) -> None:
        slots, state = reader.slots, self._cursors.state
        ceilings = detector.get_ceilings(slots)
        # Counting a namespace's containers, to choose a selector, would cost as much as this query.
        usage = replace(reader, prefers_namespaces=True).query_by_slot(
            Signal.WORKING_SET, _RISK_QUERY.format
        )[slots]
        # Page cache fills any limit. It is read only where it can change the order of the first reads.
        cache_reader = reader.with_slots(slots[usage >= _MIN_URGENT_RISK * ceilings], reader.now)
        cache = cache_reader.query_by_slot(Signal.ACTIVE_FILE, _RISK_QUERY.format)[slots]
        risks = (usage - cache.clip(min=0)).clip(min=0) / ceilings
        budget_hashes, budget_indexes = np.unique(state["budget_hash"][slots], return_inverse=True)
        state["risk"][slots] = compute_max_by_slot(budget_indexes, risks, len(budget_hashes))[budget_indexes]

    def _record_shards(
        self, reader: SignalReader, detector: Detector, slots: IndexArray, deadline: float, *, is_exact: bool
    ) -> None:
        """An error postpones the older history, because the raw window suffices for most decisions.

        Raise PrometheusError if the raw window alone cannot be read either.
        """
        record_shard = self._record_exact_shard if is_exact else self._record_summary_shard
        for chunk in iter_chunk_slices(
            len(slots), self._shard_size * (1 if is_exact else _SUMMARY_SHARD_RATIO)
        ):
            start = max(
                reader.now - self._history_seconds, self._cursors.state["start_time"][slots[chunk]].min()
            )
            try:
                record_shard(reader.with_slots(slots[chunk], start), detector)
            except PrometheusError as error:
                self._shard_size = math.ceil(self._shard_size / 2)
                if reader.now < self._retry_time:
                    raise
                reader.partial_errors.add(
                    f"Cannot read downsampled history (see prometheus.history). {error}"
                )
                self._retry_time = reader.now + MAX_SAMPLE_DELAY_SECONDS
                return
            if time.monotonic() > deadline:
                return

    def _record_summary_shard(self, reader: SignalReader, detector: Detector) -> None:
        step, end = _OLD_SUMMARY_STEP_SECONDS, self._cursors.state["downsampled_end_time"][reader.slots].max()
        reader = reader.with_slots(reader.slots, reader.start_time + step)
        detector.record(reader.read_downsampled_history(end, step, SUMMARY_RESOLUTION_SECONDS))
        reader = reader.with_slots(reader.slots, reader.now - MAX_SAMPLE_DELAY_SECONDS)
        detector.record(reader.add_components(reader.read_measured_signals(), reader.start_time))
        self._cursors.state["downsampled_end_time"][reader.slots] = 0

    def _record_exact_shard(self, reader: SignalReader, detector: Detector) -> None:
        state, slots = self._cursors.state, reader.slots
        summary_ends = state["summary_end_time"][slots]
        raw_start = max(reader.start_time, reader.now - self._raw_history_seconds)
        end = np.where(summary_ends > 0, raw_start, state["downsampled_end_time"][slots]).max()
        old_reader = reader.with_slots(slots, reader.start_time + MAX_STEP_SECONDS)
        is_postponed = reader.now < self._retry_time
        old = {} if is_postponed else old_reader.read_downsampled_history(end, MAX_STEP_SECONDS)
        recent_reader = reader.with_slots(slots[summary_ends > 0], raw_start)
        recent = recent_reader.add_components(
            recent_reader.read_measured_signals(), reader.now - MAX_SAMPLE_DELAY_SECONDS
        )
        # A peak would count twice, as the summary has it at another time. If the store no longer has the
        # summarized period, the detector's own samples are the longer history, and are kept.
        samples = merge_samples(EMPTY_SAMPLES, *old.values(), *recent.values())
        first_times = -compute_max_by_slot(samples.slots, -samples.times, len(state))[slots]
        detector.discard_history(slots[first_times < summary_ends])
        detector.record(recent)
        detector.record(old)
        state["summary_end_time"][slots] = 0
        state["downsampled_end_time"][slots] = end if is_postponed else 0
