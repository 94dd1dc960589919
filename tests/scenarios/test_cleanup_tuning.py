"""What happens to a clock lock or a power cap that a job leaves."""

import json

import pytest

from sim.node import GIB, put
from support.waiting import wait_until

LEVEL, WATT = "power_dpm_force_performance_level", 1000000


def tune(gpu, level=None, watts=None):
    if level:
        put(gpu.pci / LEVEL, level)
    if watts:
        put(gpu.hwmon / "power1_cap", watts * WATT)


def tuning(gpu):
    return (gpu.pci / LEVEL).read_text().strip(), int((gpu.hwmon / "power1_cap").read_text()) / WATT


def until_note(rig, gpu, phase):
    def find():
        path = rig.state_dir / "state.json"
        try:
            notes = json.loads(path.read_text()).get("tunings", [])
        except (FileNotFoundError, ValueError):
            return None
        return [note for note in notes if (note["gpu"], note["phase"]) == (gpu.address, phase)]
    return wait_until(find)[0]


def begin(rig, runner, *gpus):
    """A real job's first step comes later than our first reading. The stand-in's does not."""
    job = runner.begin_job().admit()
    for gpu in gpus:
        until_note(rig, gpu, "in use")
    return job


def start(rig, config="", b="2"):
    rig.configure(config)
    runners = [rig.add_runner(name, ROCR_VISIBLE_DEVICES=devices).start()
               for name, devices in (("a", "0,1"), ("b", b))]
    rig.start_daemon()
    return runners


@pytest.fixture
def gpus(rig):
    return rig.simulate(count=3).gpus


def test_lock_and_raised_cap_go_back_and_a_lowered_cap_stays_known(rig, gpus):
    tune(gpus[0], "high", 600)
    a, b = start(rig)
    neighbour, job = begin(rig, b, gpus[2]), begin(rig, a, *gpus[:2])
    tune(gpus[0], "perf_determinism", 750)
    tune(gpus[1], "manual", 400)
    tune(gpus[2], "manual")
    output = job.finish()
    assert list(map(tuning, gpus)) == [("high", 600), ("auto", 400), ("manual", 750)]
    assert (f"performance level manual (should be auto) on GPU {gpus[1].address}: set back "
            "(it changed while the job had that GPU alone)") in output
    assert "tuning" in str(rig.until_records("--type", "job")[0])

    rig.restart_daemon()
    assert until_note(rig, gpus[1], "at rest")["before"]["cap_watts"] == 750
    neighbour.finish()
    assert tuning(gpus[2]) == ("manual", 750), "anyone may have written while we were away"


def test_change_from_just_before_the_job_is_not_the_jobs(rig, gpus):
    a, _ = start(rig, "[daemon]\ninterval = 1min")
    tune(gpus[0], "manual", 800)
    job = begin(rig, a, *gpus[:2])
    tune(gpus[1], "manual")
    job.finish()
    assert list(map(tuning, gpus[:2])) == [("manual", 800), ("auto", 750)]


def test_gpu_that_was_shared_or_held_is_left(rig, gpus):
    stranger = rig.spawn("sleep", "600").pid
    a, b = start(rig, b="1")
    job = begin(rig, a, *gpus[:2])
    b.begin_job().admit().finish()
    for gpu in gpus[:2]:
        tune(gpu, "manual")
    job.finish()
    assert [tuning(gpu)[0] for gpu in gpus[:2]] == ["auto", "manual"]

    job = begin(rig, a, gpus[0])
    gpus[0].hold(stranger, GIB)
    rig.until(lambda report: f"pid {stranger}" in str(report.findings("gpu.memory")))
    tune(gpus[0], "manual")
    rig.node.release(stranger)
    job.finish()
    assert tuning(gpus[0])[0] == "manual"

    rig.leave_listeners_running()
    rig.reload()
    job = begin(rig, a, gpus[0])
    tune(gpus[0], "low")
    rig.cli("hold", "--gpu", gpus[0].address, "--timeout", "0")
    job.finish()
    rig.cli("release", "--gpu", gpus[0].address, expect=0)
    a.begin_job().admit().finish()
    assert tuning(gpus[0])[0] == "low"


def test_nothing_is_written_against_the_config(rig, gpus):
    tune(gpus[0], watts=500)
    tune(gpus[1], "low", 500)
    a, _ = start(rig, "[gpu]\nperformance_level = high\npower_cap_watts = 600")
    job = begin(rig, a, *gpus[:2])
    tune(gpus[0], "high", 600)
    tune(gpus[1], "manual", 750)
    job.finish()
    assert list(map(tuning, gpus[:2])) == [("high", 600)] * 2


@pytest.mark.parametrize("config, words", [
    ("[cleanup]\ntuning = no", "left, since [cleanup] tuning is no"),
    ("[daemon]\nmode = observe", "would be cleaned, but for observe mode")])
def test_lock_is_only_reported_where_we_may_not_act(rig, gpus, config, words):
    job = begin(rig, start(rig, config)[0], gpus[0])
    tune(gpus[0], "manual")
    job.finish()
    wait_until(lambda: words in rig.log.read_text())
    assert tuning(gpus[0])[0] == "manual"


@pytest.mark.root
def test_write_that_fails_is_reported_and_tried_again(rig, gpus):
    job = begin(rig, start(rig)[0], gpus[0])
    tune(gpus[0], "manual")
    path = gpus[0].pci / LEVEL
    assert rig.spawn("mount", "--bind", "-o", "ro", path, path).wait() == 0
    try:
        job.end()
        wait_until(lambda: "not cleaned: Read-only" in rig.log.read_text())
    finally:
        assert rig.spawn("umount", "-l", path).wait() == 0
    wait_until(lambda: (gpus[0].pci / LEVEL).read_text().strip() == "auto")
