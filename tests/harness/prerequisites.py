"""Caches everything that scenarios need inside the test cluster, which has no external route."""

from concurrent.futures import ThreadPoolExecutor

from tests.harness.argo_cd import install_argo_cd
from tests.harness.environment.binaries import build_search_path
from tests.harness.guest.packages import cache_guest_packages
from tests.harness.images.go_image import build_go_service
from tests.harness.images.jvm_image import build_jvm_layer
from tests.harness.images.node_image import install_node
from tests.harness.images.workload_images import compile_leak_generator

_INSTALLERS = (
    build_search_path,
    compile_leak_generator,
    build_jvm_layer,
    build_go_service,
    install_argo_cd,
    install_node,
    cache_guest_packages,
)


def install_prerequisites():
    with ThreadPoolExecutor(max_workers=3) as executor:
        for future in list(map(executor.submit, _INSTALLERS)):
            future.result()
