import os

import pytest

from support import machine, real_runner, services
from support.rig import Rig

NEEDS = {
    "root": ("TEST_ISOLATED" in os.environ, "needs root, with namespaces"),
    "runner": (real_runner.is_available(), "needs micromamba or ACTIONS_RUNNER_DIR for the runner"),
    "machine": (machine.is_available(), "needs root on Debian, to build a tree with systemd"),
    "prism": (services.has("prism"), "needs npm, for Prism"),
    "kubernetes": (services.has("kubernetes"), "needs micromamba, for kube-apiserver"),
    "prometheus": (services.has("prometheus"), "needs Debian's packages of Prometheus"),
}


def pytest_collection_modifyitems(items):
    # The slowest start first.
    items.sort(key=lambda item: not item.get_closest_marker("machine"))


def pytest_runtest_setup(item):
    for name, (is_met, reason) in NEEDS.items():
        if item.get_closest_marker(name) and not is_met:
            (pytest.fail if os.environ.get("TEST_SKIP_NOTHING") else pytest.skip)(reason)


@pytest.fixture
def rig():
    with Rig() as rig:
        yield rig
        if rig.log.exists():
            print(rig.log.read_text())


@pytest.fixture
def node(rig):
    return rig.simulate()
