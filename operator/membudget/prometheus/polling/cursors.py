"""The tracked containers, and how far the series of each one have been read."""

from collections import Counter
from collections.abc import Mapping
from zlib import crc32

import numpy as np

from membudget.analysis.arrays import (
    BoolArray,
    IndexArray,
    StructuredArray,
    compute_max_by_slot,
    extend_array,
)
from membudget.analysis.samples import Measure
from membudget.model.container_run import ContainerInstance

# Up to this many containers, reading everything costs less than the queries that would avoid it.
MAX_FULLY_READ_CONTAINERS = 200

_CURSOR_DTYPE = np.dtype(
    [
        ("is_allocated", "?"),
        ("measure", "u1"),
        # Sort keys: CRC-32 of the namespace and of the budget's UID.
        ("namespace_hash", "u4"),
        ("budget_hash", "u4"),
        # Orders the first read: the highest predicted fraction of a ceiling in the budget. 0 if unknown.
        ("risk", "f4"),
        ("start_time", "f8"),
        # The detector has every sample up to `watermark`.
        ("watermark", "f8"),
        # When the slot was last queried, or 0.
        ("read_time", "f8"),
        # The latest sample time of any series with this namespace, pod and container, and any container ID.
        ("last_id_time", "f8"),
        # Some query has returned a sample.
        ("has_samples", "?"),
        # The last query returned nothing new, and `watermark` is older than MAX_SAMPLE_DELAY_SECONDS.
        ("is_stale", "?"),
        ("has_working_set", "?"),
        # The end of the downsampled history that remains to be read, or 0 if there is none.
        ("downsampled_end_time", "f8"),
        # The time before which the history is only summarized, or 0 if no part is.
        ("summary_end_time", "f8"),
        # Like `watermark`, for the runtime heap, or 0 if that has not been read.
        ("heap_watermark", "f8"),
        ("has_max_heap", "?"),
        # The number of consecutive polls in which the slot has needed all signals.
        ("suspect_poll_count", "u4"),
        # An index into HEAP_CONVENTIONS, or -1 for none. It is valid only if `is_heap_resolved`.
        ("heap_convention", "i1"),
        ("is_heap_resolved", "?"),
    ],
    align=True,
)


class ReadCursors:
    def __init__(self) -> None:
        # One row per detector slot.
        self.state: StructuredArray = np.zeros(0, _CURSOR_DTYPE)
        self.instances: dict[int, ContainerInstance] = {}
        self.container_count_by_namespace: Counter[str] = Counter()
        # Keyed by (namespace, pod, container). A container has one slot for each budget that tracks it.
        self.slots_by_container: dict[tuple[str, str, str], tuple[int, ...]] = {}

    def sync_instances(self, instances: Mapping[int, ContainerInstance]) -> None:
        """Track exactly `instances`. A slot whose instance has been replaced gets a new cursor."""
        for slot in [slot for slot, current in self.instances.items() if instances.get(slot) is not current]:
            self._remove_cursor(slot)
        if len(instances) == len(self.instances):
            return
        new_slots = instances.keys() - self.instances.keys()
        if max(new_slots) >= len(self.state):
            self.state = extend_array(self.state, max(new_slots) * 5 // 4 + 8)
        for slot in new_slots:
            self._add_cursor(slot, instances[slot])

    def _add_cursor(self, slot: int, instance: ContainerInstance) -> None:
        key = (instance.namespace, instance.pod, instance.container)
        self.instances[slot] = instance
        self.container_count_by_namespace[instance.namespace] += 1
        self.slots_by_container[key] = (*self.slots_by_container.get(key, ()), slot)
        self.state[slot] = 0
        row = self.state[slot]
        row["is_allocated"], row["measure"] = True, instance.measure.value
        row["namespace_hash"] = crc32(instance.namespace.encode())
        row["budget_hash"] = crc32(instance.budget_uid.encode())
        row["start_time"] = row["watermark"] = instance.start_time

    def _remove_cursor(self, slot: int) -> None:
        instance = self.instances.pop(slot)
        key = (instance.namespace, instance.pod, instance.container)
        self.container_count_by_namespace[instance.namespace] -= 1
        if not self.container_count_by_namespace[instance.namespace]:
            del self.container_count_by_namespace[instance.namespace]
        if remaining_slots := tuple(other for other in self.slots_by_container.pop(key) if other != slot):
            self.slots_by_container[key] = remaining_slots
        self.state["is_allocated"][slot] = False

    def get_measure_mask(self, measure: Measure) -> BoolArray:
        mask: BoolArray = self.state["is_allocated"] & (self.state["measure"] == measure.value)
        return mask

    def get_rss_measure_mask(self) -> BoolArray:
        """Return the slots that are measured by RSS: as configured, or because they have no working set."""
        is_fallback = self.get_measure_mask(Measure.UNRECLAIMABLE) & ~self.state["has_working_set"]
        mask: BoolArray = self.get_measure_mask(Measure.RSS) | is_fallback
        return mask

    def get_unqueried_mask(self) -> BoolArray:
        mask: BoolArray = self.state["is_allocated"] & (self.state["read_time"] == 0)
        return mask

    def sort_by_budget(self, slots: IndexArray) -> IndexArray:
        """Group `slots` by namespace and budget, so that a shard has few namespaces and whole budgets."""
        order: IndexArray = np.lexsort(
            (self.state["budget_hash"][slots], self.state["namespace_hash"][slots])
        )
        return slots[order]

    def sort_by_risk(self, slots: IndexArray) -> IndexArray:
        """Like `sort_by_budget`, with the namespaces and their budgets in order of decreasing risk."""
        slots = self.sort_by_budget(slots)
        risks, hashes = self.state["risk"][slots], self.state["namespace_hash"][slots]
        _, indexes = np.unique(hashes, return_inverse=True)
        namespace_risks = compute_max_by_slot(indexes, risks.astype(float), len(slots))[indexes]
        order: IndexArray = np.lexsort((-risks, hashes, -namespace_risks))
        return slots[order]
