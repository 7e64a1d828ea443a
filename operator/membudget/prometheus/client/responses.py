"""Decoding of query API responses, without allocating Python objects for unused labels or samples."""

import codecs
from collections.abc import Sequence
from enum import StrEnum
from functools import cache
from typing import get_origin

import msgspec
import numpy as np
from msgspec import Raw, Struct

from membudget.analysis.samples import Samples
from membudget.api.reasons import ConditionReason
from membudget.prometheus.client.errors import PrometheusError
from membudget.prometheus.settings import LabelNames
from membudget.text.sanitize import quote_server_message


class ResultType(StrEnum):
    MATRIX = "matrix"
    VECTOR = "vector"


class ContainerLabels(Struct, frozen=True, gc=False):
    """The labels that identify a container's series. Polling decodes only these."""

    namespace: str = ""
    pod: str = ""
    container: str = ""
    # The cgroup path and the runtime's name for the container. Either may contain the container ID.
    id: str = ""
    name: str = ""


class ExtendedLabels(ContainerLabels, frozen=True, gc=False):
    """Every label that this package reads."""

    metric: str = ""
    image: str = ""
    node: str = ""
    instance: str = ""
    # Labels of kube-state-metrics.
    resource: str = ""
    container_id: str = ""
    image_id: str = ""
    owner_kind: str = ""
    owner_name: str = ""
    replicaset: str = ""
    # The heap pool labels of runtime metrics.
    pool: str = ""
    jvm_memory_pool_name: str = ""
    gc_heap_generation: str = ""


class ResponseSeries[L](Struct, gc=False):
    """One series in the wire format. `metric` is the API's name for the label set."""

    metric: L
    # In a matrix: the samples as undecoded JSON, for `parse_samples`.
    values: Raw = Raw(b"[]")
    # In a vector: the timestamp and the value.
    value: tuple[float, float | str] = (0, 0)


class _QueryData[R](Struct, rename="camel"):
    result_type: str
    result: R


class _Envelope[D](Struct, rename="camel"):
    status: str
    data: D | None = None
    error: str = ""
    warnings: list[str] | None = None
    # VictoriaMetrics sets this when a storage node did not respond.
    is_partial: bool = False


_SUCCESS_STATUS = "success"
_DESCRIPTION_BY_RESULT_TYPE: frozendict[str, str] = frozendict(
    {ResultType.MATRIX: "a range vector", ResultType.VECTOR: "an instant vector"}
)
_NUMBER_LIST_DECODER = msgspec.json.Decoder(list[float], strict=False)


def decode_series[L](
    body: bytes | bytearray,
    result_type: ResultType,
    labels_type: type[L],
    label_names: LabelNames,
    source: str,
) -> list[ResponseSeries[L]]:
    """Return the series in `body`. `source` describes `body` at the start of error messages.

    `labels_type` is a subclass of ContainerLabels, or `dict[str, str]` for all labels under their own names.
    """
    wire_type = labels_type if get_origin(labels_type) else _build_labels_type(labels_type, label_names)  # type: ignore[arg-type]
    data: _QueryData[list[ResponseSeries[L]]]
    try:
        data = _decode_data(body, _QueryData[list[ResponseSeries[wire_type]]], source)  # type: ignore[assignment,valid-type]
    except PrometheusError:
        # A scalar result does not decode as series. Report its result type instead of the decoding error.
        data = _decode_data(body, _QueryData[Raw], source)  # type: ignore[assignment]
        if data.result_type == result_type:
            raise
    if data.result_type != result_type:
        actual = _DESCRIPTION_BY_RESULT_TYPE.get(
            data.result_type, f"a {quote_server_message(data.result_type)}"
        )
        message = f"{source} is {actual}, expected {_DESCRIPTION_BY_RESULT_TYPE[result_type]}"
        if result_type is ResultType.MATRIX:
            message += ". Use /api/v1/query_range, or a range selector such as [6h]"
        raise PrometheusError(ConditionReason.NOT_PROMETHEUS, message)
    return data.result


def decode_label_names(body: bytes | bytearray, source: str) -> set[str]:
    return _decode_data(body, set[str], source)  # type: ignore[return-value]


def parse_samples[L](matrix: Sequence[ResponseSeries[L]], slots: Sequence[int] | None = None) -> Samples:
    """Return the samples of all series in order. `matrix[i]` gets slot `slots[i]`, or `i` by default."""
    # For speed, all samples are decoded in one call as a flat list of numbers.
    texts = [series.values for series in matrix]
    joined = b",".join(texts)
    end_offsets = np.cumsum(np.fromiter(map(len, texts), np.intp, len(texts)) + 1)
    bracket_offsets = np.flatnonzero(np.frombuffer(joined, np.uint8) == ord("["))
    counts = np.diff(bracket_offsets.searchsorted(end_offsets), prepend=0) - 1
    if not counts.all():
        joined = b",".join([text for text in texts if bytes(text).strip(b"[] \t\r\n")])
    try:
        # msgspec accepts "Inf" but not "+Inf".
        numbers = _NUMBER_LIST_DECODER.decode(b"[" + joined.translate(None, b"[]+") + b"]")
    except msgspec.DecodeError:
        numbers = None
    if numbers is None or len(numbers) != 2 * counts.sum() or (counts < 0).any():
        raise PrometheusError(
            ConditionReason.NOT_PROMETHEUS, 'Invalid series values: expected [timestamp, "number"] pairs'
        )
    times, values = np.fromiter(numbers, np.float64, len(numbers)).reshape(-1, 2).T
    slot_by_series = np.arange(len(matrix)) if slots is None else np.array(slots, np.intp)
    return Samples(np.repeat(slot_by_series, counts), times, values)


@cache
def _build_labels_type(base: type[ContainerLabels], label_names: LabelNames) -> type:
    """Return a subclass of `base` that decodes the label names configured in `prometheus.labels`."""
    overrides = {"metric": "__name__", **{role: str(name) for role, name in label_names}}
    # Wire names must be unique. A field whose name is taken by an override gets one that matches no label.
    wire_names = {
        field: overrides.get(field, f"{field}?" if field in overrides.values() else field)
        for field in base.__struct_fields__
    }
    fields = [(field, str, "") for field in wire_names]
    return msgspec.defstruct("Labels", fields, bases=(base,), rename=wire_names, frozen=True, gc=False)


def _decode_data(body: bytes | bytearray, data_type: object, source: str) -> object:
    """Return the `data` field of a successful and complete response."""
    content = memoryview(body)[len(codecs.BOM_UTF8) * body.startswith(codecs.BOM_UTF8) :]
    try:
        envelope = msgspec.json.decode(content, type=_Envelope[data_type], strict=False)  # type: ignore[valid-type]
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        message = f"{source} {_describe_decode_error(content, error)}"
        raise PrometheusError(ConditionReason.NOT_PROMETHEUS, message) from None
    if envelope.status != _SUCCESS_STATUS:
        message = (
            f"{source} contains a query error: {quote_server_message(envelope.error or envelope.status)}"
        )
        raise PrometheusError(ConditionReason.PROMETHEUS_FAILING, message)
    if envelope.warnings or envelope.is_partial:
        warning = quote_server_message(envelope.warnings[0] if envelope.warnings else "isPartial")
        message = f"{source} may be partial ({warning}) and was discarded. Check the storage backends"
        raise PrometheusError(ConditionReason.PARTIAL_RESPONSE, message)
    if envelope.data is None:
        raise PrometheusError(ConditionReason.NOT_PROMETHEUS, f"{source} has no `data` field")
    return envelope.data


def _describe_decode_error(content: memoryview, error: Exception) -> str:
    prefix = bytes(content[:4096]).lstrip()
    if not prefix:
        return "is empty"
    if prefix.startswith(b"<"):
        return "is HTML instead of JSON, probably a login page. Configure credentials, or use the backend URL"
    if isinstance(error, msgspec.ValidationError):
        return f"does not match the schema of the Prometheus query API ({error})"
    if "truncated" in str(error):
        return "is truncated: unexpected end of JSON input"
    if isinstance(error, RecursionError):
        return "exceeds the maximum JSON nesting depth"
    return f"is not valid UTF-8 JSON ({error})"
