"""From watching to enforcing: `mode`, warn mode, and what a config would do."""

import json

import pytest

from sim.node import GIB
from sim.runner import is_alive
from support.waiting import wait_until


@pytest.fixture
def pair(rig, node):
    return [rig.add_runner(name, ROCR_VISIBLE_DEVICES=gpus).start()
            for name, gpus in (("a", "0,1"), ("b", "2,3"))]


def start_in(rig, mode):
    rig.configure(f"[daemon]\nmode = {mode}")
    rig.start_daemon()


def test_warn_mode_serves_and_cleans_up_and_stops_only_for_a_hold(rig, node, pair):
    start_in(rig, "warn")
    node.gpus[0].set_ras(ue=1)
    rig.until(lambda report: any(finding["latched"] for finding in report["findings"]))
    job = pair[0].begin_job()
    result = job.started()
    assert result.status == 0 and "--device=/dev/kfd" in result.variables["GPU_FLAG"]
    assert "::warning title=Runner node warning::The node has a fault" in result.output
    pid = job.spawn(detached=True)
    job.finish()
    assert not is_alive(pid)
    assert rig.until_records("--type", "job")[0]["outcome"] == "would_refuse"

    rig.cli("hold", "b", expect=0)
    assert [runner["state"] for runner in rig.status()["runners"]] == ["idle", "withdrawn"]
    rig.stop_daemon()
    assert pair[0].begin_job().started().status == 0


def test_change_of_mode_says_first_who_goes_out_and_leaves_old_leftovers_to_clean(rig, node, pair):
    start_in(rig, "observe")
    job = pair[1].begin_job().admit()
    old = job.spawn(detached=True)
    job.finish()
    node.gpus[0].leak(50 * GIB)
    rig.until_verdict("unhealthy")
    rig.until_records("--type", "job")

    assert "`runner-health mode warn` first" in rig.cli("clean", expect=0).stdout
    said = rig.cli("mode", "enforce", "--dry-run", expect=0).stdout
    assert "Runner a would go out: gpu.memory" in said and "Runner b" not in said
    assert "`runner-health clean`" in said and str(old) in said
    assert rig.cli("mode", expect=0).stdout == "observe\n"
    assert "would stay in service, despite" in rig.cli("mode", "warn", expect=0).stdout
    assert rig.cli("mode", "enforce", expect=0).stdout == said + "The mode is enforce.\n"
    rig.until_state("a", "withdrawn")

    assert rig.restart_daemon()["mode"] == "enforce"
    job = pair[1].begin_job().admit()
    new = job.spawn(detached=True)
    job.finish()
    assert str(old) in rig.cli("clean", "--dry-run", expect=0).stdout
    assert is_alive(old) and not is_alive(new)
    assert str(old) in rig.cli("clean", expect=0).stdout
    wait_until(lambda: not is_alive(old))


def test_mode_that_is_unknown_or_overruled_is_an_error(rig, pair):
    start_in(rig, "observe")
    assert "observe, warn or enforce" in rig.cli("mode", "on", expect=2).stderr
    (rig.config.parent / "conf.d").mkdir()
    (rig.config.parent / "conf.d/zzz.conf").write_text("[daemon]\nmode = observe\n")
    assert "zzz.conf:2" in rig.cli("mode", "warn", expect=2).stderr
    assert rig.status()["mode"] == "observe"


@pytest.mark.parametrize("lines, names", [
    ("", []), ("[gpu]\narch = gfx90a", ["a", "b"]), ("[runner b]\ngpus = 8-9", ["b"]),
    ("[disk]\nfail_below = 99.99%\nclean_below = 100%", ["a", "b"])])
def test_check_of_a_config_names_the_runners_that_it_would_take_out(rig, pair, lines, names):
    rig.start_daemon()
    (candidate := rig.config.with_name("new.conf")).write_text(rig.config.read_text() + lines)
    preview = json.loads(rig.cli("config", "--check", candidate, "--json", expect=0).stdout)[
        "preview"]
    assert [runner["name"] for runner in preview["unfit"] if runner["would_be_out"]] == names
    said = rig.cli("config", "--check", candidate, expect=0).stdout
    assert said.count("would go out") == len(names)
    assert rig.status().troubles() == []


def test_check_of_a_config_that_cures_a_fault_names_nobody(rig, pair):
    (candidate := rig.config.with_name("new.conf")).write_text(rig.config.read_text())
    rig.configure("[gpu]\narch = gfx90a")
    start_in(rig, "observe")
    rig.until_verdict("unhealthy")
    assert "No runner would be out" in rig.cli("config", "--check", candidate, expect=0).stdout


def test_check_of_a_file_that_enrolls_nobody_gives_no_all_clear(rig, pair):
    rig.start_daemon()
    (candidate := rig.folder / "new.conf").write_text("[gpu]\narch = gfx90a\n")
    said = rig.cli("config", "--check", candidate, expect=0).stdout
    assert said.count("would be unfit") == 2 and "No runner" not in said


@pytest.mark.parametrize("typed, hint", [
    ("version", "--version"), ("stauts", "status"), ("hist", "history"), ("enrol", "enroll"),
    ("unhold", None), ("start", None), ("remove", None), ("list", None)])
def test_hint_is_near_or_absent(rig, typed, hint):
    said = rig.cli(typed, expect=2).stderr
    assert f'did you mean "{hint}"' in said if hint else "did you mean" not in said
