"""The loop that reconciles all budgets during one leadership term."""

import asyncio
import itertools
import time
from collections.abc import Callable
from contextlib import suppress

import structlog
from msgspec import Struct

from membudget.cluster.client.rest import KubernetesClient
from membudget.cluster.informer.informer import CacheSource
from membudget.controller.budget_cache import BudgetCache
from membudget.controller.cluster_gateway import ClusterGateway
from membudget.controller.cluster_policy_controller import ClusterPolicyController
from membudget.controller.detector_lock import DetectorLock
from membudget.controller.diagnosis.runner import DiagnosisRunner
from membudget.controller.event_recorder import EventRecorder
from membudget.controller.executor import DecisionExecutor
from membudget.controller.history.background_queries import BackgroundQueries
from membudget.controller.history.baseline_loader import BaselineLoader
from membudget.controller.namespace_filter import NamespaceFilter
from membudget.controller.runtime.log_config import DeduplicatingLogger
from membudget.controller.runtime.malloc import trim_heap
from membudget.controller.runtime.metrics import OperatorMetrics
from membudget.controller.state_sync import StateSync
from membudget.engine.notifications.abandoned_rollback import build_abandoned_rollback_event
from membudget.engine.notifications.recent_events import list_recent_events
from membudget.engine.reconciler import Reconciler
from membudget.model.actions import Decision
from membudget.model.poll_result import PollResult
from membudget.notify.dispatcher import Dispatcher
from membudget.prometheus.polling.poller import PrometheusPoller

log = structlog.get_logger()

# A rollback by admission needs three rounds of decisions before it replaces its first pod.
_MAX_ROUNDS_PER_CYCLE = 5
_WATCH_SYNC_TIMEOUT_SECONDS = 5
# A round waits this long for its writes, or one interval if that is shorter.
_ROUND_TIMEOUT_SECONDS = 5
# The minimum time between the starts of two cycles, after a budget edit and while data is still loading.
_MIN_PERIOD_AFTER_EDIT_SECONDS = 5
_MIN_PERIOD_WHILE_LOADING_SECONDS = 1
# The minimum time between two reconciles for new baselines, so that a long queue is handled in batches.
_MIN_PERIOD_AFTER_BASELINE_SECONDS = 1
_URGENT_BASELINE_TIMEOUT_SECONDS = 3
_TRIM_PERIOD_CYCLES = 10


class OperatorComponents(Struct, frozen=True):
    """The components that outlive a leadership term."""

    client: KubernetesClient
    gateway: ClusterGateway
    namespace_filter: NamespaceFilter
    budget_cache: BudgetCache
    poller: PrometheusPoller
    reconciler: Reconciler
    detector_lock: DetectorLock
    dispatcher: Dispatcher
    event_recorder: EventRecorder
    metrics: OperatorMetrics
    diagnosis_runner: DiagnosisRunner


class ReconcileLoop:
    def __init__(
        self,
        components: OperatorComponents,
        state_sync: StateSync,
        tasks: asyncio.TaskGroup,
        is_leader: Callable[[], bool],
    ) -> None:
        self._components, self._state_sync, self._tasks = components, state_sync, tasks
        client, reconciler, budget_cache = components.client, components.reconciler, components.budget_cache
        self._interval_seconds = reconciler.options.interval_seconds
        self._executor = DecisionExecutor(
            components.gateway,
            tasks,
            budget_cache,
            state_sync,
            reconciler,
            components.event_recorder,
            components.metrics,
            is_leader,
            self._get_prometheus_time,
            on_status_written=components.diagnosis_runner.start_capture,
        )
        self._background_queries = BackgroundQueries(
            client, components.poller, reconciler, state_sync, components.detector_lock
        )
        self._baseline_loader = BaselineLoader(
            components.poller, reconciler, components.detector_lock, self._get_prometheus_time
        )
        self._policy_controller = ClusterPolicyController(
            client,
            budget_cache,
            components.namespace_filter.label_selector,
            self._interval_seconds,
            is_leader,
        )
        self._poll_result: PollResult | None = None
        self._clock_offset_seconds = 0.0
        self._is_stopping = False
        # The budgets whose stored Events have been replayed in this term.
        self._replayed_uids: set[str] = set()
        # The monotonic time at which the last successful cycle ended.
        self.last_heartbeat = time.monotonic()
        self._api_server_log = DeduplicatingLogger(
            "API server is unreachable", "API server is reachable again"
        )
        self._prometheus_log = DeduplicatingLogger("Metrics are unavailable", "Metrics are available again")
        self._query_log = DeduplicatingLogger("Prometheus query failed", "Prometheus queries succeeded again")

    @property
    def cache_sources(self) -> list[CacheSource]:
        return [*self._state_sync.workload_cache.sources, *self._policy_controller.informers]

    async def run(self) -> None:
        self._tasks.create_task(self._background_queries.run())
        self._tasks.create_task(self._baseline_loader.run())
        self._tasks.create_task(self._components.dispatcher.run())
        # With `watchNamespaces` the operator has only Roles, which cannot grant a cluster-scoped resource.
        if not self._components.namespace_filter.explicit_namespaces:
            self._tasks.create_task(self._policy_controller.run())
        # The polling thread of the previous term may still be running.
        await self._components.detector_lock.wait_for_release()
        cycle_numbers = itertools.count()
        while not self._is_stopping:
            start_time, is_loading = time.monotonic(), False
            try:
                is_loading = await self._run_cycle(start_time)
                self.last_heartbeat = time.monotonic()
            except Exception:
                # There is no heartbeat, so /healthz fails if this persists.
                log.exception("Reconcile cycle failed")
            # The next cycle faults most of the trimmed pages in again.
            if is_loading or next(cycle_numbers) % _TRIM_PERIOD_CYCLES == 0:
                trim_heap()
            await self._wait_for_next_cycle(start_time, is_loading)

    async def shut_down(self, timeout_seconds: float) -> None:
        """Finish the writes in flight, and store delivery results so the next leader resends nothing."""
        self._is_stopping = True
        if self._poll_result and not self._components.detector_lock.is_held:
            self._executor.submit(
                decision
                for decision in self._compute_decisions(self._poll_result)
                if (notifications := decision.budget.status.notifications)
                and notifications.outbox
                and not decision.has_actions
            )
        await self._executor.wait_for_tasks(timeout_seconds)

    async def _wait_for_next_cycle(self, start_time: float, is_loading: bool) -> None:
        if is_loading:
            await asyncio.sleep(start_time + _MIN_PERIOD_WHILE_LOADING_SECONDS - time.monotonic())
            return
        min_period_seconds = min(self._interval_seconds, _MIN_PERIOD_AFTER_EDIT_SECONDS)
        async with asyncio.TaskGroup() as tasks:
            baseline_task = tasks.create_task(self._reconcile_after_baselines())
            await asyncio.sleep(start_time + min_period_seconds - time.monotonic())
            # An edited budget starts the cycle early, because a user or a pipeline is waiting for its status.
            with suppress(TimeoutError):
                remaining_seconds = start_time + self._interval_seconds - time.monotonic()
                await asyncio.wait_for(self._components.budget_cache.edited.wait(), remaining_seconds)
            baseline_task.cancel()

    async def _reconcile_urgent_budgets(self, poll_result: PollResult) -> None:
        """Hold back the next poll for the first baselines, which it would compete with for the detector."""
        deadline = time.monotonic() + _URGENT_BASELINE_TIMEOUT_SECONDS
        while self._components.reconciler.has_pending_baselines:
            try:
                await asyncio.wait_for(self._baseline_loader.answered.wait(), deadline - time.monotonic())
            except TimeoutError:
                return
            await self._execute_rounds(poll_result)

    async def _reconcile_after_baselines(self) -> None:
        """Reconcile with the last poll's samples whenever a baseline arrives, as a restart may be waiting."""
        while self._poll_result:
            await self._baseline_loader.answered.wait()
            try:
                await self._execute_rounds(self._poll_result)
            except Exception:
                log.exception("Reconcile cycle failed")
            await asyncio.sleep(_MIN_PERIOD_AFTER_BASELINE_SECONDS)

    async def _run_cycle(self, start_time: float) -> bool:
        """Reconcile all budgets once. Return whether some are still waiting for a watch or their history."""
        components = self._components
        components.budget_cache.edited.clear()
        # The previous result does not cover the containers that `refresh` adds, so `shut_down` can't use it.
        self._poll_result = None
        await self._state_sync.refresh(_WATCH_SYNC_TIMEOUT_SECONDS)
        poll_result = self._poll_result = await components.detector_lock.run_in_thread(
            components.poller.poll, components.reconciler.instances, components.reconciler.detector
        )
        outage, server_time = poll_result.outage, poll_result.server_time
        self._api_server_log.set_errors(components.client.connection_error)
        self._prometheus_log.set_errors(outage.message if outage else None)
        self._query_log.set_errors(*poll_result.partial_errors)
        self._clock_offset_seconds = server_time - time.monotonic()
        self._replay_stored_events()
        self._report_abandoned_rollbacks()
        await self._execute_rounds(poll_result)
        if poll_result.is_urgent:
            await self._reconcile_urgent_budgets(poll_result)
        self._state_sync.sync_statuses()
        sample_time = components.poller.latest_sample_time
        data_age_seconds = max(0, server_time - sample_time) if sample_time and not outage else None
        components.metrics.record_cycle(time.monotonic() - start_time, server_time, data_age_seconds)
        if outage or components.client.connection_error:
            return False
        if poll_result.is_urgent or not poll_result.unread_slots:
            self._background_queries.notify_cycle_completed()
        return (
            bool(
                poll_result.unread_slots
                or components.reconciler.select_suspect_slots(poll_result.summarized_slots)
            )
            or self._state_sync.workload_cache.is_syncing
        )

    def _replay_stored_events(self) -> None:
        """Create the Events that the previous leader stored in a status, in case it crashed before them."""
        tracked_by_uid = self._state_sync.tracked_by_uid
        for uid in tracked_by_uid.keys() - self._replayed_uids:
            budget, workload = tracked_by_uid[uid]
            events = list_recent_events(budget.status, self._get_prometheus_time())
            self._components.event_recorder.replay_events(budget, workload, events)
        self._replayed_uids = set(tracked_by_uid)

    def _report_abandoned_rollbacks(self) -> None:
        while self._state_sync.abandoned_rollbacks:
            budget, workload = self._state_sync.abandoned_rollbacks.pop()
            if event := build_abandoned_rollback_event(budget, workload, self._get_prometheus_time()):
                self._components.event_recorder.record_workload_event(budget, workload, event)

    async def _execute_rounds(self, poll_result: PollResult) -> None:
        """Compute and execute decisions until no action has a new result."""
        for _ in range(_MAX_ROUNDS_PER_CYCLE):
            self._executor.has_progressed = False
            self._baseline_loader.answered.clear()
            if not self._is_stopping:
                self._executor.submit(self._compute_decisions(poll_result))
                self._baseline_loader.notify_reconciled()
            # Statuses can be written while the next poll loads history. An action needs the detector.
            await self._executor.wait_for_tasks(
                min(self._interval_seconds, _ROUND_TIMEOUT_SECONDS),
                only_actions=bool(poll_result.unread_slots),
            )
            if not self._executor.has_progressed:
                break

    def _compute_decisions(self, poll_result: PollResult) -> list[Decision]:
        self._state_sync.sync_statuses()
        components = self._components
        decisions = components.reconciler.reconcile(
            self._get_prometheus_time(),
            poll_result.outage,
            poll_result.unread_slots,
            poll_result.summarized_slots,
        )
        components.diagnosis_runner.cancel_ended_captures(decisions, components.budget_cache.by_uid)
        return decisions

    def _get_prometheus_time(self) -> float:
        """Return the current time on the Prometheus server's clock, which sample timestamps use."""
        return time.monotonic() + self._clock_offset_seconds
