"""Which GPUs are a runner's, and whether it may open them."""

import os

import pytest

UID, RENDER = 4200, 4300


@pytest.mark.parametrize("variables, indices, status", [
    ({}, range(8), "ok"),
    ({"ROCR_VISIBLE_DEVICES": "5,4"}, [5, 4], "ok"),
    ({"ROCR_VISIBLE_DEVICES": "0x1, 02"}, [1, 2], "ok"),
    ({"ROCR_VISIBLE_DEVICES": "gpu-E3AC"}, [2], "ok"),
    ({"ROCR_VISIBLE_DEVICES": "GPU-e3a"}, [], "fail"),
    ({"ROCR_VISIBLE_DEVICES": "0,9,1"}, [0], "warn"),
    ({"ROCR_VISIBLE_DEVICES": "0,0,1"}, [0], "warn"),
    ({"ROCR_VISIBLE_DEVICES": "-1"}, [], "fail"),
    ({"ROCR_VISIBLE_DEVICES": '"0,1"'}, [], "fail"),
    ({"ROCR_VISIBLE_DEVICES": ""}, range(8), "ok"),
    ({"HIP_VISIBLE_DEVICES": "0,0,1"}, [0, 1], "warn"),
    ({"HIP_VISIBLE_DEVICES": "0, 1"}, [0], "warn"),
    ({"HIP_VISIBLE_DEVICES": "01"}, [], "fail"),
    ({"HIP_VISIBLE_DEVICES": "GPU-e3a"}, [0], "ok"),
    ({"CUDA_VISIBLE_DEVICES": "3"}, [3], "ok"),
    ({"CUDA_VISIBLE_DEVICES": "3", "HIP_VISIBLE_DEVICES": "2"}, [2], "warn"),
    ({"CUDA_VISIBLE_DEVICES": "2", "HIP_VISIBLE_DEVICES": "2"}, [2], "ok"),
    ({"ROCR_VISIBLE_DEVICES": "4,5", "HIP_VISIBLE_DEVICES": "1"}, [5], "ok"),
    ({"ROCR_VISIBLE_DEVICES": "4,5", "HIP_VISIBLE_DEVICES": "4,5"}, [], "fail"),
    ({"ROCR_VISIBLE_DEVICES": "4", "RUNNER_HEALTH_GPU_MIN_PER_RUNNER": "2"}, [4], "fail"),
    ({"ROCR_VISIBLE_DEVICES": "-1", "RUNNER_HEALTH_GPU_MIN_PER_RUNNER": "0"}, [], "skip")])
def test_variables_are_read_as_rocm_reads_them(rig, node, variables, indices, status):
    rig.add_runner(**variables)
    report = rig.check("--only", "gpu.visibility")
    assert report.runner("a")["gpus"] == [node.gpus[index].address for index in indices]
    assert report.finding("gpu.visibility")["status"] == status


def test_inherited_variable_counts_and_an_empty_one_hides_all(rig, node):
    rig.add_runner("a").start(inherited={"ROCR_VISIBLE_DEVICES": "6"})
    rig.add_runner("b").start(inherited={"HIP_VISIBLE_DEVICES": ""})
    report = rig.check()
    assert [runner["gpus"] for runner in report["runners"]] == [[node.gpus[6].address], []]


@pytest.mark.parametrize("gpus", ["2-3", "46:00.0, 0000:65:00.0", "renderD144 renderD152"])
def test_config_names_a_runners_gpus(rig, node, gpus):
    rig.add_runner(section=f"gpus = {gpus}")
    assert rig.check().runner("a")["render_minors"] == [144, 152]


def test_runners_that_share_a_gpu_are_warned(rig, node):
    rig.add_runner("a", ROCR_VISIBLE_DEVICES="0,1")
    rig.add_runner("b", ROCR_VISIBLE_DEVICES="1,2")
    finding = rig.check().finding("gpu.visibility", "warn", "a")
    assert node.gpus[1].address in finding["message"] and "runner b" in finding["message"]


def test_vanished_gpu_counts_against_its_runner_though_indices_shift(rig, node):
    rig.add_runner("before", ROCR_VISIBLE_DEVICES="0,1")
    rig.add_runner("owner", ROCR_VISIBLE_DEVICES="2,3")
    rig.add_runner("by-uuid", ROCR_VISIBLE_DEVICES=node.gpus[5].uuid)
    rig.add_runner("last", ROCR_VISIBLE_DEVICES="6,7")
    rig.start_daemon()
    node.gpus[2].unplug()
    report = rig.until(lambda report: len(report.findings(status="fail")) == 2)
    assert report.finding("gpu.inventory", "fail")["runners"] == ["owner"]
    assert "selects 1 of its 2" in report.finding("gpu.visibility", "fail", "last")["message"]
    assert report.verdicts() == {"before": "healthy", "owner": "unhealthy", "by-uuid": "healthy",
                                 "last": "unhealthy"}


def test_container_gets_its_own_render_nodes_and_their_uuids(rig, node):
    rig.add_runner(ROCR_VISIBLE_DEVICES="6,4,2", HIP_VISIBLE_DEVICES="0,2")
    rig.configure("[job]\ndocker_flags = --ipc=host")
    assert rig.check().runner("a")["env"]["GPU_FLAG"].split() == [
        "--device=/dev/kfd", "--device=/dev/dri/renderD176", "--device=/dev/dri/renderD144",
        *([f"--group-add={os.getgid()}"] if os.getgid() else []),
        f"--env=ROCR_VISIBLE_DEVICES={node.gpus[6].uuid},{node.gpus[2].uuid}",
        "--label=runner-health.runner=a", "--ipc=host"]


@pytest.mark.parametrize("how, devices, variables", [
    ({}, 8, []), ({"section": "gpus = 2,3"}, 2, ["ROCR_VISIBLE_DEVICES={2},{3}"]),
    ({"HIP_VISIBLE_DEVICES": "3,2"}, "all", ["HIP_VISIBLE_DEVICES=3,2"]),
    ({"CUDA_VISIBLE_DEVICES": "2,3"}, "all", ["CUDA_VISIBLE_DEVICES=2,3"])])
def test_gpu_flag_selects_the_same_gpus_in_a_privileged_container(
        rig, node, how, devices, variables):
    """vLLM reads HIP's variables as numbers, so only ROCr's may have UUIDs."""
    rig.add_runner(**how)
    words = rig.check().runner("a")["env"]["GPU_FLAG"].split()
    assert [word for word in words if "VISIBLE" in word] == [
        "--env=" + each.format(*(gpu.uuid for gpu in node.gpus)) for each in variables]
    assert devices == ("all" if "--device=/dev/dri" in words else
                       sum("renderD" in word for word in words))


def test_partitions_that_share_a_uuid_get_every_render_node_and_the_hosts_indices(rig, node):
    node.gpus[0].set_mode("DPX", 2)
    rig.add_runner(ROCR_VISIBLE_DEVICES="1,2")
    words = rig.check().runner("a")["env"]["GPU_FLAG"].split()
    assert [word for word in words if word.startswith(("--device", "--env"))] == [
        "--device=/dev/kfd", "--device=/dev/dri", "--env=ROCR_VISIBLE_DEVICES=1,2"]


def test_indices_that_shift_onto_a_neighbours_gpu_fail(rig, node):
    for index, name in enumerate("abc"):
        rig.add_runner(name, ROCR_VISIBLE_DEVICES=str(index))
    rig.start_daemon()
    node.gpus[0].unplug()
    assert "runner c's" in rig.until_finding("gpu.visibility", "fail", "b")["message"]
    assert rig.status().verdicts() == {"a": "unhealthy", "b": "unhealthy", "c": "healthy"}


@pytest.mark.parametrize("way_out", ["mode", "list", "accept"])
def test_partition_mode_that_changes_the_meaning_of_a_list(rig, node, way_out):
    rig.add_runner("before", ROCR_VISIBLE_DEVICES="0")
    after = rig.add_runner("after", ROCR_VISIBLE_DEVICES="2")
    rig.add_runner("by-address", section=f"gpus = {node.gpus[1].address}")
    rig.start_daemon()
    rig.until_verdict("healthy")
    node.gpus[1].set_mode("CPX", 8)
    assert not rig.until_finding("gpu.visibility", "fail", "after")["latched"]
    rig.cli("clear", expect=0)
    rig.restart_daemon()
    assert rig.until_verdict("unhealthy").verdicts() == {
        "before": "healthy", "after": "unhealthy", "by-address": "healthy"}
    {"mode": lambda: node.gpus[1].set_mode("SPX", 1),
     "list": lambda: after.set_env(ROCR_VISIBLE_DEVICES="9"),
     "accept": lambda: rig.cli("clear", "--accept", expect=0)}[way_out]()
    rig.until_verdict("healthy")


@pytest.mark.root
def test_pod_has_its_render_nodes_and_indices_within_them(rig, node):
    rig.replace_files(**{"/etc/podinfo/gha-render-devices":
                         "--device /dev/dri/renderD160 --device /dev/dri/renderD168\n"})
    rig.add_runner(ROCR_VISIBLE_DEVICES="1")
    assert rig.check().runner("a")["render_minors"] == [168]


@pytest.mark.root
class TestAccess:
    @pytest.fixture
    def runner(self, rig, node):
        node.restrict_devices(RENDER)
        self.set_members(rig, "")
        return rig.add_runner(uid=UID, ROCR_VISIBLE_DEVICES="0,1")

    def set_members(self, rig, members):
        rig.replace_files(**{"/etc/passwd": f"ci:x:{UID}:{UID}::/nonexistent:/bin/sh\n",
                             "/etc/group": f"render:x:{RENDER}:{members}\n"})

    def test_missing_group_is_named(self, rig, runner):
        runner.start(prefix=rig.prefix)
        finding = rig.check().finding("gpu.access", "fail")
        assert f"not in group render (gid {RENDER})" in finding["message"]
        assert "usermod -aG render ci" in finding["advice"]

    def test_user_was_added_but_the_runner_was_not_restarted(self, rig, runner):
        runner.start()
        self.set_members(rig, "ci")
        assert "was not restarted" in rig.check().finding("gpu.access", "fail")["message"]
        runner.stop()
        assert rig.check().finding("gpu.access")["status"] == "ok"

    def test_live_groups_count_and_reach_the_container_by_number(self, rig, runner):
        runner.start(groups=[RENDER])
        report = rig.check()
        assert report.finding("gpu.access")["status"] == "ok"
        assert report.runner("a")["env"]["GPU_FLAG"].count(f"--group-add={RENDER}") == 1

    def test_a_neighbours_denied_node_is_a_warning(self, rig, node, runner):
        runner.start(groups=[RENDER])
        node.gpus[7].render_node().chmod(0o600)
        assert "renderD184" in rig.check().finding("gpu.access", "warn")["message"]

    def test_missing_device_node(self, rig, node, runner):
        runner.start(groups=[RENDER])
        node.gpus[1].render_node().unlink()
        assert "renderD136: No such file" in rig.check().finding("gpu.access", "fail")["message"]

    def test_rootless_engine_needs_the_gid_mapped_and_translated(self, rig, runner):
        engine = rig.add_engine()
        engine.info = {"SecurityOptions": ["name=rootless"]}
        runner.set_env(DOCKER_HOST=engine.host)
        rig.replace_files(**{"/etc/subgid": "ci:100000:65536\n"})
        runner.start(groups=[RENDER], prefix=rig.prefix)
        assert f"ci:{RENDER}:1" in rig.check().finding("gpu.access", "warn")["advice"]

        rig.replace_files(**{"/etc/subgid": f"other:5:9\nci:100000:65536\nci:{RENDER}:1\n"})
        report = rig.check()
        assert report.finding("gpu.access")["status"] == "ok"
        assert "--group-add=65537" in report.runner("a")["env"]["GPU_FLAG"]

    def test_rootless_podman_keeps_the_groups_of_the_host(self, rig, runner):
        engine = rig.add_engine()
        engine.info = {"SecurityOptions": ["name=rootless"]}
        engine.version["Components"] = [{"Name": "Podman Engine"}]
        runner.set_env(DOCKER_HOST=engine.host)
        runner.start(groups=[RENDER], prefix=rig.prefix)
        report = rig.check()
        assert report.finding("gpu.access")["status"] == "ok"
        assert [flag for flag in report.runner("a")["env"]["GPU_FLAG"].split()
                if "group" in flag] == ["--group-add=keep-groups"]


@pytest.mark.root
def test_runner_that_has_not_been_looked_at_is_not_said_to_share_gpus(rig, node):
    rig.configure("[daemon]\nprobe_timeout = 1min")
    rig.add_runner("a", ROCR_VISIBLE_DEVICES="0").start()
    slow = rig.add_runner("b", ROCR_VISIBLE_DEVICES="1").start()
    (flag := rig.hang_reads(slow.directory / ".env")).touch()
    rig.start_daemon()
    rig.until_finding("gpu.visibility", "ok", "a")
    flag.unlink()
    rig.until_finding("gpu.visibility", "ok", "b")
    assert "it shares" not in rig.log.read_text()


@pytest.mark.parametrize("variables, status", [
    ({"HIP_VISIBLE_DEVICES": "2", "GPU_DEVICE_ORDINAL": "0,1"}, "warn"),
    ({"CUDA_VISIBLE_DEVICES": "2", "GPU_DEVICE_ORDINAL": "3"}, "warn"),
    ({"ROCR_VISIBLE_DEVICES": "4,5", "GPU_DEVICE_ORDINAL": "4,5"}, "warn"),
    ({"ROCR_VISIBLE_DEVICES": "4,5", "GPU_DEVICE_ORDINAL": "0,1"}, "ok"),
    ({"HIP_VISIBLE_DEVICES": "2", "CUDA_VISIBLE_DEVICES": "2", "GPU_DEVICE_ORDINAL": "2"}, "ok")])
def test_every_mask_counts_in_a_contradiction(rig, node, variables, status):
    rig.add_runner(**variables)
    finding = rig.check().finding("gpu.visibility", status)
    assert ("contradicts GPU_DEVICE_ORDINAL" in finding["message"]) == (status == "warn")


def move_to_end(node, gpu):
    """As KFD does when it adds a GPU again, after a change of partition mode."""
    node.in_kfd.remove(gpu)
    node.in_kfd.append(gpu)
    gpu.set_mode("SPX", 1)


@pytest.mark.parametrize("sees_cpx", [False, True])
def test_gpus_that_swap_places_in_kfd_are_reported_until_accepted(rig, sees_cpx):
    node = rig.simulate(count=2)
    first, second = node.gpus
    rig.add_runner("a", ROCR_VISIBLE_DEVICES="0")
    rig.add_runner("b", ROCR_VISIBLE_DEVICES="1")
    rig.start_daemon()
    rig.until_verdict("healthy")
    if sees_cpx:
        first.set_mode("CPX", 8)
        rig.until_finding("gpu.visibility", "fail", "b")
    move_to_end(node, first)
    rig.until(lambda report: report["verdict"] == "healthy" and sum(
        "order" in f["message"] for f in report.findings("gpu.visibility", "warn")) == 2)
    rig.restart_daemon()
    finding = rig.until_finding("gpu.visibility", "warn", "a")
    assert f"now means {second.address}, not {first.address}" in finding["message"]
    rig.cli("clear", "--accept", expect=0)
    rig.until(lambda report: len(report.findings("gpu.visibility", "ok")) == 2)


def test_move_fails_only_the_runner_that_it_puts_on_a_named_gpu(rig):
    node = rig.simulate(count=4)
    rig.add_runner("among-its-own", ROCR_VISIBLE_DEVICES="0,1")
    rig.add_runner("by-index", ROCR_VISIBLE_DEVICES="2")
    rig.add_runner("by-uuid", ROCR_VISIBLE_DEVICES=node.gpus[3].uuid)
    rig.start_daemon()
    rig.until_verdict("healthy")
    node.in_kfd[:2] = node.gpus[1], node.gpus[0]
    move_to_end(node, node.gpus[2])
    assert "runner by-uuid's" in rig.until_finding("gpu.visibility", "fail", "by-index")["message"]
    report = rig.status()
    assert report.finding("gpu.visibility", subject="among-its-own")["status"] == "ok"
    assert report.verdicts()["by-uuid"] == "healthy"
