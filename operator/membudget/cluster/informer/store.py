"""The in-memory store of an informer, and the codecs and queries that define its contents."""

from collections.abc import Callable, Container
from dataclasses import dataclass
from sys import intern
from typing import Any, Self

import msgspec
import structlog
from msgspec import Struct

from membudget.cluster.client import schemas
from membudget.cluster.client.list_watch import ListOptions, iter_list_pages
from membudget.cluster.client.resources import Resource
from membudget.cluster.client.rest import KubernetesClient

log = structlog.get_logger()


@dataclass(frozen=True, eq=False)
class ResourceCodec[T]:
    """Defines how the objects of `resource` are requested, decoded and indexed."""

    resource: Resource
    # The struct that each object is decoded into. It declares only the fields that are used.
    schema: type[schemas.Object]
    # Converts a `schema` instance to (lookup key, stored value), or to None to drop the object.
    to_entry: Callable[[Any], tuple[str, T] | None]
    field_selector: str = ""
    metadata_only: bool = False

    def build_list_options(
        self, namespace: str | None = None, label_selector: str = "", name: str = ""
    ) -> ListOptions:
        field_selector = ",".join(filter(None, (self.field_selector, name and f"metadata.name={name}")))
        return ListOptions(self.resource, namespace, label_selector, field_selector, self.metadata_only)


class ResourceQuery[T](Struct, frozen=True, cache_hash=True):
    """The objects of one resource that a budget needs. A reader may fetch a superset."""

    codec: ResourceCodec[T]
    namespace: str
    label_selector: str = ""
    name: str = ""


def build_store_key(namespace: str, key: str) -> str:
    return f"{namespace}/{key}"


class Store[T]:
    """The decoded values of one resource, by store key. Objects outside `namespaces` are dropped."""

    def __init__(self, codec: ResourceCodec[T], namespaces: Container[str] | None = None) -> None:
        self._codec, self._namespaces = codec, namespaces
        # Values by store key, then by object UID.
        self.values_by_key: dict[str, dict[str, T]] = {}
        self._keys_by_uid: dict[str, str] = {}
        # The store reflects every change up to this resourceVersion.
        self.resource_version = 0

    @classmethod
    async def from_list_request(
        cls,
        client: KubernetesClient,
        codec: ResourceCodec[T],
        options: ListOptions,
        namespaces: Container[str] | None = None,
        *,
        allow_stale: bool = False,
    ) -> Self:
        store = cls(codec, namespaces)
        async for page in iter_list_pages(client, options, allow_stale=allow_stale):
            for item in page.items or ():
                store.apply_event(schemas.WatchEvent("ADDED", item))
            store.resource_version = int(page.metadata.resource_version)
        return store

    def get_values(self, store_key: str) -> list[T]:
        return list(self.values_by_key.get(store_key, {}).values())

    def apply_event(self, event: schemas.WatchEvent) -> set[str]:
        """Apply `event`, and return the store keys whose values changed."""
        metadata, entry = self._decode_event(event)
        self.resource_version = int(metadata.resource_version)
        uid, old_key = metadata.uid, self._keys_by_uid.get(metadata.uid)
        new_key = entry and intern(build_store_key(metadata.namespace, entry[0]))
        if old_key and old_key != new_key:
            del self._keys_by_uid[uid], self.values_by_key[old_key][uid]
            if not self.values_by_key[old_key]:
                del self.values_by_key[old_key]
        if entry and new_key:
            values_by_uid = self.values_by_key.setdefault(new_key, {})
            if values_by_uid.get(uid) == entry[1]:
                return set()
            values_by_uid[uid], self._keys_by_uid[uid] = entry[1], new_key
        return {key for key in (old_key, new_key) if key}

    def _decode_event(self, event: schemas.WatchEvent) -> tuple[schemas.ObjectMeta, tuple[str, T] | None]:
        """Return the object's metadata and its entry, which is None if the object must not be stored."""
        if event.type not in ("ADDED", "MODIFIED"):
            return msgspec.json.decode(event.object, type=schemas.Object).metadata, None
        try:
            raw = msgspec.json.decode(event.object, type=self._codec.schema)
            is_in_scope = self._namespaces is None or raw.metadata.namespace in self._namespaces
            return raw.metadata, self._codec.to_entry(raw) if is_in_scope else None
        except (ValueError, ArithmeticError) as error:
            # A CRD without a strict schema admits any value, and one tenant's object must not stop the watch.
            metadata = msgspec.json.decode(event.object, type=schemas.Object).metadata
            kind, name = self._codec.resource.kind, build_store_key(metadata.namespace, metadata.name)
            log.warning("Ignoring malformed object", kind=kind, name=name, error=str(error))
            return metadata, None
