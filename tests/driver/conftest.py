import pytest

from driver.node import Node


@pytest.fixture(scope="module")
def booted(tmp_path_factory):
    """The tests of a file share one boot, and run in their order."""
    with Node(tmp_path_factory.mktemp("guest")) as node:
        node.boot()
        node.install()
        yield node


@pytest.fixture
def guest(booted):
    """With the package, and no config. What it logs is shown if the test fails."""
    yield booted
    print(booted.run("journalctl -q -o short-monotonic --cursor-file /var/log/cursor | tail -300"))
    assert booted.count_in_kernel_log("BUG: kernel NULL pointer") == 0
