"""What a poller of many containers reads at its start and in each cycle."""

import numpy as np
import pytest

from membudget.analysis.samples import Signal
from membudget.api.reasons import ConditionReason
from membudget.prometheus.client.errors import PrometheusError
from membudget.prometheus.polling import deferral, history_loader
from membudget.prometheus.polling.signal_reader import SignalReader
from tests.harness.fixtures.detector_runs import CONTAINER_START_TIME, make_detector_parameters
from tests.harness.fixtures.series_store import ACTIVE_FILE_METRIC, HOUR, MI, RSS_METRIC
from tests.harness.simulation.read_comparison import RecordedRun, compare_reading

HORIZON_SECONDS = 1080
DAY = 24 * HOUR


@pytest.fixture(autouse=True)
def treat_cluster_as_large(monkeypatch):
    for module in (deferral, history_loader):
        monkeypatch.setattr(module, "MAX_FULLY_READ_CONTAINERS", 0)


def track_containers(store, usage_by_pod, age_seconds, cache_by_pod=frozendict()):
    """Return a driver, and the slots of containers with a limit of 2 GiB. Usages are MiB by time offset."""
    driver, slots = store.create_poller_driver(), []
    for pod, compute_usage in usage_by_pod.items():
        store.write(
            store.build_series(pod, -age_seconds, 0, lambda offset, usage=compute_usage: usage(offset) * MI),
            store.build_series(pod, -age_seconds, 0, cache_by_pod.get(pod, 0) * MI, ACTIVE_FILE_METRIC),
        )
        slots.append(driver.track_container(pod, -age_seconds, budget_uid=pod))
    driver.detector.set_restart_horizon(slots, HORIZON_SECONDS)
    return driver, slots


def test_start_reads_the_container_near_its_limit_first(any_store):
    usage_by_pod = {
        "flat": lambda _: 500,
        "full-of-cache": lambda _: 2040,
        "leaking": lambda offset: 2030 + 200 * offset / HOUR,
    }
    driver, (*other_slots, slot) = track_containers(
        any_store, usage_by_pod, 8 * HOUR, {"full-of-cache": 1500}
    )
    result = driver.poll()
    assert (result.is_urgent, result.unread_slots, result.summarized_slots) == (True, set(other_slots), set())
    assert driver.detector.get_assessment(slot).exhaustion_time == pytest.approx(any_store.now + 324, abs=60)
    assert driver.get_sample_times(slot)[0] < -7 * HOUR
    result = driver.poll()
    assert (result.is_urgent, result.unread_slots) == (False, set())


def test_only_growing_container_gets_its_exact_history(any_store, monkeypatch):
    def compute_leak(offset):
        # The spike falls between the samples of a summary.
        return 1000 + 15 * offset / HOUR + 600 * ((any_store.now + offset) % (6 * HOUR) // 30 == 5)

    usage_by_pod = {"flat": lambda _: 500, "leaking": compute_leak}
    driver, (flat_slot, slot) = track_containers(any_store, usage_by_pod, DAY + 6 * HOUR)
    assert [driver.poll().summarized_slots for _ in range(3)] == [{flat_slot, slot}, {flat_slot}, {flat_slot}]
    assert len(driver.get_sample_times(flat_slot)) < 150
    assert driver.get_sample_times(flat_slot)[0] < -DAY

    monkeypatch.setattr(history_loader, "MAX_FULLY_READ_CONTAINERS", 1)
    full_driver = any_store.create_poller_driver()
    full_slot = full_driver.track_container("leaking", -DAY - 6 * HOUR)
    full_driver.poll()
    assert full_driver.detector.get_assessment(full_slot).exhaustion_time
    assert driver.detector.get_assessment(slot) == full_driver.detector.get_assessment(full_slot)


def fail_queries(monkeypatch, method_name):
    def raise_error(*_, **__):
        raise PrometheusError(ConditionReason.PROMETHEUS_SLOW, "timeout")

    monkeypatch.setattr(SignalReader, method_name, raise_error)


def test_suspect_gets_its_raw_window_while_older_history_fails(store, monkeypatch):
    driver, (slot,) = track_containers(
        store, {"leaking": lambda offset: 1000 + 50 * offset / HOUR}, 12 * HOUR
    )
    assert driver.poll(-660).summarized_slots == {slot}
    with monkeypatch.context() as patch:
        fail_queries(patch, "read_downsampled_history")
        result = driver.poll(-659)
        assert (result.summarized_slots, len(result.partial_errors)) == ({slot}, 1)
        with monkeypatch.context() as raw_patch:
            fail_queries(raw_patch, "read_measured_signals")
            assert driver.poll(-658).outage.reason is ConditionReason.PROMETHEUS_SLOW
        assert driver.poll(-657).summarized_slots == set()
    assert set(driver.get_sample_times(slot)) >= set(range(-6 * HOUR, -660, 30))
    driver.recorded_samples.clear()
    assert driver.poll().summarized_slots == set()
    assert driver.get_sample_times(slot)[0] < -11 * HOUR


def test_suspect_gets_exact_samples_if_history_is_short(store):
    store.write(store.build_series("leaking", -HOUR, 0, lambda offset: (1000 + 200 * offset / HOUR) * MI))
    driver = store.create_poller_driver(history="30m")
    slot = driver.track_container("leaking", -HOUR)
    assert [driver.poll().summarized_slots for _ in range(2)] == [{slot}, set()]
    assert set(driver.get_sample_times(slot)) >= set(range(-1770, 0, 30))


def test_distant_containers_are_read_every_two_minutes_unless_a_leak_jumps(any_store):
    usage_by_pod = {
        "flat": lambda _: 500,
        "leaking": lambda offset: 1000 + 100 * offset / HOUR + 900 * (offset >= -30),
        "close": lambda offset: 2000 + 100 * offset / HOUR,
    }
    driver, slots = track_containers(any_store, usage_by_pod, 5 * HOUR)
    latest_offsets = []
    for offset in range(-420, 0, 30):
        assert driver.poll(offset).outage is None
        latest_offsets.append([driver.get_sample_times(slot)[-1] for slot in slots if offset > -420])
    assert [len(set(offsets)) for offsets in zip(*latest_offsets[-9:-1], strict=True)] in (
        [2, 2, 8],
        [3, 3, 8],
    )
    assert latest_offsets[-1][1] == -30
    assert driver.get_sample_times(slots[1])[-14:] == list(range(-420, 0, 30))


def test_new_maximum_and_new_container_share_one_read_of_all_signals(store, monkeypatch):
    usage_by_pod = {"flat": lambda _: 500, "jumping": lambda offset: 500 + 400 * (offset >= -150)}
    driver, (_, slot) = track_containers(store, usage_by_pod, HOUR)
    driver.detector.set_restart_horizon([slot], np.inf)
    for offset in range(-690, -150, 30):
        driver.poll(offset)
    new_slot = driver.track_container("new", -170)
    read_slots, read_signals = [], SignalReader.read_measured_signals
    monkeypatch.setattr(
        SignalReader,
        "read_measured_signals",
        lambda reader: read_slots.append(set(reader.slots.tolist())) or read_signals(reader),
    )
    assert driver.poll(-149).unread_slots == set()
    assert read_slots == [{slot, new_slot}]
    assert driver.detector.get_assessment(slot).usage_bytes == pytest.approx(900 * MI)


def generate_run(random, ages, onset_age):
    """Return a flat, sawtooth or slowly leaking run that starts to grow at `onset_age`."""
    elapsed = (ages - onset_age).clip(min=0)
    rate = np.exp(random.uniform(np.log(100), np.log(3000))) / HOUR
    step_seconds = random.uniform(100, 600)
    growth = random.choice(
        [
            rate * elapsed,
            rate * elapsed**2 / 1200,
            rate * (elapsed // step_seconds * step_seconds),
            random.uniform(200, 700) * (elapsed > 0),
        ]
    )
    usage = random.uniform(100, 300) + random.choice([0, 40]) * ages / HOUR + growth
    usage += random.choice([0, 40]) * (ages / random.uniform(100, 900) % 1) + random.uniform(0, 2, len(ages))
    values = {Signal.WORKING_SET: usage.clip(max=1000) * MI, Signal.ACTIVE_FILE: 0 * ages}
    return RecordedRun(make_detector_parameters(20), CONTAINER_START_TIME + ages, values)


def test_schedule_delays_no_restart_and_no_verdict_by_over_two_minutes():
    random, ages = np.random.default_rng(0), np.arange(0, 5 * HOUR, 30.0)
    runs = [generate_run(random, ages, random.uniform(4, 4.5) * HOUR) for _ in range(200)]
    comparison = compare_reading(runs, CONTAINER_START_TIME + 3.75 * HOUR, HORIZON_SECONDS)
    assert min(len(comparison.restart_delays), len(comparison.verdict_delays)) > 50
    assert {index: delay for index, delay in comparison.restart_delays.items() if delay > 0} == {}
    assert {index: delay for index, delay in comparison.verdict_delays.items() if delay > 120} == {}
    assert (comparison.extra_restarts, comparison.extra_verdicts) == (set(), set())
    assert comparison.read_fraction < 0.9


def test_summarized_containers_get_their_components(store):
    driver, slots = track_containers(
        store, {"flat": lambda _: 500, "leaking": lambda offset: 1000 + 100 * offset / HOUR}, 8 * HOUR
    )
    store.write(*(store.build_series(pod, -600, 0, 400 * MI, RSS_METRIC) for pod in ("flat", "leaking")))
    for _ in range(2):
        driver.poll()
    assert [driver.get_sample_values(slot, Signal.RSS) for slot in slots] == [{400 * MI}] * 2


def test_pods_of_many_namespaces_are_selected_by_name_and_kept_apart(store):
    driver, usage_by_slot = store.create_poller_driver(), {}
    for index in range(21):
        store.namespace = f"team-{index}"
        store.write(store.build_series("db-0", -300, 0, (100 + index) * MI, run_index=index))
        if index:
            usage_by_slot[driver.track_container("db-0", -300, index)] = {(100 + index) * MI}
    driver.poll()
    assert {slot: driver.get_sample_values(slot) for slot in usage_by_slot} == usage_by_slot
    assert any('pod=~"db-0"' in query and "namespace" not in query for query in driver.queries if query)
