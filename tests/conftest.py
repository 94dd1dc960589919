import contextlib
import fcntl
import os

import pytest

from driver import qemu
from support import machine, real_runner, rocr, services
from support.rig import SOURCE, Rig

NEEDS = {
    "root": ("TEST_ISOLATED" in os.environ, "needs root, with namespaces"),
    "runner": (real_runner.is_available(), "needs micromamba or ACTIONS_RUNNER_DIR for the runner"),
    "machine": (machine.is_available(), "needs root on Debian, to build a tree with systemd"),
    "prism": (services.has("prism"), "needs npm, for Prism"),
    "rocr": (rocr.is_available(), "needs root, and micromamba for ROCr"),
    "guest": (qemu.is_available(), "needs root on Debian 12, and micromamba, to build the guest"),
    "kubernetes": (services.has("kubernetes"), "needs micromamba, for kube-apiserver"),
    "prometheus": (services.has("prometheus"), "needs Debian's packages of Prometheus"),
}


def pytest_xdist_auto_num_workers():
    """Most tests wait, so more run than there are CPUs, if namespaces can keep them apart."""
    return 1 if "TEST_ISOLATED" not in os.environ else 4 if os.cpu_count() < 4 else 8


def pytest_xdist_setupnodes(specs):
    for spec in specs if "TEST_ISOLATED" in os.environ else ():
        spec.python = str(SOURCE / "tests/tools/worker")


def pytest_collection_modifyitems(items):
    # The slowest start first, and those that wait for the rest come last.
    items.sort(key=lambda item: ("alone" in item.fixturenames,
                                 not item.get_closest_marker("machine")))


def pytest_runtest_setup(item):
    for name, (is_met, reason) in NEEDS.items():
        if item.get_closest_marker(name) and not is_met:
            (pytest.fail if os.environ.get("TEST_SKIP_NOTHING") else pytest.skip)(reason)


@contextlib.contextmanager
def cpu_lock(tmp_path_factory, mode):
    folder = tmp_path_factory.getbasetemp()
    if "PYTEST_XDIST_WORKER" in os.environ:
        folder = folder.parent
    with open(folder / "cpu.lock", "w") as lock:
        # Or a stream of shared holders would keep an exclusive one out for good.
        with open(folder / "queue.lock", "w") as queue:
            fcntl.flock(queue, fcntl.LOCK_EX)
            fcntl.flock(lock, mode)
        yield


@pytest.fixture(scope="module")
def alone(tmp_path_factory):
    """No other test runs beside a module that uses this in all of its tests."""
    with cpu_lock(tmp_path_factory, fcntl.LOCK_EX):
        yield


@pytest.fixture(autouse=True)
def in_company(request, tmp_path_factory):
    with contextlib.ExitStack() as held:
        if "alone" not in request.fixturenames:
            held.enter_context(cpu_lock(tmp_path_factory, fcntl.LOCK_SH))
        yield


@pytest.fixture
def rig():
    with Rig() as rig:
        yield rig
        if rig.log.exists():
            print(rig.log.read_text())


@pytest.fixture
def node(rig):
    return rig.simulate()
