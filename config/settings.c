#include "config/settings.h"

#include <assert.h>
#include <ctype.h>
#include <sys/utsname.h>

#include "common/quantity.h"

#define FIELD(member) offsetof(struct settings, member), sizeof(((struct settings *)0)->member)

#define CHECK_ROW(symbol, name, reach) \
    {"checks",                         \
     name,                             \
     VALUE_CHOICE,                     \
     FIELD(checks[CHECK_##symbol]),    \
     "on",                             \
     reach,                            \
     .choices = "on|warn|off"},

/* clang-format off */
const struct setting setting_table[] = {
    {"daemon", "mode", VALUE_CHOICE, FIELD(daemon.mode), "enforce", REACH_NODE,
     "With observe, the daemon only watches. With warn, jobs also get their variables and "
     "cleanup. With enforce, faults also stop runners and refuse jobs. A hold counts in every "
     "mode.",
     .choices = "enforce|observe|warn"},
    {"daemon", "interval", VALUE_DURATION, FIELD(daemon.interval_usec), "10s", REACH_NODE,
     "The time between rounds of probes. Slow probes run every third or sixth round.",
     .min = 50 * USEC_PER_MSEC, .max = USEC_PER_DAY},
    {"daemon", "probe_timeout", VALUE_DURATION, FIELD(daemon.probe_timeout_usec), "3s", REACH_NODE,
     "How long a probe may take before its result is unknown. Slow probes get twice as long.",
     .min = 100 * USEC_PER_MSEC, .max = USEC_PER_MINUTE},
    {"daemon", "discover", VALUE_BOOL, FIELD(daemon.discover), "yes", REACH_NODE,
     "Also watch runners that have no section, found from systemd units and running listeners."},
    {"daemon", "on_unknown", VALUE_CHOICE, FIELD(daemon.on_unknown), "withdraw", REACH_NODE,
     "What to do with a runner whose verdict stays unknown.",
     .choices = "withdraw|ignore"},
    {"daemon", "unknown_limit", VALUE_DURATION, FIELD(daemon.unknown_limit_usec), "5min", REACH_NODE,
     "How long a verdict may stay unknown before on_unknown applies.",
     .max = 30 * USEC_PER_DAY},
    {"daemon", "recover_samples", VALUE_NUMBER, FIELD(daemon.recover_samples), "3", REACH_NODE,
     "How many good samples in a row end a passing fault.",
     .min = 1, .max = 1000},
    {"daemon", "backoff_limit", VALUE_DURATION, FIELD(daemon.backoff_limit_usec), "30min", REACH_NODE,
     "A fault that keeps coming back must stay away for longer each time before it ends. This is "
     "the longest such wait.",
     .max = USEC_PER_DAY},
    {"daemon", "latch_after", VALUE_DURATION, FIELD(daemon.latch_after_usec), "5min", REACH_NODE,
     "Some faults may pass or may need a reboot, such as VRAM that no process holds. They latch "
     "after this long.",
     .max = 30 * USEC_PER_DAY},

    {"gpu", "count", VALUE_NUMBER, FIELD(gpu.count), "0", REACH_ENV,
     "How many physical GPUs the node should have. 0 expects those seen before.",
     .max = 64},
    {"gpu", "arch", VALUE_ARCH, FIELD(gpu.arch), "", REACH_ENV,
     "The architecture that the GPUs should have, such as gfx942, or a list of them."},
    {"gpu", "partition", VALUE_CHOICE, FIELD(gpu.partition), "any", REACH_ENV,
     "The compute partition mode that the GPUs should be in.",
     .choices = "any|SPX|DPX|TPX|QPX|CPX"},
    {"gpu", "memory_partition", VALUE_CHOICE, FIELD(gpu.memory_partition), "any", REACH_ENV,
     "The memory partition mode that the GPUs should be in.",
     .choices = "any|NPS1|NPS2|NPS3|NPS4|NPS6|NPS8"},
    {"gpu", "performance_level", VALUE_TEXT, FIELD(gpu.performance_level), "auto", REACH_NODE,
     "The performance level that the GPUs should have between jobs. The driver starts with auto."},
    {"gpu", "power_cap_watts", VALUE_NUMBER, FIELD(gpu.power_cap_watts), "0", REACH_NODE,
     "The power cap that the GPUs should have between jobs. 0 expects each GPU's default.",
     .max = 10000},
    {"gpu", "min_per_runner", VALUE_NUMBER, FIELD(gpu.min_per_runner), "1", REACH_ENV,
     "How many logical GPUs a runner needs. 0 allows a runner that has none.",
     .max = 256},
    {"gpu", "vram_held_above", VALUE_BYTE_LIMIT, FIELD(gpu.vram_held_above), "2GiB", REACH_NODE,
     "A GPU fails if more VRAM than this is in use outside a running job. An idle MI300X uses "
     "284 MiB, and a desktop up to 1.2 GiB."},

    {"compute", "enabled", VALUE_CHOICE, FIELD(compute.enabled), "auto", REACH_NODE,
     "Whether GPUs are tested unattended. With auto, once `runner-health test` has passed on this node.",
     .choices = "auto|yes|no"},
    {"compute", "library", VALUE_PATH, FIELD(compute.library), "", REACH_NODE,
     "ROCr's libhsa-runtime64.so.1, which only root may be able to change. By default ROCm's, or else the system's."},
    {"compute", "after_job", VALUE_BOOL, FIELD(compute.after_job), "yes", REACH_NODE,
     "Run the quick test on a runner's GPUs after each of its jobs."},
    {"compute", "interval", VALUE_DURATION, FIELD(compute.interval_usec), "1h", REACH_NODE,
     "The time between quick tests of an idle GPU. One that fails is tried again sooner.",
     .min = USEC_PER_SEC, .max = 30 * USEC_PER_DAY},
    {"compute", "timeout", VALUE_DURATION, FIELD(compute.timeout_usec), "10s", REACH_NODE,
     "How long one step of a test may take before the GPU counts as hung.",
     .min = 100 * USEC_PER_MSEC, .max = 2 * USEC_PER_MINUTE},
    {"compute", "parallel", VALUE_NUMBER, FIELD(compute.parallel), "2", REACH_NODE,
     "How many GPUs are tested at once. Each test takes up to 600 MB of the host's memory.",
     .min = 1, .max = 64},
    {"compute", "needs_idle", VALUE_CHOICE, FIELD(compute.needs_idle), "node", REACH_NODE,
     "How much of the node must be idle for a test to run. A test's exit pauses all queues for a "
     "moment, and its hang can reset a hive.",
     .choices = "node|hive|gpu"},
    {"compute", "needs_hooks", VALUE_BOOL, FIELD(compute.needs_hooks), "yes", REACH_NODE,
     "Test a GPU unattended only if no job can start on it without calling our started hook, "
     "which ends the test."},

    {"ras", "corrected_per_hour", VALUE_NUMBER, FIELD(ras.corrected_per_hour), "100", REACH_NODE,
     "Warn above this many corrected errors an hour. A few are normal; a failing cell gives a stream.",
     .max = UINT32_MAX},
    {"ras", "retired_pages", VALUE_NUMBER, FIELD(ras.retired_pages), "115", REACH_NODE,
     "Warn above this many retired pages: 90% of 128, the lowest limit that the driver sets itself.",
     .max = UINT32_MAX},

    {"kernel", "resets", VALUE_NUMBER, FIELD(kernel.resets), "3", REACH_NODE,
     "A GPU latches after this many hangs. Hangs with no job must fall within the window. Hangs "
     "under jobs count as gpu.hangs describes.",
     .min = 1, .max = 32},
    {"kernel", "window", VALUE_DURATION, FIELD(kernel.window_usec), "1h", REACH_NODE,
     "How long a hang, reset or warning in the log counts. A sick GPU repeats within minutes.",
     .min = USEC_PER_SEC, .max = 30 * USEC_PER_DAY},

    {"link", "errors_per_hour", VALUE_NUMBER, FIELD(link.errors_per_hour), "20000", REACH_NODE,
     "Warn above this many corrected PCIe errors or replays an hour. The specification allows one bad bit in 10^12, some 3,700 an hour on a Gen5 x16 link.",
     .max = UINT32_MAX},

    {"sensors", "throttled_percent", VALUE_NUMBER, FIELD(sensors.throttled_percent), "10", REACH_NODE,
     "Warn above this share of the time throttled by heat. A smaller slowdown is within the "
     "usual variation of a job's time.",
     .max = 100},

    {"rocm", "path", VALUE_PATH, FIELD(rocm.path), "/opt/rocm", REACH_NODE,
     "Where the host's ROCm is, if it has one.",
     .min = 1},
    {"rocm", "version", VALUE_VERSIONS, FIELD(rocm.version), "", REACH_ENV,
     "The release that the host should have: 6.4 takes any 6.4.x; 6.2-6.4 and \">=6.2, <7\" are ranges."},
    {"rocm", "driver", VALUE_VERSIONS, FIELD(rocm.driver), "", REACH_NODE,
     "Likewise for the driver: the DKMS module's version, or else the kernel's."},

    {"host", "max_skew", VALUE_DURATION, FIELD(host.max_skew_usec), "5min", REACH_NODE,
     "Fail when the clock is known to be this far behind. Token checks commonly allow five minutes.",
     .max = 365 * USEC_PER_DAY},
    {"host", "memory_warn_below", VALUE_BYTE_LIMIT, FIELD(host.memory_warn_below), "8GiB, 5%", REACH_NODE,
     "Warn below this much available memory. Linking a large extension takes several GiB."},
    {"host", "memory_fail_below", VALUE_BYTE_LIMIT, FIELD(host.memory_fail_below), "512MiB, 2%", REACH_NODE,
     "Fail below this much available memory while no job runs. Less is not enough for the "
     "runner's worker and a compiler."},

    {"disk", "clean_below", VALUE_BYTE_LIMIT, FIELD(disk.clean_below), "100GiB, 15%", REACH_ENV,
     "Warn below this much free space, and prune Docker's images. One ROCm image can take tens "
     "of GiB. A limit that is set in .env warns, and prunes nothing."},
    {"disk", "clean_to", VALUE_BYTE_LIMIT, FIELD(disk.clean_to), "none", REACH_RUNNER,
     "Stop pruning at this much free space. With none, at a quarter above clean_below."},
    {"disk", "fail_below", VALUE_BYTE_LIMIT, FIELD(disk.fail_below), "20GiB, 5%", REACH_ENV,
     "Fail below this much free space. Both must be crossed, so that the limit suits small and "
     "large filesystems."},
    {"disk", "inodes_warn_below", VALUE_COUNT_LIMIT, FIELD(disk.inodes_warn_below), "500000, 10%", REACH_ENV,
     "Warn below this many free inodes."},
    {"disk", "inodes_fail_below", VALUE_COUNT_LIMIT, FIELD(disk.inodes_fail_below), "50000, 2%", REACH_ENV,
     "Fail below this many free inodes. A large checkout needs tens of thousands."},

    {"disk", "writable", VALUE_BOOL, FIELD(disk.writable), "yes", REACH_RUNNER,
     "Whether jobs write there. Say no under [disk PATH] for a mount that is meant to be read-only."},

    {"docker", "required", VALUE_CHOICE, FIELD(docker.required), "auto", REACH_ENV,
     "Whether jobs need Docker. With auto, they do if the runner names an engine, or the default socket exists or has been seen.",
     .choices = "auto|yes|no"},
    {"docker", "timeout", VALUE_DURATION, FIELD(docker.timeout_usec), "5s", REACH_RUNNER,
     "How long the engine may take over one request.",
     .min = 100 * USEC_PER_MSEC, .max = USEC_PER_MINUTE},

    {"job", "wait", VALUE_DURATION, FIELD(job.wait_usec), "auto", REACH_ENV,
     "How long the started hook waits for a passing fault before it refuses the job. With auto, "
     "that is 20 s, or 3 min for a fault that is about to end by itself.",
     .max = 30 * USEC_PER_MINUTE, .may_be_auto = true},
    {"job", "help_url", VALUE_URL, FIELD(job.help_url), "", REACH_RUNNER,
     "Where the author of a refused job should ask."},
    {"job", "docker_flags", VALUE_TEXT, FIELD(job.docker_flags), "", REACH_RUNNER,
     "More `docker run` arguments for the end of GPU_FLAG. Any job can read them."},

    {"cleanup", "processes", VALUE_CHOICE, FIELD(cleanup.processes), "yes", REACH_RUNNER,
     "End a finished job's processes. With gpu, only those that use a GPU.",
     .choices = "no|gpu|yes"},
    {"cleanup", "keep_processes", VALUE_PROCESSES, FIELD(cleanup.keep_processes), "", REACH_RUNNER,
     "Processes that are never ended, with their children, by name as `ps -e` shows it: sccache, redis*.",
     .adds_up = true},
    {"cleanup", "containers", VALUE_BOOL, FIELD(cleanup.containers), "yes", REACH_RUNNER,
     "Stop and remove a finished job's containers."},
    {"cleanup", "unmarked_containers", VALUE_BOOL, FIELD(cleanup.unmarked_containers), "no", REACH_RUNNER,
     "Also stop a container that has no job's label, if it was made during a job and still holds "
     "the runner's GPUs afterwards."},
    {"cleanup", "networks", VALUE_BOOL, FIELD(cleanup.networks), "yes", REACH_RUNNER,
     "Remove a finished job's Docker networks."},
    {"cleanup", "shm", VALUE_CHOICE, FIELD(cleanup.shm), "yes", REACH_RUNNER,
     "Below [disk] fail_below, remove what finished jobs and their containers left in /dev/shm. "
     "With all, also remove what other users made there during those jobs.",
     .choices = "no|yes|all"},
    {"cleanup", "tmp", VALUE_BOOL, FIELD(cleanup.tmp), "yes", REACH_RUNNER,
     "Likewise in /tmp and the runner's TMPDIR."},
    {"cleanup", "checkouts", VALUE_BOOL, FIELD(cleanup.checkouts), "yes", REACH_RUNNER,
     "If that is not enough, empty an idle runner's least recently used checkouts."},
    {"cleanup", "workspace", VALUE_BOOL, FIELD(cleanup.workspace), "yes", REACH_RUNNER,
     "Give the runner what a job's containers made in its checkout."},
    {"cleanup", "keep_paths", VALUE_PATHS, FIELD(cleanup.keep_paths), "", REACH_RUNNER,
     "Files and folders that are never removed or given to a runner: /dev/shm/data, /tmp/cache-*.",
     .adds_up = true},
    {"cleanup", "docker_config", VALUE_BOOL, FIELD(cleanup.docker_config), "no", REACH_RUNNER,
     "Set a broken ~/.docker/config.json aside, and write an empty one."},
    {"cleanup", "tuning", VALUE_BOOL, FIELD(cleanup.tuning), "yes", REACH_RUNNER,
     "Set back a clock lock or a raised power cap that a job has left on a GPU which it had alone."},
    {"cleanup", "images", VALUE_BOOL, FIELD(cleanup.images), "yes", REACH_RUNNER,
     "Prune pulled images and old build cache while Docker's disk is below [disk] clean_below."},
    {"cleanup", "keep_images", VALUE_IMAGES, FIELD(cleanup.keep_images), "", REACH_NODE,
     "Images that are never pruned: rocm/pytorch:*, ubuntu. A name without a tag covers all its tags.",
     .adds_up = true},
    {"cleanup", "prune_images", VALUE_IMAGES, FIELD(cleanup.prune_images), "", REACH_NODE,
     "Images that may be pruned though they cannot be pulled again, in the same form."},
    {"cleanup", "keep_recent", VALUE_NUMBER, FIELD(cleanup.keep_recent), "1", REACH_NODE,
     "How many of the most recently used images are never pruned.",
     .min = 1, .max = 1000},
    {"cleanup", "grace", VALUE_DURATION, FIELD(cleanup.grace_usec), "30s", REACH_RUNNER,
     "The time from SIGTERM to SIGKILL. A large model takes many seconds to unload, and a hard kill can leak its VRAM.",
     .max = 10 * USEC_PER_MINUTE},
    {"cleanup", "wait", VALUE_DURATION, FIELD(cleanup.wait_usec), "2min", REACH_RUNNER,
     "How long a hook waits for cleaning, which then goes on without it.",
     .max = 15 * USEC_PER_MINUTE},

    {"recovery", "steps", VALUE_STEPS, FIELD(recovery.steps), "", REACH_NODE,
     "What the daemon may do by itself for a GPU's fault, as `runner-health repair` would: reset, reboot, or both. It drains the node for that."},
    {"recovery", "command", VALUE_TEXT, FIELD(recovery.command), "", REACH_NODE,
     "A reset or reboot, for /bin/sh as root. It runs for a latched fault that `steps` cannot deal with, once every runner is out and idle."},
    {"recovery", "attempts", VALUE_NUMBER, FIELD(recovery.attempts), "1", REACH_NODE,
     "How many repairs the daemon may begin by itself. The count starts over with `clear`, or if "
     "the node is healthy a day after the last repair.",
     .min = 1, .max = 100},
    {"recovery", "timeout", VALUE_DURATION, FIELD(recovery.timeout_usec), "10min", REACH_NODE,
     "How long a reset, a shutdown or the command may take. Also how long a repair waits for a "
     "GPU process that belongs to no job.",
     .min = 50 * USEC_PER_MSEC, .max = USEC_PER_DAY},
    {"recovery", "drain_timeout", VALUE_DURATION, FIELD(recovery.drain_timeout_usec), "6h", REACH_NODE,
     "How long a repair waits for jobs and pods to end. It then gives up, the healthy runners work for as long again, and an alert fires. No job is ended.",
     .min = 50 * USEC_PER_MSEC, .max = 7 * USEC_PER_DAY},
    {"recovery", "settle", VALUE_DURATION, FIELD(recovery.settle_usec), "2min", REACH_NODE,
     "How long the node is left alone after the command, which may return before the node goes "
     "down. Also how long a fault may take to end after a reset.",
     .max = USEC_PER_DAY},
    {"recovery", "drain", VALUE_BOOL, FIELD(recovery.drain), "no", REACH_NODE,
     "Take the healthy runners out too, after their jobs, so that the command can run."},

    {"history", "max_size", VALUE_BYTES, FIELD(history.max_bytes), "64MiB", REACH_NODE,
     "The most disk space that the history takes. A job's record is about 1 KiB.",
     .min = 256 * KIB, .max = GIB},

    {"local", "enabled", VALUE_BOOL, FIELD(local.enabled), "yes", REACH_RUNNER,
     "Stop an enrolled runner that is sick or held, and start it again afterwards. Also restart "
     "one that has crashed or hung. With no, a sick runner keeps running and its jobs are "
     "refused."},
    {"local", "quiet_time", VALUE_DURATION, FIELD(local.quiet_usec), "3s", REACH_RUNNER,
     "How long a listener's log must be still before it counts as idle.",
     .min = 100 * USEC_PER_MSEC, .max = 30 * USEC_PER_SEC},
    {"local", "restart_on_change", VALUE_BOOL, FIELD(local.restart_on_change), "no", REACH_RUNNER,
     "Restart a runner between jobs when its .env or its user's groups have changed."},
    {"local", "restart_dead", VALUE_BOOL, FIELD(local.restart_dead), "no", REACH_RUNNER,
     "Start a runner's unit again however it ended, except by `systemctl stop`. Without this, "
     "only a unit that crashed is started again."},

    {"webhook", "url", VALUE_URL, FIELD(webhook.url), "", REACH_NODE,
     "Where to send each job's start and end, and each change of verdict.",
     .secret = SECRET_VALUE},
    {"webhook", "url_file", VALUE_PATH, FIELD(webhook.url_file), "", REACH_NODE,
     "In place of url: a file that holds it. It is read for each request.",
     .secret = SECRET_IN_FILE},
    {"webhook", "format", VALUE_CHOICE, FIELD(webhook.format), "json", REACH_NODE,
     "With slack, only the changes are sent, as messages.",
     .choices = "json|slack"},
    {"webhook", "secret_file", VALUE_PATH, FIELD(webhook.secret_file), "", REACH_NODE,
     "A file with the key that signs each request. If it is text, the white space around it is "
     "left out.",
     .secret = SECRET_IN_FILE},
    {"webhook", "ca_file", VALUE_PATH, FIELD(webhook.ca_file), "", REACH_NODE,
     "The certificates to trust, if not the system's."},
    {"webhook", "proxy", VALUE_URL, FIELD(webhook.proxy), "", REACH_NODE,
     "A proxy. By default, the one that https_proxy and no_proxy give.",
     .secret = SECRET_LOGIN},

    {"github", "url", VALUE_GITHUB_URL, FIELD(github.url), "", REACH_RUNNER,
     "Where the runner is registered, as config.sh was told: a repository, an organisation or an enterprise."},
    {"github", "labels", VALUE_LABELS, FIELD(github.labels), "", REACH_RUNNER,
     "The labels to take off a runner that is out, with commas between them. * means all its custom labels."},
    {"github", "hardware_labels", VALUE_TEMPLATES, FIELD(github.hardware_labels), "", REACH_RUNNER,
     "Labels that are filled in from the runner's GPUs, such as \"{arch}, {product}, "
     "gpus-{count}\"."},
    {"github", "runner_name", VALUE_TEXT, FIELD(github.runner_name), "", REACH_RUNNER,
     "Its name on GitHub, if that is not its section's."},
    {"github", "token_file", VALUE_PATH, FIELD(github.token_file), "", REACH_RUNNER,
     "A file with a token. It is read for each use.",
     .secret = SECRET_IN_FILE},
    {"github", "app_id", VALUE_TEXT, FIELD(github.app_id), "", REACH_RUNNER,
     "In place of a token: a GitHub App's id or client id."},
    {"github", "app_key_file", VALUE_PATH, FIELD(github.app_key_file), "", REACH_RUNNER,
     "A file with that App's private key.",
     .secret = SECRET_IN_FILE},
    {"github", "api_url", VALUE_URL, FIELD(github.api_url), "", REACH_RUNNER,
     "The API's address, if it does not follow from url."},
    {"github", "ca_file", VALUE_PATH, FIELD(github.ca_file), "", REACH_RUNNER,
     "The certificates to trust, if not the system's."},
    {"github", "proxy", VALUE_URL, FIELD(github.proxy), "", REACH_NODE,
     "A proxy. By default, the one that https_proxy and no_proxy give.",
     .secret = SECRET_LOGIN},
    {"github", "interval", VALUE_DURATION, FIELD(github.interval_usec), "6h", REACH_NODE,
     "How often to read a runner's labels again, if it is out or has hardware labels.",
     .min = 100 * USEC_PER_MSEC, .max = 30 * USEC_PER_DAY},
    {"github", "timeout", VALUE_DURATION, FIELD(github.timeout_usec), "15s", REACH_NODE,
     "How long one request may take. GitHub itself gives up after 10 s.",
     .min = 100 * USEC_PER_MSEC, .max = USEC_PER_MINUTE},

    {"kubernetes", "pods", VALUE_BOOL, FIELD(kubernetes.pods), "no", REACH_NODE,
     "Treat each pod that runs a listener, or calls us, as an enrolled runner."},
    {"kubernetes", "enabled", VALUE_BOOL, FIELD(kubernetes.enabled), "no", REACH_NODE,
     "Report to the API server: a Node condition, Events and a taint."},
    {"kubernetes", "node", VALUE_TEXT, FIELD(kubernetes.node), "", REACH_NODE,
     "This Node's name. By default $NODE_NAME, or else the host's name."},
    {"kubernetes", "url", VALUE_URL, FIELD(kubernetes.url), "", REACH_NODE,
     "The API server. By default, the one that a pod is given."},
    {"kubernetes", "token_file", VALUE_PATH, FIELD(kubernetes.token_file), "", REACH_NODE,
     "A file with a token, which is read for each request. By default, the pod's.",
     .secret = SECRET_IN_FILE},
    {"kubernetes", "ca_file", VALUE_PATH, FIELD(kubernetes.ca_file), "", REACH_NODE,
     "The API server's certificate authority. By default, the pod's."},
    {"kubernetes", "taint", VALUE_BOOL, FIELD(kubernetes.taint), "yes", REACH_NODE,
     "Keep new pods off a node that is held or too sick."},
    {"kubernetes", "taint_gpus", VALUE_NUMBER, FIELD(kubernetes.taint_gpus), "1", REACH_NODE,
     "While the device plugin does not poll us, this many failed or held GPUs taint the node. Above 1, pods can be given such a GPU. A fault of the node, or of all its GPUs, always taints it.",
     .min = 1, .max = 64},
    {"kubernetes", "namespace", VALUE_NAMESPACES, FIELD(kubernetes.namespaces), "arc-runners", REACH_NODE,
     "The namespaces that have runner pods. Empty for all."},
    {"kubernetes", "remove_idle", VALUE_BOOL, FIELD(kubernetes.remove_idle), "yes", REACH_NODE,
     "Remove a runner pod that is out and has no job, or that waits for a withheld GPU or on a tainted node."},
    {"kubernetes", "health_socket", VALUE_PATH, FIELD(kubernetes.health_socket), "", REACH_NODE,
     "Tell AMD's device plugin here which GPUs to withhold. It needs no API server."},
    {"kubernetes", "kubelet_socket", VALUE_PATH, FIELD(kubernetes.kubelet_socket), "/var/lib/kubelet/pod-resources/kubelet.sock", REACH_NODE,
     "Where the kubelet says which pod has which GPUs. Without it, a pod has the render nodes that it sees."},
    {"kubernetes", "pod_logs", VALUE_PATH, FIELD(kubernetes.pod_logs), "/var/log/pods", REACH_NODE,
     "The kubelet's folder of logs. Only the names in it are read, which give each pod's UID."},
    {"kubernetes", "max_recovering", VALUE_NUMBER, FIELD(kubernetes.max_recovering), "1", REACH_NODE,
     "How many nodes may drain for a repair at once. 0 for no limit.",
     .max = 100},
    {"kubernetes", "lease_namespace", VALUE_TEXT, FIELD(kubernetes.lease_namespace), "runner-health", REACH_NODE,
     "Where the Leases for that are.",
     .min = 1},
    {"kubernetes", "release", VALUE_TEXT, FIELD(kubernetes.release), "", REACH_NODE,
     "The Helm release that installed us, as NAMESPACE/NAME. The chart sets it, and finds its Nodes by it when it is uninstalled."},
    {"kubernetes", "max_out", VALUE_COUNT_LIMIT, FIELD(kubernetes.max_out), "none", REACH_NODE,
     "Once this many nodes are unhealthy, or this share of them, a further node's fault only warns unless it is latched."},

    {"metrics", "listen", VALUE_ADDRESS, FIELD(metrics.listen), "", REACH_NODE,
     "A TCP address that serves /metrics and nothing else, such as 127.0.0.1:9835 or :9835."},
    {"metrics", "textfile", VALUE_PATH, FIELD(metrics.textfile), "", REACH_NODE,
     "A file for node-exporter's textfile collector. Its name must end in .prom."},

    {"site", "command", VALUE_TEXT, FIELD(site.command), "", REACH_NODE,
     "The command, for /bin/sh. Required. Quote it if it holds a # or a ; after a space."},
    {"site", "user", VALUE_TEXT, FIELD(site.user), "", REACH_NODE,
     "Whom to run it as. By default, nobody."},
    {"site", "when", VALUE_CHOICE, FIELD(site.when), "always", REACH_NODE,
     "Run it once for the node, or for each GPU and only while that is idle.",
     .choices = "always|idle"},
    {"site", "interval", VALUE_DURATION, FIELD(site.interval_usec), "5min", REACH_NODE,
     "The time between runs. It runs sooner to confirm or end a failure.",
     .min = 50 * USEC_PER_MSEC, .max = 30 * USEC_PER_DAY},
    {"site", "after_job", VALUE_BOOL, FIELD(site.after_job), "no", REACH_NODE,
     "Also run it whenever the node, or the GPU, has become idle."},
    {"site", "before_return", VALUE_BOOL, FIELD(site.before_return), "no", REACH_NODE,
     "A withdrawn runner returns only after a new run of the command has passed."},
    {"site", "timeout", VALUE_DURATION, FIELD(site.timeout_usec), "1min", REACH_NODE,
     "How long it may take. It is then sent SIGTERM, and SIGKILL 3 s later.",
     .min = 50 * USEC_PER_MSEC, .max = USEC_PER_DAY},
    {"site", "on_timeout", VALUE_CHOICE, FIELD(site.on_timeout), "fail", REACH_NODE,
     "What a late command means. A hung GPU shows as a test that never ends.",
     .choices = "fail|warn|unknown"},

    {"runner", "directory", VALUE_PATH, FIELD(runner.directory), "", REACH_RUNNER,
     "The runner's folder. This or `container` is required."},
    {"runner", "container", VALUE_CONTAINER, FIELD(runner.container), "", REACH_RUNNER,
     "The name of its Docker container. Use this if the host does not have the runner's folder "
     "at the same path."},
    {"runner", "enrolled", VALUE_BOOL, FIELD(runner.enrolled), "no", REACH_RUNNER,
     "Act on this runner. Otherwise it is only watched."},
    {"runner", "unit", VALUE_UNIT, FIELD(runner.unit), "", REACH_RUNNER,
     "Its system unit, if the daemon cannot find that by itself."},
    {"runner", "user_unit", VALUE_UNIT, FIELD(runner.user_unit), "", REACH_RUNNER,
     "Its unit in the service manager of the folder's owner."},
    {"runner", "workspace", VALUE_PATH, FIELD(runner.workspace), "", REACH_RUNNER,
     "The real path of its workspace, if that is a link or lies outside the runner's folder. "
     "Files there are otherwise not handed back."},
    {"runner", "ephemeral", VALUE_BOOL, FIELD(runner.ephemeral), "no", REACH_RUNNER,
     "It takes one job and exits, so a missing listener is normal."},
    {"runner", "gpus", VALUE_GPUS, FIELD(runner.gpus), "", REACH_RUNNER,
     "Its GPUs: PCI addresses, render nodes (renderD128) or ROCm's indices (0-3). By default, those its jobs see."},

    CHECK_LIST(CHECK_ROW)
};
/* clang-format on */

const size_t setting_count = ELEMENTSOF(setting_table);

const char *const mode_names[] = {
    [MODE_ENFORCE] = "enforce", [MODE_OBSERVE] = "observe", [MODE_WARN] = "warn"};

static char flat_letter(char letter) {
    return (char)(letter == '.' || letter == '-' ? '_' : toupper((unsigned char)letter));
}

static bool same_name(const char *a, const char *b) {
    for (; *a && *b; a++, b++)
        if (flat_letter(*a) != flat_letter(*b))
            return false;
    return *a == *b;
}

const struct setting *setting_find(const char *section, const char *key) {
    FOR_EACH(setting, setting_table, setting_count)
        if (same_name(setting->section, section) && same_name(setting->key, key))
            return setting;
    return NULL;
}

char *setting_flat_name(const struct setting *setting) {
    char *name = xasprintf(SETTING_PREFIX "%s_%s", setting->section, setting->key);

    for (char *letter = name; *letter; letter++)
        *letter = flat_letter(*letter);
    return name;
}

const struct setting *setting_find_flat(const char *name) {
    FOR_EACH(setting, setting_table, setting_count) {
        _cleanup_free_ char *flat = setting_flat_name(setting);
        if (same_name(flat, name))
            return setting;
    }
    return NULL;
}

char *setting_suggest(const char *section, const char *key) {
    bool flat = strncasecmp(key, SETTING_PREFIX, strlen(SETTING_PREFIX)) == 0;
    struct nearest nearest = {.word = key};

    FOR_EACH(setting, setting_table, setting_count) {
        _cleanup_free_ char *flat_name = setting_flat_name(setting);

        if (same_name(setting->key, key))
            return xasprintf("it belongs under [%s]", setting->section);
        if (flat)
            nearest_offer(&nearest, flat_name);
        else if (!*section || same_name(setting->section, section))
            nearest_offer(&nearest, setting->key);
    }
    return *nearest.best ? xasprintf("did you mean \"%s\"?", nearest.best)
                         : xstrdup("`runner-health config --sample` lists them all");
}

void settings_init(struct settings *settings) {
    memset(settings, 0, sizeof(*settings));
    FOR_EACH(setting, setting_table, setting_count) {
        _cleanup_free_ char *error = NULL;

        setting_assign(setting, setting->default_value, settings, &error);
        assert(!error);
    }
}

int settings_override(struct settings *settings, const char *name, const char *value,
                      char **ret_error) {
    const struct setting *setting = setting_find_flat(name);

    if (!setting) {
        _cleanup_free_ char *suggestion = setting_suggest("", name);
        *ret_error = xasprintf("there is no such setting; %s", suggestion);
        return -ENOENT;
    }
    if (setting->reach != REACH_ENV) {
        *ret_error = xstrdup("only root's config may set that");
        return -EPERM;
    }
    return *value ? setting_assign(setting, value, settings, ret_error) : 0;
}

const char *node_name(const struct settings *settings) {
    static struct utsname system;

    if (*settings->kubernetes.node)
        return settings->kubernetes.node;
    if (!is_empty(getenv("NODE_NAME")))
        return getenv("NODE_NAME");
    uname(&system);
    return system.nodename;
}

const char *check_name(enum check_id id) {
#define CHECK_NAME(symbol, name, reach) name,
    static const char *const names[] = {CHECK_LIST(CHECK_NAME)};

    return names[id];
}

int check_find(const char *name) {
    for (enum check_id id = 0; id < CHECK_COUNT; id++)
        if (same_name(check_name(id), name))
            return (int)id;
    return after_prefix(name, SITE_CHECK_PREFIX) ? CHECK_site : -ENOENT;
}

char *check_suggest(const char *name) {
    struct nearest nearest = {.word = name};

    for (enum check_id id = 0; id < CHECK_COUNT; id++)
        nearest_offer(&nearest, check_name(id));
    return nearest_explain(&nearest, "check", "`runner-health explain` lists them");
}
