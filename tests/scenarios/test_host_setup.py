"""host.tuning and host.rdma, and ROCm installs that are broken or laid out anew."""

import shutil

import pytest

from sim.node import link, put


@pytest.mark.parametrize("change, words", [
    (lambda node: put(node.root / "proc/sys/kernel/numa_balancing", 1), "NUMA balancing is on"),
    (lambda node: put(node.gpus[3].pci / "iommu_group/type", "DMA-FQ"), "mode DMA-FQ"),
    (lambda node: put(node.gpus[0].pci / "vbios_version", "113-M3000100-101"), "-101, and not")])
@pytest.mark.parametrize("kind", ["mi300x", "radeon"])
def test_tuning_warns_only_where_it_applies(rig, kind, change, words):
    change(rig.simulate(kind, count=4))
    report = rig.check()
    if kind == "radeon":
        assert report.finding("host.tuning")["status"] == "skip"
    else:
        assert words in report.finding("host.tuning", "warn")["message"]
    assert report["verdict"] == "healthy"


def test_rdma_ports_that_were_up(rig, node):
    assert rig.check().finding("host.rdma")["status"] == "skip"
    node.set_rdma_port("mlx5_3", "1: DOWN")
    for number in range(3):
        node.set_rdma_port(f"mlx5_{number}")
    rig.start_daemon()
    assert rig.until_finding("host.rdma", "ok")["message"] == "3 of 4 RDMA ports are up"
    rig.stop_daemon()
    node.set_rdma_port("mlx5_0", "1: DOWN")
    node.set_rdma_port("mlx5_1", rate="200 Gb/sec (2X NDR)")
    shutil.rmtree(node.sys / "class/infiniband/mlx5_2")
    rig.start_daemon()
    report = rig.until(lambda report: len(report.findings("host.rdma", "warn")) == 3)
    assert {f["subject"]: f["message"] for f in report.troubles()} == {
        "mlx5_0 port 1": "it was up, and is now DOWN",
        "mlx5_1 port 1": "it runs at 200 Gb/s, and has run at 400",
        "node": "1 of the 3 RDMA ports that were up have gone with their adapters"}
    rig.cli("clear", "host.rdma", expect=0)
    assert rig.status().troubles() == []


def test_rocm_of_the_new_packages_without_its_links(rig, node):
    shutil.rmtree(node.root / "opt")
    for release in "7.9", "7.14":
        put(node.root / f"opt/rocm/core-{release}/lib/libamdhip64.so.7", "")
    report = rig.check()
    assert (report["rocm"], report.troubles()) == ("7.14", [])


@pytest.mark.parametrize("damage, words", [
    (lambda opt: shutil.rmtree(opt / "rocm-6.4.1"), "/opt/rocm leads nowhere"),
    (lambda opt: (opt / "rocm").unlink(), "ROCm 6.4.1 is at /opt/rocm-6.4.1"),
    (lambda opt: link(opt / "rocm-6.4.1/lib/libamdhip64.so", opt / "gone"), "so leads nowhere"),
    (shutil.rmtree, "has gone")])
def test_broken_rocm_is_not_no_rocm(rig, node, damage, words):
    rig.start_daemon()
    rig.until_finding("rocm.install", "ok", "/opt/rocm")
    damage(node.root / "opt")
    rig.until(lambda report: words in str(report.findings("rocm.install", "warn")))
