#include "probes/gpu/kernel-table.h"

#include "common/macro.h"
#include "common/pattern.h"

/* The wording is that of Linux 6.1, 6.12 and 7.2; `make kernel-lines` holds it against a tree. A
 * pattern must match at the start, since a job chooses the process names further on. The level is
 * no guide: uncorrectable errors and failed resets are logged as information. */

/* clang-format off */
/* Routine, a detail of the line before, or counted by another check. "Failed to quiesce KFD" is
 * also logged for a process that has merely exited, and a real hang has a line of its own. */
static const char *const known_harmless[] = {
    "Failed to quiesce KFD", "0 uncorrectable hardware errors",
    "0 new uncorrectable hardware errors", "0 deferred hardware errors",
    "0 new deferred hardware errors", "# correctable hardware errors",
    "# new correctable hardware errors", "Accelerator Check Architecture events logged",
    "ACA[#/#].", "hardware error logged by the scrubber",
    "aca entry[", "Error Address(PA):", "WARN: GPU is throttled, expect performance decrease. PPT.",
    "Runlist is getting oversubscribed", "GPU reset succeeded, trying to resume",
    "GPU reset end with ret = 0", "Starting * ring reset", "Guilty job already signaled",
    "device wedged, but", "PCI error: mmio enabled callback", "PCI error: resume callback",
    "No support for XGMI hive yet", "PCIe Bus Error: severity=Correct",
    "device [*] error status/mask=", "[#] ", "[ #] ", "aer_status:", "aer_layer=",
    "Process * pid # thread", "Process information:", "in process ", "for process ",
    "in page starting at address", "cookie node_id", "~VM_L2_PROTECTION_FAULT_STATUS",
    "Faulty UTCL2 client ID", "MORE_FAULTS:", "WALKER_ERROR:",
    "PERMISSION_FAULTS:", "MAPPING_ERROR:", "RW: 0x", "renderD# partition", "debug: ",
    "SECUREDISPLAY", "Secure display", "Overdrive is enabled", "Failed to read FRU", "FRU: Failed",
    "Couldn't read the IPMI", "Couldn't read the Product Info", "Bad IPMI", "Bad Product Info",
    "get invalid ip discovery binary signature from",
    "~ amdgpu/psp_#_#_#_cap.bin", "~ amdgpu/gc_#_#_#_mes_2.bin", "~ amdgpu/ip_discovery.bin",
    "Unable to set WC memtype", "Failed to store PCI saved state", "~ not supported in kfd",
};

/* A process did wrong, or asked for what it cannot have. */
static const char *const job_bugs[] = {
    "[*] page fault (", "[*] retry page fault (", "[*] no-retry page fault (",
    "GPU fault detected:", "VM fault (", "sq_intr: error", "Illegal opcode in command stream",
    "Illegal instruction in command stream", "Illegal instruction in SDMA command stream",
    "Illegal register access in command stream", "Process ~ got unhandled exception",
    "Can't handle page fault", "Not enough memory for command submission",
    "Failed to initialize parser", "IB va_start", "bo ~ conflict with", "Failed to map VA",
    "Failed to map bo to gpuvm", "Invalid VA when adding BO", "~: Failed to get user pages",
    "~: Failed to register MMU notifier", "Pid # unmapped memory before destroying userptr",
    "SVM mapping failed, exceeds resident system memory limit", "Freeing queue vital buffer",
    "Address: * already allocated by SVM", "User Buffer Address:", "Queue percentage must be",
    "Queue priority must be", "Ring size must be", "Can't access ring base address",
    "Can't access read pointer", "Can't access write pointer", "No more SDMA queue to allocate",
    "No more XGMI SDMA queue to allocate", "Alloc host visible vram on small bar",
};

static const char *const containments[] = {
    "Queues reset on process ", "queue id * at pasid * is reset",
    "ring * timeout, but soft recovered", "Ring * reset succeeded",
};

/* An engine, a scheduler or the memory management does not answer. */
static const char *const hangs[] = {
    RING_TIMEOUT_PATTERN, "Ring * reset fail", "ring * failed to preempt ib",
    "ring * failed to be preempted", "ring * timeout to preempt ib", "IP block:* is hung!",
    "GFX Watchdog Timeout", "qcm fence wait loop timeout expired",
    "The cp might be in an unrecoverable state", "Queue preemption failed for queue",
    "Queue preemption time out", "HIQ MQD's queue_doorbell_id0 is not 0",
    "cp queue preemption time out", "cp queue pipe # queue # preemption failed",
    "CP HQD IQ timer status time out", "CP HQD dequeue request time out", "SDMA RLC not idle in",
    "Failed to evict process queues", "Failed to evict queue #", "Evicting process queues failed",
    "Suspending all queues failed", "Resuming all queues failed", "Removing bad queue failed",
    "Failed to remove queue", "unmap queue failed", "failed to execute runlist",
    "Failed to allocate buffer on kernel queue", "* queue hung, but ring reset disabled",
    "Hang detected doorbell", "MES failed to respond to msg=", "MES failed to response msg=",
    "MES ring buffer is full", "MES might be in unrecoverable state", "MES is busy",
    "failed to add hardware queue to MES", "failed to remove hardware queue",
    "failed to suspend gangs from MES", "failed to resume gangs from MES",
    "failed to suspend all gangs", "failed to resume all gangs", "failed to map legacy queue",
    "failed to unmap legacy queue", "failed to reset legacy queue", "Failed to detect and reset",
    "Failed to map queue in HW", "Failed to unmap queue in HW", "Couldn't unmap all the queues",
    "failed to reg_write_reg_wait", "failed to read reg", "failed to write reg",
    "timeout waiting for kiq fence", "wait for kiq fence error", "failed to flush HDP via KIQ",
    "Failed to lock KIQ", "kiq ring test failed after ring", "TLB flush failed for PASID",
    "Error flushing GPU TLB", "Timeout waiting for VM flush",
    "Timeout waiting for sem acquire in VM flush", "fail to wait on hqd deactiv",
    "failed to wait on hqd deactiv", "failed to wait on gfx hqd deactiv",
    "Failed to reset SDMA logical instance", "failed to wait on sdma queue reset done",
    "timed out waiting for SDMA# unhalt", "suspend of IP block <*> failed",
    "Failed to suspend process pid", "Failed to suspend process 0x",
};

/* A step of a resume has failed. Within a reset, the driver may try again. */
static const char *const failed_resumes[] = {
    "resume of IP block <*> failed", "amdgpu_device_ip_resume failed",
    "amdgpu_device_ip_resume_phase# failed", "amdgpu_device_fw_loading failed",
    "amdgpu asic init failed", "PSP resume failed", "RE-INIT-early: * failed",
    "RE-INIT-late: * failed", "failed to re-initialize ", "failed to reinitialize sriov",
    "GFXHUB gart reenable failed after reset", "GFX ucode load failed after reset",
    "IMU ucode load failed after mode2 reset", "Failed to start rlc autoload after mode2 reset",
    "Failed to get response from firmware after reset", "GPU pre asic reset failed",
    "GPU mode1 reset failed", "GPU mode2 reset failed", "GPU link reset failed",
    "Mode2 reset failed", "Failed to mode reset", "Failed to mode2 reset", "failed to send mode2 ",
    "psp mode 1 reset failed", "Failed to exit BACO state",
    "Doesn't get READY_TO_ACCESS_GPU from pf", "Unable to change power state from * to D0",
    "can't change power state from * to D0", "not ready #ms after ~; giving up",
    "PM: failed to resume",
};

/* Source 5 is a user. */
static const char *const asked_resets[] = {
    "GPU reset begin!. Source:  5",
};

/* Of PCI errors, only state 2, a frozen link, stops the GPU. Newer drivers give the state on a line
 * of its own. Another device on the link may ask for the slot's reset in any state. */
static const char *const caused_resets[] = {
    "GPU reset begin!. Source:", "PCI error: detected callback, state(2)", "pci_channel_io_frozen",
    "PCI error: slot reset callback",
};

/* Up to Linux 6.12 no source is given. A hang before it is counted by itself. */
static const char *const unexplained_resets[] = {
    "GPU reset begin!",
};

static const char *const ended_resets[] = {
    "GPU reset(#) succeeded!", "PCIe error recovery succeeded",
};

static const char *const withheld_resets[] = {
    "GPU recovery disabled.",
};

static const char *const fatal_interrupts[] = {
    "uncorrectable hardware error(ERREVENT_ATHUB_INTERRUPT)",
    "Uncorrectable hardware error(ERREVENT_ATHUB_INTERRUPT)",
};

static const char *const fatal_errors[] = {
    "GPU reset(#) failed", "GPU reset end with ret = -", "GPU reset end with ret = +",
    "GPU reset retry is beyond the retry limit", "ASIC reset failed with error",
    "asic reset on * failed", "xgmi reset on init: ", "reinit gpus failure", "GPU Recovery Failed",
    "PCIe error recovery failed", "pci_channel_io_perm_failure",
    "PCI error: detected callback, state(3)",
    "GPU jobs stop begin!", "device wedged, needs recovery", "device lost from bus!",
    "* - device unplugged skipping recovery", "RAS Intr triggered, device disabled",
    "+ uncorrectable hardware errors detected", "+ new uncorrectable hardware errors detected",
    "Uncorrectable error detected in UMC", "poison is consumed by ", "RAS poison consumption",
    "GPU reset for * RAS poison consumption is issued", "* RAS poison consumption is issued",
    "ERROR: GPU over temperature range(SW CTF)", "ERROR: GPU HW Critical Temperature Fault",
    "ERROR: System is going to shutdown due to GPU", "VF is in an unrecoverable state",
};

static const char *const worn_out[] = {
    "Saved bad pages # reaches threshold value", "RAS records:# exceed threshold",
    "This GPU is in BAD status", "hbm: #, fw_status: *, hbm memory test failed",
    "hbm: #, fw_status: *, hbm bist test failed",
};

/* The driver gives up on the GPU after each of these. */
static const char *const failed_starts[] = {
    "Fatal error during GPU init", "probe with driver amdgpu failed",
    "amdgpu_device_ip_init failed", "amdgpu_device_ip_late_init failed",
    "amdgpu_discovery_init failed", "discovery failed: ",
    "get invalid ip discovery binary signature", "invalid ip discovery binary checksum",
    "failed to read ip discovery binary from", "Failed to add ~ ip block(",
    "early_init of IP block <*> failed", "sw_init of IP block <*> failed",
    "hw_init of IP block <*> failed", "late_init of IP block <*> failed", "hw_init # failed",
    "gpu post error!",
    "amdgpu_atombios_init failed", "amdgpu requires firmware installed", "Unsupported A0 hardware",
    "fw_status: *, ~ failed", "fw_status: *, Boot Controller Generic Error",
    "fw_status: *, unknown boot time errors", "hbm: #, fw_status: *, memory training failed",
    "Failed to process memory training", "PSP load sos failed", "PSP load sys drv failed",
    "PSP load kdb failed", "PSP load tmr failed", "PSP load smu failed", "PSP tmr init failed",
    "PSP create ring failed", "PSP ring init failed", "PSP firmware loading failed",
    "SMC engine is not correctly up", "Failed to setup smc hw", "rlc autoload: ~timeout",
    "init imu: IMU start timeout", "ib ring test failed", "device * NOT added due to errors",
    "Error starting queue manager for device", "Error initializing KFD node",
    "skipped device * PCI rejects atomics",
    "Error adding device to topology", "KFD is disabled due to module initialization failure",
};

/* The power firmware, the security processor, or the host of a virtual function. */
static const char *const silences[] = {
    "SMU: I'm not done with your previous command", "SMU: No response", "SMU: bus error",
    "SMU: response:0x", "SMU is in hanged state", "Failed to export SMU metrics table",
    "Failed to export system metrics table", "psp reg (*) wait timed out",
    "Bootloader wait timed out", "Doesn't get TRN_MSG_ACK from pf", "Doesn't get msg:# from pf",
    "Doesn't get ack from pf", "trn=# ACK should not assert", "timeout: rlcg faled to program reg",
    "VFi access timeout", "atombios stuck in loop",
};

/* A failed test of a ring is followed by a line that says what came of it. */
static const char *const warnings[] = {
    "WARN: GPU is throttled", "WARN: GPU thermal throttling temperature reached",
    "VRAM is lost due to GPU reset!", "+ deferred hardware errors detected",
    "+ new deferred hardware errors detected", "Poison is created", "RAS poison is created",
    "Poison detected in ", "Poison message fifo is full", "CP ECC ERROR IRQ",
    "GFX ~Mem Ecc Status:", "RAS records:# exceeds 90% of threshold",
    "RAS table incorrect checksum", "RAS Table incorrect checksum", "RAS table recovery failed",
    "RAS header invalid", "Failed to save EEPROM table data", "Failed to load EEPROM table records",
    "Failed to read EEPROM table", "Failed to write EEPROM table", "Failed to save ras bad page",
    "RAS: Failed to initialize RAS", "Failed to initialize ras recovery",
    "XGMI: Failed to initialize xgmi session", "XGMI: Failed to initialize XGMI session",
    "XGMI: Failed to get hive id", "XGMI: Failed to get node id", "XGMI: Failed to add node",
    "XGMI: Set topology failure", "XGMI: Get topology ", "XGMI: node *, can not match hive",
    "ring * test failed", "IB test failed on ", "IB test timed out", "KCQ enable failed",
    "KIQ failed to set resources", "VCN~ not responding, giving up",
    "evicting device resources failed", "Restore process ~failed during resume",
    "Failed to restore queues of ", "Failed to evict queues of ",
    "Failed to restore process queues", "NPS mode change request failed",
    "PSP request failed to change to NPS", "PCI error: detected callback",
};

/* Logged below the level of an error, and without its words. */
static const char *const minor_errors[] = {
    "Fence fallback timer expired", "AMD-Vi: Event logged", "ih ring buffer overflow",
    "IH ring buffer overflow", "Interrupt ring overflow",
};

/* clang-format on */

#define CLASS(kind, patterns) \
    { kind, patterns, ELEMENTSOF(patterns) }

/* The first match wins. */
static const struct {
    enum kernel_kind kind;
    const char *const *patterns;
    size_t count;
} classes[] = {
    CLASS(KERNEL_NOTHING, known_harmless),
    CLASS(KERNEL_JOB_BUG, job_bugs),
    CLASS(KERNEL_CONTAINED, containments),
    CLASS(KERNEL_HANG, hangs),
    CLASS(KERNEL_DOWN, failed_resumes),
    CLASS(KERNEL_RESET_ASKED, asked_resets),
    CLASS(KERNEL_RESET_BEGUN, caused_resets),
    CLASS(KERNEL_RESET_ASKED, unexplained_resets),
    CLASS(KERNEL_RESET_WITHHELD, withheld_resets),
    CLASS(KERNEL_RESET_DONE, ended_resets),
    CLASS(KERNEL_FATAL_INTERRUPT, fatal_interrupts),
    CLASS(KERNEL_FATAL, fatal_errors),
    CLASS(KERNEL_WORN_OUT, worn_out),
    CLASS(KERNEL_INIT_FAILED, failed_starts),
    CLASS(KERNEL_FIRMWARE_SILENT, silences),
    CLASS(KERNEL_WARNING, warnings),
    CLASS(KERNEL_ERROR, minor_errors),
};

bool kernel_table_find(const char *message, enum kernel_kind *ret) {
    FOR_EACH(class, classes, ELEMENTSOF(classes))
        FOR_EACH(pattern, class->patterns, class->count)
            if (pattern_match(message, *pattern)) {
                *ret = class->kind;
                return true;
            }
    return false;
}
