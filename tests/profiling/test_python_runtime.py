"""The Python runtime, with its injector and tracer, on real local processes of Python 3.14."""

import asyncio
import json
import os
import signal
import sys
from pathlib import Path
from textwrap import dedent

import pytest

from membudget.diagnosis.errors import DiagnosisError
from membudget.diagnosis.ranking import rank_sites
from membudget.profiling.runtimes import python
from membudget.profiling.runtimes.python_scripts import injector
from membudget.profiling.runtimes.python_scripts.injector import find_function_name, select_frame
from tests.harness.fixtures.python_services import start_service
from tests.harness.wait import wait_until_async

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="NOT RUN: /proc is required")

CACHES = """
    import functools
    @functools.lru_cache(maxsize=2000)
    def render(index):
        return {"page": [bytes(8000), str(index)]}
    sessions = {str(index): bytes(8000) for index in range(2000)}
    def use_caches(index):
        render(index)
        sessions[str(index % 2000)] = bytes(8000)
    for index in range(2000):
        render(index)
"""
SOURCES_BY_LEAKING_SERVICE = {
    "threads": """
        class Worker:
            def handle(self, index):
                leaked.append(bytes(4000))  # leak: Worker.handle
        handle = Worker().handle
        def serve():
            (thread := threading.Thread(target=generate_load)).start()
            report_ready()
            while True:
                thread.join(1)
    """,
    "asyncio tasks": """
        import asyncio
        async def wait_for_reply():
            body = bytes(8000)  # leak: wait_for_reply
            await asyncio.Future()
        async def main():
            report_ready()
            while True:
                leaked.append(asyncio.create_task(wait_for_reply()))
                await asyncio.sleep(0.02)
        def serve():
            asyncio.run(main())
    """,
    "pre-fork": """
        def handle(index):
            leaked.append(b"x" * 8000)  # leak: handle
        def serve():
            global preloaded
            preloaded = b"x" * 2**24
            if not os.fork():
                time.sleep(1000)
            if not os.fork():
                report_ready()
                generate_load()
            os.wait()
    """,
    "through deepcopy": """
        import copy
        template = {"rows": [{"cells": list(range(50))} for _ in range(8)]}
        def handle(index):
            leaked.append(copy.deepcopy(template))  # leak: handle
    """,
    "beside larger caches": dedent(CACHES)
    + dedent("""
        def handle(index):
            use_caches(index)
            leaked.append(bytes(3000))  # leak: handle
    """),
    "into a large old list": """
        leaked = [None] * 500_000
        def handle(index):
            leaked.append(bytes(3000))  # leak: handle
    """,
    "into short lists": """
        histories = {user: [bytes(3000) for _ in range(user % 20)] for user in range(200)}
        def handle(index):
            histories[index % 200].append(bytes(3000))  # leak: handle
    """,
    "small dicts among churn": """
        def parse_request():
            return [{"id": None} for _ in range(200)]
        def handle(index):
            parse_request()
            for _ in range(20):
                leaked.append({"id": None})  # leak: handle
    """,
    "strings that grow": """
        logs = dict.fromkeys(range(20), "")
        def handle(index):
            logs[index % 20] += "x" * 4000  # leak: handle
    """,
}
SOURCES_BY_HEALTHY_SERVICE = {
    "caches": dedent(CACHES) + "handle = use_caches",
    "attributes that are replaced": """
        import types
        users = [types.SimpleNamespace(last_request=bytes(1000)) for _ in range(10_000)]
        def handle(index):
            for offset in range(10):
                users[(10 * index + offset) % 10_000].last_request = bytes(1000)
    """,
    "batches": """
        def handle(index):
            leaked.append(bytes(100_000))
            if index % 53 == 0:
                leaked.clear()
    """,
    "reference cycles": """
        def handle(index):
            cycle = [bytes(20_000)]
            cycle.append(cycle)
    """,
}


def run_concurrently(function, sources_by_name):
    async def run_all():
        return await asyncio.gather(*map(function, sources_by_name.values()))

    return dict(zip(sources_by_name, asyncio.run(run_all()), strict=True))


def test_leaking_line_ranks_first():
    async def find_actual_and_expected_site(source):
        async with start_service(source) as service:
            sites = rank_sites(await service.capture(), None)
        lines = enumerate(service.source.splitlines(), 1)
        line, text = next(pair for pair in lines if "# leak: " in pair[1])
        actual = [(site.function, site.file, site.line) for site in sites[:1]]
        return actual, [(text.partition("# leak: ")[2], service.path, line)]

    results = run_concurrently(find_actual_and_expected_site, SOURCES_BY_LEAKING_SERVICE)
    assert {name: result for name, result in results.items() if result[0] != result[1]} == {}


def test_healthy_service_has_no_suspect():
    async def list_sites(source):
        async with start_service(source) as service:
            capture = await service.capture()
            await service.wait_for_tracing(False)
        return rank_sites(capture, None)

    assert run_concurrently(list_sites, SOURCES_BY_HEALTHY_SERVICE) == dict.fromkeys(
        SOURCES_BY_HEALTHY_SERVICE, ()
    )


def test_many_small_objects_end_tracing_early():
    source = """
        def handle(index):
            leaked.extend(str(index + offset) for offset in range(200))
    """

    async def run():
        async with start_service(source) as service:
            return await service.capture(30, headroom_bytes=64 * 2**20)

    capture = asyncio.run(run())
    assert "to bound the memory of its traces" in capture.notes[0]
    assert rank_sites(capture, None)[0].function == "handle"


def test_overloaded_process_is_traced_briefly_with_fewer_frames():
    source = """
        def handle(index):
            deadline = time.thread_time() + 0.005
            while time.thread_time() < deadline:
                pass
    """

    async def run():
        async with start_service(source) as service:
            return await service.capture(30, cpu_limit="50m")

    capture = asyncio.run(run())
    assert "short of CPU" in capture.notes[0]
    assert json.loads(capture.files["tracemalloc.json"])["frame_limit"] == 4


def test_cancellation_stops_tracing():
    async def run():
        async with start_service() as service:
            task = asyncio.create_task(service.capture(30))
            await service.wait_for_tracing(True)
            task.cancel()
            await asyncio.wait([task])
            async with asyncio.timeout(20):
                await service.wait_for_tracing(False)

    asyncio.run(run())


def test_forked_child_does_not_inherit_tracing():
    source = """
        import warnings
        warnings.simplefilter("ignore")
        def handle(index):
            if _tracemalloc.is_tracing() and not leaked:
                leaked.append(pid := os.fork())
                if not pid:
                    os.write(1, b"child: %d\\n" % _tracemalloc.is_tracing())
                    os._exit(0)
    """

    async def run():
        async with start_service(source) as service:
            task = asyncio.create_task(service.capture(30))
            assert await service.read_line() == "child: 0"
            assert await service.is_tracing()
            task.cancel()
            await asyncio.wait([task])

    asyncio.run(run())


async def wait_for_sleep(pid):
    stat_path = Path(f"/proc/{pid}/stat")
    await wait_until_async(lambda: stat_path.read_text().split()[2] == "S")


@pytest.mark.parametrize(
    "wait", ["time.sleep(1000)", "threading.Event().wait()", "asyncio.run(asyncio.sleep(1000))"]
)
def test_request_to_idle_main_thread_does_nothing_later(monkeypatch, wait):
    monkeypatch.setattr(python, "_MIN_INJECTION_TIMEOUT_SECONDS", 1)
    source = f"""
        import asyncio, sys
        def serve():
            sys.addaudithook(lambda event, args: "debugger_script" in event and print(*args, flush=True))
            report_ready()
            {wait}
    """

    async def run():
        async with start_service(source) as service:
            await wait_for_sleep(service.process.pid)
            with pytest.raises(DiagnosisError, match=r"main thread .* ran no Python code .* timeout"):
                await service.capture()
            service.process.send_signal(signal.SIGUSR1)
            assert {await service.read_line(), await service.read_line()} == {"0", os.devnull}
            # A signal that arrives just before the blocking call would not interrupt it.
            await wait_for_sleep(service.process.pid)
            assert not await service.is_tracing()

    asyncio.run(run())


@pytest.mark.parametrize(
    ("version", "environment", "message"),
    [
        ("3.13", {}, r"runs Python 3\.13, .* CPython 3\.14 or later"),
        (
            "3.14",
            {"PYTHON_DISABLE_REMOTE_DEBUG": "1"},
            "debugging is disabled .* PYTHON_DISABLE_REMOTE_DEBUG",
        ),
        ("3.14", {"PYTHONTRACEMALLOC": "1"}, "already tracing .* left alone"),
    ],
)
def test_refusal_has_cause_and_fix(version, environment, message):
    async def run():
        async with start_service(version=version, environment=environment) as service:
            with pytest.raises(DiagnosisError, match=message):
                await service.capture()
            assert await service.is_tracing() == ("PYTHONTRACEMALLOC" in environment)

    asyncio.run(run())


def test_exit_while_tracing_is_reported():
    source = """
        def handle(index):
            if _tracemalloc.is_tracing() and not os.fork():
                time.sleep(1000)
            if _tracemalloc.is_tracing():
                os._exit(0)
    """

    async def run():
        async with start_service(source, "-W", "ignore") as service:
            with pytest.raises(DiagnosisError, match="exited while it was traced"):
                await service.capture()

    asyncio.run(run())


@pytest.mark.parametrize(
    ("files", "expected_index"),
    [
        (["/usr/lib/python3.14/json/decoder.py", "/venv/lib/python3.14/site-packages/a.py", "/app/a.py"], 2),
        (["<string>", "/app/models.py", "/app/views.py"], 1),
        (["/usr/lib/python3.14/copy.py", "/usr/lib/python3/dist-packages/a.py", "/usr/bin/gunicorn"], 1),
        (["/usr/lib64/python3.15t/queue.py", "<frozen runpy>"], 0),
    ],
)
def test_select_frame_prefers_application_then_package(files, expected_index):
    assert select_frame(tuple((file, 1) for file in files)) == (files[expected_index], 1)


@pytest.mark.parametrize("source", [b"def broken(:", b"\x00", b"x = 1\n" * 100_000, None], ids=range(4))
def test_unusable_source_file_has_no_function_name(tmp_path, source):
    path = tmp_path / "source.py"
    os.mkfifo(path) if source is None else path.write_bytes(source)
    assert find_function_name(path, 1) is None


@pytest.mark.parametrize(("ptrace_scope", "expected_code"), [("1\n", "yama"), ("0\n", "denied")])
def test_refusal_that_is_not_seccomp_is_classified(monkeypatch, ptrace_scope, expected_code):
    monkeypatch.setattr(sys, "remote_exec", lambda *_: None)
    monkeypatch.setattr(Path, "read_text", lambda _: ptrace_scope)
    error = RuntimeError("Failed to read debug offsets")
    error.__cause__ = PermissionError()
    assert injector.classify_refusal(error) == expected_code


def test_first_writable_temp_directory_is_used(monkeypatch, tmp_path):
    monkeypatch.setattr(injector, "TEMP_DIRECTORIES", (tmp_path / "missing", tmp_path))
    with injector.create_temp_directory() as directory:
        (directory / "script.py").touch()
        assert directory.parent == tmp_path
    tmp_path.rmdir()
    with pytest.raises(injector.InjectionError, match="read-only"), injector.create_temp_directory():
        pass
