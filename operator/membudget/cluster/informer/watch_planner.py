"""Merging of resource queries into few watches, so that cost scales with the budgets and not the cluster.

Each resource gets one watch per namespace, or one cluster-wide watch if it is queried in many namespaces. A
watch's label selector uses the label keys that all of its queries have in common.
"""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable
from itertools import chain
from typing import Any

from msgspec import Struct

from membudget.cluster.client.list_watch import ListOptions
from membudget.cluster.informer.store import ResourceCodec, ResourceQuery

# Every watch is a TLS connection with its own buffers.
_MAX_NAMESPACED_WATCHES = 12
_MAX_MERGED_SELECTORS = 64
_EQUALITY_REQUIREMENT_PATTERN = re.compile(r"(?:^|,)([^,=! ()]+)==?([^,= ]+)")


class WatchSpec(Struct, frozen=True, cache_hash=True):
    codec: ResourceCodec[Any]
    list_options: ListOptions
    # A cluster-wide watch drops the objects outside these namespaces.
    namespaces: frozenset[str]


def _merge_selectors(selectors: set[str]) -> str:
    """Return a label selector that matches a superset of the union of `selectors`."""
    if len(selectors) == 1:
        return next(iter(selectors))
    if len(selectors) > _MAX_MERGED_SELECTORS:
        return ""
    label_sets = [dict(_EQUALITY_REQUIREMENT_PATTERN.findall(selector)) for selector in selectors]
    common_keys = sorted(key for key in label_sets[0] if all(key in labels for labels in label_sets))
    return ",".join(
        f"{key} in ({','.join(sorted({labels[key] for labels in label_sets}))})" for key in common_keys
    )


def _build_watch_spec(
    codec: ResourceCodec[Any], namespace: str | None, queries: Collection[ResourceQuery[Any]]
) -> WatchSpec:
    names = {query.name for query in queries}
    label_selector = _merge_selectors({query.label_selector for query in queries})
    options = codec.build_list_options(namespace, label_selector, names.pop() if len(names) == 1 else "")
    return WatchSpec(codec, options, frozenset(query.namespace for query in queries))


def plan_watches(
    queries: Iterable[ResourceQuery[Any]], cluster_wide: bool
) -> dict[ResourceQuery[Any], WatchSpec]:
    """Map each query to the watch that serves it. `cluster_wide` permits watches across all namespaces."""
    queries_by_codec: dict[ResourceCodec[Any], dict[str | None, list[ResourceQuery[Any]]]] = defaultdict(
        lambda: defaultdict(list)
    )
    for query in queries:
        queries_by_codec[query.codec][query.namespace].append(query)
    watches: dict[ResourceQuery[Any], WatchSpec] = {}
    for codec, queries_by_namespace in queries_by_codec.items():
        if cluster_wide and len(queries_by_namespace) > _MAX_NAMESPACED_WATCHES:
            queries_by_namespace = {None: list(chain.from_iterable(queries_by_namespace.values()))}
        for namespace, merged_queries in queries_by_namespace.items():
            watches |= dict.fromkeys(merged_queries, _build_watch_spec(codec, namespace, merged_queries))
    return watches
