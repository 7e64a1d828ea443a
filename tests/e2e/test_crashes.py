"""No restart is lost or duplicated when the operator or the API server crashes."""

import signal
import subprocess
import sys
import threading
from collections import Counter
from pathlib import Path

import pytest

from tests.harness.environment.processes import find_free_port
from tests.harness.manifests import (
    build_budget_manifest,
    build_container_spec,
    build_deployment_manifest,
    build_pod_spec,
    build_workload_manifest,
)
from tests.harness.scenario import LEAK_KIB_PER_SECOND, was_evicted


def get_operation_ids(budgets):
    return {
        operation["id"] for budget in budgets for operation in budget.get("status", {}).get("inProgress", ())
    }


@pytest.mark.long
def test_repeated_sigkill_causes_no_oom_kill_or_duplicate_restart(scenario):
    # Run the operator as a host process, because the kubelet's restart back-off would reach minutes.
    scenario.detach_from_release()
    # At the default priority, startup takes most of the 20 s while the other scenarios run.
    command = ["nice", "-n", "-15", Path(sys.executable).with_name("membudget"), "run", "--interval=2s"]
    command += ["--namespace", scenario.namespace, "--prometheus-url", scenario.cluster.prometheus_url]
    stable_image = scenario.push_image("app:v1")
    leaking_image = scenario.push_image("app:v2", LEAK_KIB_PER_SECOND * 0.8)
    leaking_pod_spec = build_pod_spec(build_container_spec(leaking_image.tag_reference))
    sidecar = build_container_spec(leaking_image.tag_reference, "proxy", restartPolicy="Always")
    sidecar_pod_spec = build_pod_spec(
        build_container_spec(stable_image.tag_reference), initContainers=[sidecar]
    )
    workloads = {
        "stateful": build_workload_manifest("stateful", leaking_pod_spec, "StatefulSet", replicas=2),
        "daemon": build_workload_manifest("daemon", leaking_pod_spec, "DaemonSet"),
        "sidecar": build_workload_manifest("sidecar", sidecar_pod_spec),
    }
    for name, manifest in workloads.items():
        scenario.apply(manifest, build_budget_manifest(name, manifest["kind"], restart={"leadTime": "60s"}))
    for name, manifest in workloads.items():
        scenario.wait_for_ready_replicas(name, manifest["spec"].get("replicas", 1))
    original_uids, seen_operation_ids, operation_recorded = scenario.get_pod_uids(), set(), threading.Event()

    def record_operations(recorder):
        if new_ids := get_operation_ids(recorder.list_current()) - seen_operation_ids:
            seen_operation_ids.update(new_ids)
            operation_recorded.set()

    def is_replacement_complete():
        return (
            original_uids.isdisjoint(scenario.get_pod_uids())
            and len(scenario.list_ready_pods()) == len(original_uids)
            and not get_operation_ids(map(scenario.get_budget, workloads))
        )

    scenario.start_watch_recorder("MemoryGrowthBudget", record_operations)
    kill_count, log_path = 0, scenario.create_temp_directory() / "operator.log"
    while not is_replacement_complete():
        assert kill_count < 20
        assert scenario.count_oom_kills() == 0
        with (
            log_path.open("w") as log_file,
            subprocess.Popen([*command, "--http-port", str(find_free_port())], stderr=log_file) as operator,
        ):
            # Kill it after 20 s, or as soon as it has stored an operation that it is about to execute.
            operation_recorded.wait(20)
            operator.kill()
        assert operator.returncode == -signal.SIGKILL, log_path.read_text()[-2000:]
        operation_recorded.clear()
        kill_count += 1

    assert kill_count >= 5
    assert {pod["metadata"]["uid"] for pod in scenario.list_deleted_pods()} == original_uids
    restart_counts = {name: scenario.count_recorded_restarts(name) for name in workloads}
    assert restart_counts == {"stateful": 2, "daemon": 1, "sidecar": 1}
    evicted_pods = filter(was_evicted, scenario.list_deleted_pods())
    assert Counter(pod["metadata"]["labels"]["app"] for pod in evicted_pods) == {"stateful": 2, "daemon": 1}
    assert [action["container"] for action in scenario.get_budget_status("sidecar")["actions"]] == ["proxy"]
    assert scenario.get_min_ready_count("stateful") == scenario.get_min_ready_count("sidecar") == 1
    assert scenario.count_oom_kills() == 0


def test_standby_takes_over_from_stopped_and_killed_leader(scenario):
    operator = scenario.install_dedicated_operator(replicaCount=2)

    def find_leader_pod():
        leases = scenario.cluster.api.list("Lease", operator.namespace)
        holder_names = {lease["spec"]["holderIdentity"].partition("_")[0] for lease in leases}
        return next((pod for pod in operator.list_pods() if pod["metadata"]["name"] in holder_names), None)

    def assert_failover_on_signal(signal_number):
        previous_leader = scenario.wait_until(find_leader_pod, "a leader")
        operator.kill(previous_leader, signal_number)
        budget = scenario.patch(
            "MemoryGrowthBudget", "app", {"spec": {"warnBefore": f"{int(signal_number)}d"}}
        )
        scenario.wait_until(
            lambda: (
                scenario.get_budget_status("app")["observedGeneration"] == budget["metadata"]["generation"]
            ),
            "the new leader to reconcile the budget",
            30,
        )
        assert find_leader_pod()["metadata"]["name"] != previous_leader["metadata"]["name"]
        return previous_leader

    scenario.deploy_leaking_app()
    scenario.apply(build_budget_manifest("app", restart={"leadTime": "50s"}))
    scenario.wait_for_event("BudgetExceeded")

    stopped_leader = assert_failover_on_signal(signal.SIGSTOP)
    scenario.wait_for_event("PodRestarted")
    # The previous leader resumes with stale state, in which the pod still needs a restart.
    operator.kill(stopped_leader, signal.SIGCONT)
    scenario.wait_until(scenario.list_deleted_pods, "a pod deletion")
    scenario.wait_for_no_operations("app")
    assert_failover_on_signal(signal.SIGKILL)

    assert len(scenario.list_events("BudgetExceeded")) == len(scenario.list_events("PodRestarted")) == 1
    assert len(scenario.list_deleted_pods()) == scenario.count_recorded_restarts("app") == 1
    assert scenario.get_min_ready_count("app") == 1
    assert scenario.count_oom_kills() == 0


@pytest.mark.disruptive
def test_budgets_are_enforced_after_api_server_restart(scenario):
    initial_restart_counts = scenario.operator.list_restart_counts()
    image = scenario.push_image("app:v1", LEAK_KIB_PER_SECOND)
    for name in ("app", "deleted", "late"):
        scenario.apply(build_deployment_manifest(name, image.tag_reference))
    # With this lead time, each restart is due shortly after the API server is ready again.
    restart = {"leadTime": "70s", "strategy": "Evict"}
    scenario.apply(
        build_budget_manifest("app", restart=restart), build_budget_manifest("deleted", restart=restart)
    )
    scenario.wait_for_condition("app", "MetricsAvailable", "True")

    scenario.cluster.restart_api_server()
    scenario.delete("MemoryGrowthBudget", "deleted")
    scenario.apply(build_budget_manifest("late", restart=restart))

    scenario.wait_until(
        lambda: scenario.list_deleted_pods("app") and scenario.list_deleted_pods("late"), "both restarts", 90
    )
    scenario.assert_consistently(lambda: len(scenario.list_deleted_pods()) == 2, "no other pod is deleted", 5)
    assert scenario.count_oom_kills() == 0
    assert scenario.operator.list_restart_counts() == initial_restart_counts
