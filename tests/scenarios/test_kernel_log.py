"""gpu.kernel."""

import errno

import pytest

from sim.node import GIB

HANG = "qcm fence wait loop timeout expired"
RESET = "GPU reset begin!", "GPU reset succeeded, trying to resume", "GPU reset(2) succeeded!"
FAMILIES = {
    "ok": [
        "[gfxhub0] no-retry page fault (src_id:0 ring:0 vmid:8 pasid:32770)",
        "[gfxhub] page fault (src_id:0 ring:24 vmid:3 pasid:32769)", "sq_intr: error, se 0",
        "Illegal opcode in command stream", "Runlist is getting oversubscribed. Expect reduced",
        "Queues reset on process python", "queue id 0x2 at pasid 0x8003 is reset",
        "ring comp_1.0.0 timeout, but soft recovered", "Ring sdma0 reset succeeded",
        "0 uncorrectable hardware errors detected in umc block",
        "{3}socket: 0, die: 1, 4 new correctable hardware errors detected in umc block",
        "WARN: GPU is throttled, expect performance decrease. PPT.",
        "Queues reset on process GPU reset(1) failed", "Failed to quiesce KFD",
        "[Hardware Error]: Accelerator Check Architecture events logged", "an error never seen"],
    "warn": [
        "GPU reset(1) succeeded!", "VRAM is lost due to GPU reset!", "Poison is created",
        "PCI error: detected callback!!", "PCI error: detected callback, state(1)!!",
        "socket: 0, die: 0, 2 new deferred hardware errors detected in umc block",
        "RAS records:116 exceeds 90% of threshold:128", "SMU: No response msg_reg: 6",
        "WARN: GPU is throttled, expect performance decrease. PPT and HBM.",
        "WARN: GPU thermal throttling temperature reached, expect performance decrease.",
        "{7} RAS poison is created, no user action is needed.", "XGMI: Failed to get hive id",
        "SMU: response:0xFFFFFFFF for index:9 param:0x00000000 message:GetMetricsTable?",
        "SMU: bus error for message: GetMetricsTable(9) response:0xFFFFFFFF"],
    "fail": [
        "ring sdma0 timeout, signaled seq=5, emitted seq=7", "Ring sdma0 reset failed",
        "qcm fence wait loop timeout expired", "MES failed to respond to msg=REMOVE_QUEUE",
        "XCC 3: Queue preemption failed for queue with doorbell_id: 80004008",
        "GPU reset begin!. Source:  4", "GPU reset(3) failed with error -62",
        "GPU reset end with ret = -62", "ASIC reset failed with error, -62 for drm dev",
        "GPU Recovery Failed: -62", "GPU recovery disabled.", "GPU jobs stop begin!",
        "device lost from bus!", "pci_channel_io_frozen: state(2)!!",
        "PCI error: detected callback, state(2)!!", "PCI error: detected callback, state(3)!!",
        "PCI error: slot reset callback!!",
        "{1}uncorrectable hardware error(ERREVENT_ATHUB_INTERRUPT) detected!",
        "{2} socket: 1, die: 0, 10 new uncorrectable hardware errors detected in umc block",
        "2 uncorrectable hardware errors detected in total in gfx block",
        "poison is consumed by client 10, kick off gpu reset flow",
        "Saved bad pages 130 reaches threshold value 128", "This GPU is in BAD status.",
        "ERROR: GPU over temperature range(SW CTF) detected!", "Fatal error during GPU init",
        "hw_init of IP block <smu> failed -62", "ib ring test failed (-110).",
        "VF is in an unrecoverable state. Runtime Services are halted.",
        "MES(0) failed to respond to msg=REMOVE_QUEUE", "MES(0, 0) ring buffer is full.",
        "{7} GPU reset for gfx RAS poison consumption is issued!", "TLB flush failed for PASID 9.",
        "{7} sdma RAS poison consumption is issued!", "resume of IP block <smu> failed -62",
        "Unable to change power state from D3cold to D0, device inaccessible",
        "socket: 0, aid: 1, hbm: 2, fw_status: 0x1, hbm bist test failed",
        "probe with driver amdgpu failed with error -22"]}


@pytest.mark.parametrize("status", FAMILIES)
@pytest.mark.parametrize("prefix", [
    "amdgpu {}: amdgpu: ", "amdgpu {}: ", "amdgpu {}: [drm:f [amdgpu]] *ERROR* "])
def test_each_family_of_lines(rig, status, prefix):
    """Virtual functions, so that no GPU shares another's reset."""
    node, lines = rig.simulate("mi300x-vf"), FAMILIES[status]
    for start in range(0, len(lines), 8):
        (node.root / "dev/kmsg").write_text("")
        for gpu, line in zip(node.gpus, lines[start:]):
            node.log(prefix.format(gpu.address) + line)
        report = rig.check("--only", "gpu.kernel")
        for gpu, line in zip(node.gpus, lines[start:]):
            finding = report.finding(subject=gpu.address)
            assert finding["status"] == status, line
            assert status == "ok" or line[-15:] in finding["message"]


def test_lines_that_a_job_can_write_match_nothing(rig, node):
    node.log("amdgpu: ring x[77]: segfault at 0 in a timeout, signaled seq=1[0+1]")
    node.log("audit: comm=\"amdgpu 0000:05:00.0: amdgpu: GPU reset(1) failed\"")
    with open(node.root / "dev/kmsg", "ab") as file:
        file.write(b"\xff\0;\n6,x;\n" + b"9" * 100000 + b"\n")
    assert rig.check().troubles() == []


def test_line_without_an_address_counts_against_the_node(rig, node):
    rig.add_runner(ROCR_VISIBLE_DEVICES="3")
    node.log("[drm:amdgpu_job_timedout [amdgpu]] *ERROR* ring sdma0 timeout, signaled seq=1, emit")
    assert rig.check().finding("gpu.kernel", "fail", "node")["runners"] == ["a"]
    node.gpus[0].log(*RESET)
    assert rig.check()["verdict"] == "healthy"


def test_uncorrectable_error_in_the_middle_of_a_job(rig, node):
    rig.configure("[daemon]\ninterval = 1h")
    runner = rig.add_runner(ROCR_VISIBLE_DEVICES="3").start()
    rig.start_daemon()
    job = runner.begin_job()
    job.started()
    node.gpus[3].log("{1}uncorrectable hardware error(ERREVENT_ATHUB_INTERRUPT) detected!")
    node.gpus[4].log("[Hardware Error]: Accelerator Check Architecture events logged")
    report = rig.until(lambda report: any(finding["latched"] for finding in report["findings"]))
    assert "ERREVENT_ATHUB" in report.finding("gpu.kernel", "fail", "0000:65:00.0")["message"]
    assert "fault during this job" in job.completed().output

    rig.cli("clear", "gpu.kernel", expect=0)
    assert rig.restart_daemon().findings("gpu.kernel", "fail") == []
    assert rig.check("--state-dir", rig.state_dir)["verdict"] == "healthy"


def test_resetting_one_gpu_resets_them_all(rig, node):
    rig.add_runner(ROCR_VISIBLE_DEVICES="7")
    rig.start_daemon()
    node.gpus[0].log(*RESET[:2])
    finding = rig.until_finding("gpu.kernel", "fail", node.gpus[7].address)
    assert "reset has begun" in finding["message"] and node.gpus[0].address in finding["message"]
    assert finding["runners"] == ["a"] and not finding["latched"]
    for gpu in node.gpus[1:]:
        gpu.log(RESET[2])
    rig.until(lambda report: [f["subject"] for f in report.findings(status="fail")] ==
              [node.gpus[0].address])
    node.gpus[0].log(RESET[2])
    assert len(rig.until_verdict("healthy").findings("gpu.kernel", "warn")) == 8


def test_resets_that_succeed_over_and_over_count_once_each_across_restarts(rig):
    gpu = rig.simulate("radeon").gpus[0]
    gpu.log(HANG, *RESET)
    rig.start_daemon()
    gpu.log("Failed to evict process queues", "Failed to quiesce KFD", *RESET, after=10)
    for _ in range(2):
        assert "was reset" in rig.restart_daemon().finding("gpu.kernel", "warn")["message"]
    gpu.log(HANG, *RESET, after=20)
    finding = rig.until_finding("gpu.kernel", "fail", gpu.address)
    assert "3 hangs or resets within 1 h" in finding["message"]
    rig.until(lambda report: report.finding("gpu.kernel", "fail")["latched"])


@pytest.mark.parametrize("lines, after", [
    ((HANG, *RESET), 1000), (RESET, 10), (("GPU reset begin!. Source:  5", RESET[2]), 10),
    (("Queue preemption time out", "Queues reset on process python"), 30)])
def test_resets_that_are_far_apart_asked_for_or_contained_do_not_add_up(rig, node, lines, after):
    node.gpus[0].log(*lines * 4, after=after)
    assert rig.check()["verdict"] == "healthy"


def test_hung_gpu_with_clean_vram_blocks_and_is_latched_on_repeats(rig, node):
    gpu = node.gpus[2]
    gpu.log("qcm fence wait loop timeout expired")
    assert "has hung" in rig.check().finding(status="fail", subject=gpu.address)["message"]
    node.log("later", after=120)
    assert "no reset followed" in rig.check().finding("gpu.kernel", "warn", gpu.address)["message"]
    gpu.log(*["qcm fence wait loop timeout expired"] * 2, after=300)
    assert "3 hangs" in rig.check().finding("gpu.kernel", "fail", gpu.address)["message"]


def test_gpu_that_fails_to_initialise_until_the_driver_is_loaded_again(rig, node):
    gpu = node.gpus[0]
    gpu.log("get invalid ip discovery binary signature", "Fatal error during GPU init")
    node.log(f"amdgpu: probe of {gpu.address} failed with error -22")
    assert "ip discovery" in rig.check().finding("gpu.kernel", "fail", gpu.address)["message"]
    node.log("kfd kfd: amdgpu: device 1002:74a1 NOT added due to errors")
    node.log(f"[drm] Initialized amdgpu 3.61.0 for {gpu.address} on minor 1", after=600)
    assert rig.check().troubles() == []


def test_firmware_that_stays_silent_fails(rig, node):
    node.gpus[1].log(*["SMU: I'm not done with your previous command"] * 4, after=5)
    assert "keeps failing" in rig.check().finding("gpu.kernel", "fail")["message"]


def test_flood_of_page_faults_hides_no_fatal_line(rig, node):
    rig.start_daemon()
    node.gpus[0].log("device lost from bus!", *FAMILIES["ok"][:3] * 3000)
    node.gpus[1].log("GPU recovery disabled.")
    rig.until(lambda report: len(report.findings("gpu.kernel", "fail")) == 2)


@pytest.mark.root
def test_real_kmsg_device_is_read_to_its_end(rig, node):
    (node.root / "dev/kmsg").unlink()
    (node.root / "dev/kmsg").symlink_to("/dev/kmsg")
    assert rig.check().finding("gpu.kernel", subject="node")["status"] == "ok"


def test_hangs_count_though_the_last_was_contained(rig, node):
    node.gpus[0].log(*["qcm fence wait loop timeout expired"] * 4, after=120)
    node.gpus[0].log("Queues reset on process python")
    assert "3 hangs or resets" in rig.check().finding("gpu.kernel", "fail")["message"]


def kernel_troubles(report):
    return {(f["subject"], f["status"]) for f in report.troubles() if f["check"] == "gpu.kernel"}


@pytest.mark.parametrize("kind", ["mi300x", "mi300x-vf"])
def test_errors_of_a_healthy_boot_are_no_trouble(rig, kind):
    node = rig.simulate(kind)
    for gpu in node.gpus:
        gpu.log("get invalid ip discovery binary signature from vram", "MEM ECC is active.",
                "psp gfx command LOAD_TA(0x1) failed and response status is (0x7)", "MODE1 reset",
                "RAP: optional rap ta ucode is not available", "Bootloader wait timed out",
                "Couldn't read the IPMI Common Header: -5", "GPU smu mode1 reset", level=3)
        node.log("[drm:amdgpu_bo_init [amdgpu]] *ERROR* an error of every start", level=3)
        node.log("amdgpu: trn=2 ACK should not assert! wait again !", level=3)
        node.log(f"kfd kfd: amdgpu: added device 1002:{gpu.kind.device_id:x}")
        node.log(f"[drm] Initialized amdgpu 3.61.0 for {gpu.address} on minor 1", after=2)
    assert rig.check().troubles() == []


def test_unknown_error_warns_once_it_keeps_repeating(rig, node):
    rig.start_daemon()
    for number in range(5):
        assert rig.check().troubles() == []
        node.gpus[0].log(f"widget {number} is stuck at 0x{0xfa0 + number:x}", level=3, after=30)
        node.gpus[1].log(f"widget {number} is ready", "0 new correctable hardware errors detected")
        node.log("[drm] another driver failed", level=3)
    assert '"widget 0 is stuck' in rig.until_finding("gpu.kernel", "warn")["message"]
    assert kernel_troubles(rig.check()) == {(node.gpus[0].address, "warn")}


def log_report(node, heading, frame=" amdgpu_vm_fini+0xf1/0x610 [amdgpu]", after=0):
    node.log(heading, after)
    for line in ("Modules linked in: amdgpu(OE)", "Call Trace:", " <TASK>",
                 " ? amdgpu_job_free+0x1/0x20 [amdgpu]", frame, " </TASK>"):
        node.log(line)


def blocked(pid):
    return f"INFO: task kworker/3:1:{pid} blocked for more than 122 seconds."


def test_blocked_tasks_warn_and_fail_if_they_go_on(rig, node):
    log_report(node, blocked(99999), frame=" nfs_wait+0x1/0x20 [nfs]")
    log_report(node, "WARNING: CPU: 3 PID: 1 at amdgpu_irq.c:630 amdgpu_irq_put+0x46/0x70 [amdgpu]")
    assert rig.check().troubles() == []
    for status in "warn", "fail":
        log_report(node, blocked(99999), after=123)
        assert "kworker/3:1" in rig.check().finding("gpu.kernel", status, "node")["message"]


@pytest.mark.root
def test_blocked_task_fails_for_as_long_as_it_waits_though_the_reports_have_stopped(rig, node):
    (path := rig.folder / "stuck").write_text("1")
    flag, task = rig.hang_reads(path), rig.spawn_stuck(path)
    rig.start_daemon()
    log_report(node, blocked(task.pid))
    rig.until_finding("gpu.kernel", "warn", "node")
    log_report(node, blocked(task.pid), after=123)
    rig.until_finding("gpu.kernel", "fail", "node")
    flag.unlink()
    node.log("later", after=200)
    rig.until_verdict("healthy")


def test_crash_in_the_driver_is_latched(rig, node):
    log_report(node, "BUG: kernel NULL pointer dereference, address: 0000000000000008",
               frame="RIP: 0010:kfd_process_notifier_release+0x2e/0x90 [amdgpu]")
    rig.start_daemon()
    report = rig.until(lambda report: any(finding["latched"] for finding in report["findings"]))
    assert "has crashed" in report.finding("gpu.kernel", "fail", "node")["message"]


@pytest.mark.parametrize("kind, count", [("mi300x", 8), ("mi300x-vf", 1)])
def test_fatal_interrupt_counts_against_the_hive(rig, kind, count):
    rig.simulate(kind).gpus[7].log("{1}uncorrectable hardware error(ERREVENT_ATHUB_INTERRUPT) x")
    findings = rig.check().findings("gpu.kernel", "fail")
    assert len(findings) == count and "power-cycle" in findings[0]["advice"]


def test_lines_without_an_address_are_of_the_gpu_that_is_then_reset(rig):
    node = rig.simulate("mi300x-vf")
    for _ in range(3):
        node.log(f"amdgpu: {HANG}", after=600)
        node.gpus[0].log(*RESET, after=2)
    assert kernel_troubles(rig.check()) == {(node.gpus[0].address, "fail")}


def test_step_that_fails_within_a_reset_that_then_succeeds_is_no_fault(rig):
    gpu = rig.simulate("radeon").gpus[0]
    gpu.log(RESET[0], "resume of IP block <psp> failed -22", "ib ring test failed (-110).",
            RESET[2])
    assert rig.check()["verdict"] == "healthy"


@pytest.mark.parametrize("sign", ["busy", "vram", "process"])
@pytest.mark.parametrize("has_address", [True, False])
def test_hang_ends_only_once_the_gpu_is_at_rest(rig, node, sign, has_address):
    gpu = node.gpus[2]
    gpu.set_metrics(busy=80 * (sign == "busy"))
    gpu.leak(30 * GIB * (sign == "vram"))
    gpu.hold(999999, 1 << 20 if sign == "process" else 0)
    gpu.log(HANG) if has_address else node.log(f"amdgpu: {HANG}")
    node.log("later", after=600)
    rig.configure("[daemon]\nlatch_after = 0\n[checks]\ngpu.memory = off")
    rig.start_daemon()
    assert "not come to rest" in rig.until_finding("gpu.kernel", "fail", gpu.address)["message"]
    assert len(rig.check().findings("gpu.kernel", "fail")) == 1

    gpu.set_metrics()
    gpu.leak(0)
    node.release(999999)
    rig.until_verdict("healthy")
    gpu.set_metrics(busy=80)
    assert rig.restart_daemon().findings("gpu.kernel", "fail") == []
    assert rig.check("--state-dir", rig.state_dir)["verdict"] == "healthy", "it stays ended"


def test_slow_teardown_blocks_and_does_not_latch(rig, node):
    gpu = node.gpus[1]
    gpu.hold(999999, 100 * GIB)
    gpu.log(*["MES(0, 0) ring buffer is full."] * 360, after=3)
    rig.configure("[daemon]\nlatch_after = 0")
    rig.start_daemon()
    for check in "gpu.kernel", "gpu.memory":
        rig.until_finding(check, "fail", gpu.address)
    node.release(999999)
    node.log("later", after=61)
    rig.until_verdict("healthy")


@pytest.mark.parametrize("wait, status", [("auto", 0), ("1s", 1)])
def test_job_waits_out_a_hang_unless_the_wait_is_set(rig, node, wait, status):
    rig.configure(f"[job]\nwait = {wait}")
    rig.leave_listeners_running()
    runner = rig.add_runner().start()
    rig.start_daemon()
    node.log(f"amdgpu: {HANG}")
    node.log("later", after=35)
    result = runner.begin_job().started()
    assert result.status == status, result.output
    assert status or "should end by itself; waiting for up to 3 min" in result.output


def test_open_that_fails_is_blamed_on_a_reset_only_during_one(rig, node):
    node.set_kfd_device(open_error=errno.EINVAL)
    assert "no reset" in rig.check().finding("gpu.open", "fail")["advice"]
    node.gpus[0].log(RESET[0])
    assert "being reset" in rig.check().finding("gpu.open", "fail")["advice"]


@pytest.mark.parametrize("lines", [
    ("[drm] PCI error: detected callback, state(1)!!", "[drm] No support for XGMI hive yet..."),
    ("[drm] PCI error: detected callback, state(1)!!", "[drm] PCI error: mmio enabled callback!!",
     "[drm] PCI error: resume callback!!"),
    ("amdgpu {}: PCI error: detected callback!!", "amdgpu {}: pci_channel_io_normal: state(1)!!",
     "amdgpu {}: PCI error: mmio enabled callback!!", "amdgpu {}: PCI error: resume callback!!")],
    ids=["6.12 in a hive", "6.12 alone", "7.2"])
def test_non_fatal_pcie_errors_are_one_warning_and_no_reset(rig, node, lines):
    """The lines are those of amdgpu_pci_error_detected()."""
    for line in lines * 3:
        node.log(line.format(node.gpus[0].address), after=10)
    (finding,) = rig.check().troubles()
    assert finding["status"] == "warn" and "PCI error: detected" in finding["message"]


def test_frozen_link_fails_until_it_has_recovered(rig, node):
    gpu = node.gpus[0]
    gpu.log("PCI error: detected callback!!", "pci_channel_io_frozen: state(2)!!",
            "PCI error: slot reset callback!!")
    assert "reset has begun" in rig.check().finding("gpu.kernel", "fail", gpu.address)["message"]
    gpu.log("PCIe error recovery succeeded", "PCI error: resume callback!!")
    assert rig.check()["verdict"] == "healthy"


def test_non_fatal_pcie_error_ends_no_hang(rig, node):
    node.gpus[0].log(HANG, "PCI error: detected callback!!", "pci_channel_io_normal: state(1)!!",
                     "PCI error: resume callback!!")
    assert "has hung" in rig.check().finding("gpu.kernel", "fail")["message"]
