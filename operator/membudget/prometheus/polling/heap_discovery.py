"""Which tracked containers have runtime heap metrics."""

import math
from collections import defaultdict
from collections.abc import Collection, Set
from itertools import batched
from typing import NamedTuple

import numpy as np

from membudget.analysis.arrays import IndexArray
from membudget.model.container_run import ContainerInstance
from membudget.prometheus.client.api import PrometheusClient
from membudget.prometheus.heap_conventions import HEAP_CONVENTIONS, HeapConvention
from membudget.prometheus.history.heap_queries import ContainerKey, HeapQueries
from membudget.prometheus.polling.cursors import ReadCursors
from membudget.prometheus.promql import NON_EMPTY_PATTERN, SANDBOX_CONTAINER, USAGE_METRICS, LabelPattern

# A newly found heap is read from its container's start, so the delay loses no samples.
_DISCOVERY_INTERVAL_POLLS = 10
# The query repeats its matchers for each convention, and must stay under VictoriaMetrics's 16 KiB.
_MAX_LISTED_NAMESPACES = 20


class HeapSource(NamedTuple):
    convention_index: int
    # If not, the series name only the pod.
    has_container_label: bool


class HeapDiscovery:
    def __init__(self, prometheus: PrometheusClient, cursors: ReadCursors, interval_seconds: float) -> None:
        self._prometheus, self._cursors = prometheus, cursors
        self._queries = HeapQueries(prometheus)
        self._ttl_seconds = _DISCOVERY_INTERVAL_POLLS * interval_seconds
        self._reset_time = -math.inf
        self._current_namespaces: set[str] = set()
        self._sources: dict[ContainerKey, HeapSource] = {}
        cursors.state["is_heap_resolved"] = False

    def update_sources(self, namespaces: Set[str], now: float) -> None:
        """Query those of `namespaces` that are new or expired. Raise PrometheusError on failure."""
        # All namespaces expire together, so that one query renews them.
        if abs(now - self._reset_time) >= self._ttl_seconds:
            self._reset_time, self._current_namespaces = now, set()
        if not (pending := namespaces - self._current_namespaces):
            return
        namespace_filters: list[LabelPattern | Collection[str]] = [NON_EMPTY_PATTERN]
        if len(pending) <= max(_MAX_LISTED_NAMESPACES, len(self._cursors.container_count_by_namespace) / 2):
            namespace_filters = list(batched(sorted(pending), _MAX_LISTED_NAMESPACES, strict=False))
        conventions: dict[ContainerKey, HeapConvention] = {}
        for namespace_filter in namespace_filters:
            conventions |= self._queries.query_current_conventions({"namespace": namespace_filter}, now)
        tracked = self._cursors.slots_by_container
        pod_level_keys = [key for key in tracked if key[0] in pending and (*key[:2], "") in conventions]
        sources = {
            key: HeapSource(HEAP_CONVENTIONS.index(conventions[*key[:2], ""]), has_container_label=False)
            for key in self._query_largest_containers({key[:2] for key in pod_level_keys}, now)
            if key in tracked and (*key[:2], "") in conventions
        }
        # Iterating `tracked` shares its keys, which saves memory.
        sources |= {
            key: HeapSource(HEAP_CONVENTIONS.index(conventions[key]), has_container_label=True)
            for key in tracked
            if key[0] in pending and key in conventions
        }
        self._sources = {
            key: source for key, source in self._sources.items() if key[0] not in pending and key in tracked
        } | sources
        self._current_namespaces |= pending
        self._cursors.state["is_heap_resolved"] = False

    def get_convention_indexes(self) -> IndexArray:
        """Return the index in HEAP_CONVENTIONS of every slot's heap, or -1 if it has none."""
        state = self._cursors.state
        slots = np.flatnonzero(state["is_allocated"] & ~state["is_heap_resolved"])
        instances = map(self._cursors.instances.__getitem__, slots.tolist())
        sources = (self._sources.get((run.namespace, run.pod, run.container)) for run in instances)
        state["heap_convention"][slots] = [source.convention_index if source else -1 for source in sources]
        state["is_heap_resolved"][slots] = True
        return np.asarray(state["heap_convention"], np.intp)

    def get_series_key(self, instance: ContainerInstance) -> ContainerKey:
        """Return the labels of the heap series of `instance`, which must have some."""
        key = instance.namespace, instance.pod, instance.container
        return key if self._sources[key].has_container_label else (*key[:2], "")

    def _query_largest_containers(self, pods: Collection[tuple[str, str]], now: float) -> list[ContainerKey]:
        """Return the container that uses the most memory in each of `pods`, whether tracked or not."""
        promql = self._prometheus.promql
        grouping = promql.format_labels("namespace", "pod", "container")
        usages_by_pod = defaultdict(list)
        for matchers in promql.build_covering_matchers(("namespace", "pod"), pods):
            container_matcher = f'{promql.format_labels("container")}!=""'
            for metric in USAGE_METRICS:
                selector = f"{metric}{matchers.removesuffix('}')},{container_matcher}}}"
                query = f"max by ({grouping}) ({selector})"
                if vector := self._prometheus.query_instant(query, now):
                    break
            for series in vector:
                if series.metric.container != SANDBOX_CONTAINER:
                    usage = float(series.value[1]), series.metric.container
                    usages_by_pod[series.metric.namespace, series.metric.pod].append(usage)
        return [(*pod, max(usages)[1]) for pod, usages in usages_by_pod.items() if pod in pods]
