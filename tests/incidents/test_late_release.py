"""A driver that takes seconds to free the VRAM of each job."""

from sim.node import GIB


def test_vram_that_is_freed_late_after_each_job_earns_no_back_off(rig, node):
    """Where nothing withholds a GPU, the back-off would keep its whole node tainted."""
    rig.configure("[daemon]\nrecover_samples = 1")
    rig.start_daemon()
    for _ in range(3):
        node.gpus[0].leak(50 * GIB)
        rig.until_finding("gpu.memory", "fail")
        node.gpus[0].leak(0)
        rig.until(lambda report: report["verdict"] == "healthy" or "keeps coming" in str(report))
        assert "keeps coming" not in str(rig.status())
