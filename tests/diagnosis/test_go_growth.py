import random

import pytest

from membudget.diagnosis.formats.pprof import Frame, HeapProfile, HeapSample
from membudget.diagnosis.go_growth import list_growing_sites, summarize_profile

PERIOD_BYTES = 512 * 1024
SITE = Frame("main.handle", "/src/main.go", 10)
CLONE = Frame("bytes.Clone", "/usr/local/go/src/bytes/bytes.go", 1)
GIN = Frame("github.com/gin-gonic/gin.(*Context).Set", "/go/pkg/mod/github.com/gin-gonic/gin@v1.10.0/c.go", 2)
VENDORED = Frame("go.uber.org/zap.New", "/src/vendor/go.uber.org/zap/logger.go", 3)
SERVE = Frame("net/http.(*conn).serve", "net/http/server.go", 4)


def build_snapshot(allocated_count, inuse_count, stack=(SITE,)):
    """The counts are of samples, each of which stands for PERIOD_BYTES of objects of 4 KiB."""
    sample = HeapSample(
        stack, allocated_count * PERIOD_BYTES, allocated_count * 128, inuse_count * PERIOD_BYTES
    )
    return summarize_profile(HeapProfile([sample], PERIOD_BYTES))


def list_sites(*counts):
    return list_growing_sites([build_snapshot(*pair) for pair in counts], PERIOD_BYTES)


@pytest.mark.parametrize(
    ("stack", "expected_index"),
    [
        ((CLONE, GIN, VENDORED, SITE, Frame("main.main", "/src/main.go", 1)), 3),
        ((CLONE, GIN, SERVE), 1),
        ((CLONE, SERVE), 0),
        ((CLONE, Frame("orders/internal/store.Put", "orders/internal/store/store.go", 5), SITE), 1),
        ((Frame("slices.Clone[go.shape.[]example.com/app.T]", "slices/slices.go", 6), SITE), 1),
        ((Frame("vendor/golang.org/x/net/hpack.decode", "hpack.go", 7), SITE), 1),
    ],
)
def test_innermost_application_frame_is_blamed(stack, expected_index):
    assert list(build_snapshot(1, 1, stack)) == [stack[expected_index]]


def test_profiler_allocations_are_ignored():
    assert build_snapshot(9, 9, (CLONE, Frame("runtime/pprof.writeHeap", "pprof.go", 1), SITE)) == {}


def test_slow_leak_is_found_if_its_site_never_frees():
    (site,) = list_sites((500, 500), (504, 504))
    assert (site.function, site.file, site.line, site.growth) == (*SITE, 4 * PERIOD_BYTES)
    assert not list_sites((500, 500), (502, 502))


def test_large_leak_at_site_of_garbage_is_found_by_its_steady_growth():
    counts = [(10_000 + 200 * index, 1000 + 2 * index) for index in range(13)]
    assert list_sites(*counts)
    assert not list_sites(counts[0], counts[-1])


def test_batch_that_is_flushed_is_no_suspect():
    assert not list_sites(*((100 + 10 * index, 10 * (index % 5)) for index in range(13)))


@pytest.mark.parametrize("profile_count", [2, 4, 13])
def test_garbage_that_survived_a_slow_collection_is_no_suspect(profile_count):
    counts = [(200 * index, 1) for index in range(1, profile_count)]
    assert not list_sites(*counts, (200 * profile_count, 60))


def test_single_large_buffer_is_no_suspect():
    sample = HeapSample((SITE,), 4 * 2**20, 1, 4 * 2**20)
    assert not list_growing_sites([{}, summarize_profile(HeapProfile([sample], PERIOD_BYTES))], PERIOD_BYTES)


@pytest.mark.parametrize("profile_count", [2, 13])
@pytest.mark.parametrize("replaced_count_per_step", [16, 128, 1024])
def test_steady_cache_with_turnover_is_rarely_a_suspect(profile_count, replaced_count_per_step):
    """The cache has 4096 entries of 16 KiB, so one in 32 is sampled."""
    generator, suspect_count = random.Random(1), 0
    for _ in range(300):
        allocated_count = inuse_count = generator.binomialvariate(4096, 1 / 32)
        counts = []
        for _ in range(23):
            new_count = generator.binomialvariate(replaced_count_per_step, 1 / 32)
            inuse_count += new_count - generator.binomialvariate(inuse_count, replaced_count_per_step / 4096)
            allocated_count += new_count
            counts.append((allocated_count, inuse_count))
        suspect_count += bool(list_sites(*counts[10 :: 12 // (profile_count - 1)]))
    assert suspect_count <= 3


def test_cache_that_rises_in_uneven_steps_is_no_suspect():
    """Each step frees 14 of 128 samples, and the estimate rises by 36 with hardly a decrease."""
    inuse_counts = [128, 137, 136, 146, 146, 147, 158, 157, 164, 164]
    assert not list_sites(*((count + 14 * index, count) for index, count in enumerate(inuse_counts)))
