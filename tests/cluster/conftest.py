import pytest

from support.arc import Site
from support.kubelet import KubeletCluster
from support.rig import Rig


@pytest.fixture(scope="session")
def cluster():
    with Rig() as rig:
        yield KubeletCluster(rig)


@pytest.fixture
def site(rig, cluster):
    return Site(rig, cluster)
