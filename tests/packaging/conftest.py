import shutil

import pytest

from support.machine import Machine
from support.rig import SOURCE


@pytest.fixture
def bare_machine(rig, node):
    """Booted, with no trace of ours, and the package waiting in the rig's folder."""
    machine = Machine(rig, installed=False)
    shutil.rmtree(machine.root / "etc/runner-health")
    shutil.copy(next(SOURCE.glob("runner-health_*.deb")), rig.folder)
    return machine.boot().make_devices()
