"""Installs the harness binaries from conda-forge and Debian into the user's cache on first use."""

import asyncio
import fcntl
import hashlib
import os
import re
import shutil
import subprocess
import sys
import sysconfig
import tempfile
from functools import cache, partial
from pathlib import Path

lazy import rattler

from tests.harness import HarnessUnavailableError

CACHE_DIRECTORY = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "membudget-lab"

KUBERNETES_CONDA_SPECS = (
    "kubernetes-server=1.34.3",
    "kubernetes-client=1.34.3",
    "kubernetes-helm=4.2",
    "cni-plugins",
)
CONDA_BINARIES = ("kube-apiserver", "kube-controller-manager", "kube-scheduler", "kubelet", "kubectl", "helm")
# Each of these binaries has its own environment, whose first package has the binary's file name.
CONDA_SPECS_BY_BINARY = {
    "actionlint": ("actionlint>=1.7.12", "shellcheck>=0.11"),
    # Debian's newer Prometheus is built without Kubernetes service discovery.
    "kubernetes-prometheus": ("prometheus>=2.34",),
}

# conda-forge lacks these binaries, or has much older versions.
DEBIAN_PACKAGES_BY_BINARY = {
    "etcd": ("etcd-server",),
    "containerd": ("containerd", "runc"),
    "crun": ("crun", "libyajl2"),
    "docker-registry": ("docker-registry",),
    "busybox": ("busybox-static",),
    "prometheus": ("prometheus",),
    "prometheus-alertmanager": ("prometheus-alertmanager",),
    "promtool": ("prometheus",),
    "victoria-metrics": ("victoria-metrics",),
}
# These binaries also need the shared libraries that the host lacks. Each script is part of a cache key,
# so any edit to it causes a new download.
LAUNCHER_SCRIPTS_BY_BINARY = {
    "chromium": """L={folder}/usr/{lib}
        LD_LIBRARY_PATH=$L:$L/pulseaudio:{folder}/{lib} exec {folder}/usr/lib/chromium/chromium "$@"
    """,
    # buildah re-executes itself with an empty environment, so its libraries must appear under /usr.
    "buildah": """exec unshare --mount sh -c '
        mount -t overlay none -o lowerdir=/usr:{folder}/usr /usr && exec buildah "$@"' buildah "$@"
    """,
}


def ensure_cache_directory(name, cache_key, populate):
    """Return the directory for `cache_key`. The first caller runs `populate(directory)`, and others wait."""
    directory = CACHE_DIRECTORY / f"{name}-{hashlib.sha256(repr(cache_key).encode()).hexdigest()[:8]}"
    CACHE_DIRECTORY.mkdir(parents=True, exist_ok=True)
    with Path(f"{directory}.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (directory / ".complete").exists():
            print(f"harness: installing {name}", file=sys.stderr)
            shutil.rmtree(directory, ignore_errors=True)
            directory.mkdir()
            populate(directory)
            (directory / ".complete").touch()
    return directory


def run_subprocess(*command, **options):
    """Return the standard output of `command`, or raise RuntimeError with its output if it fails."""
    arguments = [str(argument) for argument in command]
    result = subprocess.run(arguments, capture_output=True, text=True, **options)
    if result.returncode:
        raise RuntimeError(f"{' '.join(arguments)} failed:\n{result.stdout[-4000:]}{result.stderr}")
    return result.stdout


def install_conda_packages(specs, prefix, **options):
    async def install_packages():
        virtual_packages = rattler.VirtualPackage.detect()
        records = await rattler.solve(["conda-forge"], specs, virtual_packages=virtual_packages)
        await rattler.install(records, prefix, show_progress=False, **options)

    asyncio.run(install_packages())


@cache
def _prepare_apt_command():
    """Return an apt-get command with private package lists, which needs no root and leaves the host as is."""
    if not shutil.which("apt-get"):
        raise HarnessUnavailableError("apt-get is required to download the harness binaries from Debian")
    lists_directory = CACHE_DIRECTORY / "apt"
    (lists_directory / "partial").mkdir(parents=True, exist_ok=True)
    options = ("-o", f"Dir::State::Lists={lists_directory}", "-o", f"Dir::Cache={lists_directory}")
    # Container images disable this cache, without which every command parses the lists again.
    command = ("apt-get", "-qq", *options, "-o", "Dir::Cache::pkgcache=pkgcache.bin")
    with (CACHE_DIRECTORY / "apt.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        # An unreachable third-party source fails the update, but the required lists are still written.
        subprocess.run([*command, "update"], capture_output=True, check=False)
    return command


def unpack_debian_packages(packages, directory):
    with tempfile.TemporaryDirectory() as download_directory:
        run_subprocess(*_prepare_apt_command(), "download", *packages, cwd=download_directory)
        for package in Path(download_directory).glob("*.deb"):
            run_subprocess("dpkg", "-x", package, directory)


def resolve_debian_packages(*arguments):
    """Return the names of the packages that `apt-get install ARGUMENTS` would install."""
    flags = ("--simulate", "--reinstall", "--no-install-recommends")
    plan = run_subprocess(*_prepare_apt_command(), "install", *flags, *arguments)
    return re.findall(r"^Inst (\S+)", plan, re.MULTILINE)


def _unpack_with_libraries(name, directory):
    unpack_debian_packages(resolve_debian_packages(name), directory)
    library_path = f"lib/{sysconfig.get_config_var('MULTIARCH')}"
    script = LAUNCHER_SCRIPTS_BY_BINARY[name].format(folder=directory, lib=library_path)
    launcher = directory / name
    launcher.write_text(f"#!/bin/sh\n{script}")
    launcher.chmod(0o755)


def install_kubernetes_binaries():
    if sys.platform != "linux":
        raise HarnessUnavailableError(
            f"the harness binaries require Linux, but the platform is {sys.platform}"
        )
    return ensure_cache_directory(
        "kubernetes", KUBERNETES_CONDA_SPECS, partial(install_conda_packages, KUBERNETES_CONDA_SPECS)
    )


@cache
def get_binary_path(name):
    """Return the path of binary `name`, and install it first if necessary."""
    if name in CONDA_BINARIES:
        return install_kubernetes_binaries() / "bin" / name
    if specs := CONDA_SPECS_BY_BINARY.get(name):
        prefix = ensure_cache_directory(name, specs, partial(install_conda_packages, specs))
        return prefix / "bin" / specs[0].partition(">=")[0]
    if name in LAUNCHER_SCRIPTS_BY_BINARY:
        if host_path := shutil.which(name):
            return Path(host_path)
        script = LAUNCHER_SCRIPTS_BY_BINARY[name]
        return ensure_cache_directory(name, script, partial(_unpack_with_libraries, name)) / name
    packages = DEBIAN_PACKAGES_BY_BINARY[name]
    directory = ensure_cache_directory(packages[0], packages, partial(unpack_debian_packages, packages))
    return next(directory.glob(f"**/bin/{name}"))


def build_search_path():
    """Return PATH with the harness binaries first. Install them all: the cluster has no external route."""
    # Only an image uses this binary, so it is not in PATH.
    get_binary_path("kubernetes-prometheus")
    directories = dict.fromkeys(
        str(get_binary_path(name).parent) for name in (*CONDA_BINARIES, *DEBIAN_PACKAGES_BY_BINARY)
    )
    runc_directory = get_binary_path("containerd").parents[1] / "sbin"
    return os.pathsep.join([*directories, str(runc_directory), os.environ["PATH"]])
