/* gpu.kernel: what the kernel's log says of each GPU. A fault that the log reports ends on a sign
 * of recovery, and not merely because its lines have stopped. */
#include <inttypes.h>

#include "checks/check.h"
#include "checks/gpu/activity.h"
#include "checks/gpu/story.h"
#include "checks/ledger.h"
#include "common/file.h"

/* Healthy firmware may miss a single message. It does not miss this many, over this long. */
#define SILENCES_MIN 3
#define SILENCE_USEC (10 * USEC_PER_SEC)
/* The kernel looks for blocked tasks every two minutes. */
#define BLOCKED_SPAN_USEC (100 * USEC_PER_SEC)
#define BLOCKED_QUIET_USEC (150 * USEC_PER_SEC)
#define IDLE_PERCENT 50

#define REBOOT "Keep the output of `dmesg`, and reboot. " POWER_CYCLE_ADVICE

static struct finding *quote(const struct subject *subject, enum status status, const char *meaning,
                             const struct kernel_event *event, struct findings *findings) {
    bool is_neighbours =
        subject->gpu && *event->address && !streq(event->address, subject->gpu->address);

    struct finding *finding = REPORT(findings, subject, status, "%s%s%s: \"%s\"", meaning,
                                     is_neighbours ? ", with its hive's " : "",
                                     is_neighbours ? event->address : "", event->line);

    finding->needs_no_sample = true;
    return finding;
}

static bool has_gpus_left_out(const struct world *world) {
    FOR_EACH(gpu, world->gpus, world->n_gpus)
        if (!gpu->node && (gpu->excused || gpu->has_other_use))
            return true;
    return false;
}

static struct finding *report_failed_start(const struct subject *subject,
                                           const struct kernel_event *line,
                                           struct findings *findings) {
    struct start_failure failure = start_explain(&subject->world->kernel, line);
    struct finding *finding =
        quote(subject, STATUS_FAIL, "the driver could not start a GPU", failure.cause, findings);

    if (failure.cause != line)
        finding_reword(finding, "%s, and then \"%s\"", finding->message, line->line);
    finding->points_at_hardware = failure.points_at_hardware;
    finding->cure = CURE_PERSON;
    return finding_advise(finding, "%s", failure.advice);
}

/* Returns the latest event of this kind, unless a reset has succeeded since. */
static const struct kernel_event *since_reset(const struct story *story, enum kernel_kind kind) {
    const struct kernel_event *event = story->latest[kind];

    return event && story->last_done && story->last_done->last_usec > event->last_usec ? NULL
                                                                                       : event;
}

static struct finding *report_withheld_reset(const struct subject *subject,
                                             const struct story *story, struct findings *findings) {
    const struct kernel_event *event = since_reset(story, KERNEL_RESET_WITHHELD);

    if (!event)
        return NULL;
    struct finding *finding =
        quote(subject, STATUS_FAIL, "the GPU needs a reset, and the driver's own recovery is off",
              event, findings);

    finding->cure = CURE_RESET;
    return finding_advise(finding, "If the fault outlasts a reset, reboot. " POWER_CYCLE_ADVICE);
}

static struct finding *report_lasting(const struct subject *subject, const struct story *story,
                                      struct findings *findings) {
    static const struct {
        enum kernel_kind kind;
        const char *meaning, *advice;
    } faults[] = {
        {KERNEL_WORN_OUT, "its memory is worn out", "Have the GPU replaced."},
        {KERNEL_FATAL, "the driver reports a hardware fault", REBOOT},
        {KERNEL_FATAL_INTERRUPT,
         "the driver reports a fatal error, which may be in any GPU of the hive", REBOOT},
        {KERNEL_CRASH, "the driver has crashed", "Keep the output of `dmesg`, and reboot."},
        {KERNEL_RESET_UNCONFIRMED, "a repair's reset has not worked", REBOOT},
    };

    FOR_EACH(fault, faults, ELEMENTSOF(faults)) {
        if (!story->latest[fault->kind])
            continue;
        struct finding *finding =
            quote(subject, STATUS_FAIL, fault->meaning, story->latest[fault->kind], findings);

        finding->points_at_hardware =
            fault->kind != KERNEL_CRASH && fault->kind != KERNEL_RESET_UNCONFIRMED;
        finding->cure = fault->kind == KERNEL_WORN_OUT ? CURE_PERSON : CURE_REBOOT;
        return finding_advise(finding, "%s", fault->advice);
    }
    if (story->latest[KERNEL_INIT_FAILED] && (subject->gpu || !has_gpus_left_out(subject->world)))
        return report_failed_start(subject, story->latest[KERNEL_INIT_FAILED], findings);
    if (story->n_episodes < subject->settings->kernel.resets)
        return NULL;

    _cleanup_free_ char *meaning = xasprintf("%zu hangs or resets within %s", story->n_episodes,
                                             DURATION(subject->settings->kernel.window_usec));
    return finding_advise(quote(subject, STATUS_FAIL, meaning, story->open ?: story->last_done ?: story->latest[KERNEL_HANG], findings),
                          "No runner's job had the GPU at those times. " REBOOT);
}

static bool has_passed_since(const struct subject *subject, const struct kernel_event *event) {
    const struct gpu_record *record =
        subject->gpu ? compute_find(&subject->world->compute, subject->gpu->address) : NULL;

    return record && result_shows_computing(&record->last) &&
           record->last.began_ticks > kernel_ticks_at(&subject->world->kernel, event->last_usec);
}

/* Returns whether nothing is left of the work that the GPU had when the event was logged. A later
 * job that has got a queue shows that the GPU answers. An event that names no GPU is taken not to
 * be about an idle one. */
static bool has_come_to_rest(const struct subject *subject, const struct kernel_event *event) {
    const struct holder_facts *holders = facts_holders(subject);
    const struct gpu_vram_facts *vram = facts_gpu_vram(subject);
    uint64_t ticks = kernel_ticks_at(&subject->world->kernel, event->last_usec),
             busy = gpu_busy_percent(subject);
    bool is_idle = busy == METRIC_ABSENT || busy < IDLE_PERCENT, has_newcomer = false;

    if (!holders || !vram || !facts_gpu_sensors(subject))
        return false;
    FOR_EACH_HOLDING(holding, subject) {
        if (!holding_can_work(holding) || holding->is_our_test)
            continue;
        if (holding->exited ||
            (holding->process.start_ticks <= ticks &&
             (*event->address || busy >= IDLE_PERCENT || holding_is_stuck(holding))))
            return false;
        has_newcomer |= is_idle || holding->worker.pid > 0 || *holding->container;
    }
    return has_newcomer || (is_idle && (vram->used_bytes < IDLE_VRAM_BYTES ||
                                        !limit_is_above(&subject->settings->gpu.vram_held_above,
                                                        vram->used_bytes, vram->total_bytes)));
}

static bool is_measured(const struct subject *subject) {
    static const enum probe_id probes[] = {PROBE_holders, PROBE_gpu_vram, PROBE_gpu_sensors};

    FOR_EACH(probe, probes, ELEMENTSOF(probes))
        if (!subject_sample(subject, *probe) || subject_sample(subject, *probe)->started_usec == 0)
            return false;
    return true;
}

/* A hang whose lines have stopped is over once the GPU has been seen at rest. */
static struct finding *report_unrested(const struct subject *subject,
                                       const struct kernel_event *hang, struct findings *findings) {
    if (!hang || !subject->gpu || !subject->gpu->node ||
        ledger_best(subject, "at rest after",
                    has_passed_since(subject, hang) || has_come_to_rest(subject, hang)
                        ? hang->last_usec + 1
                        : 0) > hang->last_usec)
        return NULL;
    if (!is_measured(subject))
        return report_missing(subject, NULL, subject_name(subject), findings);

    struct finding *finding =
        quote(subject, STATUS_FAIL, "a GPU has hung, and this one has not come to rest since", hang,
              findings);
    finding->needs_no_sample = false;
    finding->invites_test = true;
    finding->cure = CURE_RESET;
    finding->ends_soon = gpu_is_in_teardown(subject);
    /* The line may be about another GPU, so nothing latches while a job goes on working on this
     * one. */
    if (!gpu_has_job(subject->world, subject->gpu, job_runs_steps))
        finding->latch_after_usec =
            MAX(SLOW_TEARDOWN_USEC, subject->settings->daemon.latch_after_usec);
    return finding_advise(finding, "It is over once the GPU is idle and holds nothing. If that "
                                   "never comes, reboot. " POWER_CYCLE_ADVICE);
}

static bool stays_blocked(const struct subject *subject, const struct kernel_event *blocked) {
    return subject->world->kernel.task_still_waits
               ? !event_is_recent(subject, blocked, HANG_QUIET_USEC) ||
                     blocked->last_usec - blocked->first_usec >= BLOCKED_SPAN_USEC
               : blocked->last_usec - blocked->first_usec >= BLOCKED_SPAN_USEC &&
                     event_is_recent(subject, blocked, BLOCKED_QUIET_USEC);
}

static struct finding *report_going_on(const struct subject *subject, const struct story *story,
                                       struct findings *findings) {
    const struct kernel_event *open = story->open,
                              *silence = since_reset(story, KERNEL_FIRMWARE_SILENT),
                              *blocked = subject->world->kernel.task_still_waits
                                             ? story->latest[KERNEL_BLOCKED]
                                             : since_reset(story, KERNEL_BLOCKED);
    uint64_t latch_after_usec = subject->settings->daemon.latch_after_usec,
             slow_usec = MAX(SLOW_TEARDOWN_USEC, latch_after_usec);
    const struct {
        bool holds;
        const struct kernel_event *event;
        const char *meaning;
        uint64_t latch_after_usec;
        bool ends_soon, points_at_hardware;
    } faults[] = {
        {story_is_in_reset(story), open, "a reset has begun and not ended", latch_after_usec, true},
        {open && open->kind == KERNEL_DOWN, open, "the GPU has failed to wake or resume",
         latch_after_usec, .points_at_hardware = true},
        {open && event_is_recent(subject, open, HANG_QUIET_USEC) &&
             !has_passed_since(subject, open),
         open, "the GPU has hung, and a reset may follow", slow_usec, true},
        {silence && silence->count >= SILENCES_MIN &&
             silence->last_usec - silence->first_usec >= SILENCE_USEC &&
             event_is_recent(subject, silence, HANG_QUIET_USEC),
         silence, "its firmware keeps failing to answer", latch_after_usec, true,
         .points_at_hardware = true},
        {blocked && stays_blocked(subject, blocked), blocked,
         "tasks stay blocked inside the driver", slow_usec},
    };

    FOR_EACH(fault, faults, ELEMENTSOF(faults)) {
        if (!fault->holds)
            continue;
        struct finding *finding =
            quote(subject, STATUS_FAIL, fault->meaning, fault->event, findings);
        finding->latch_after_usec = fault->latch_after_usec;
        finding->ends_soon = fault->ends_soon;
        finding->cure = story_is_in_reset(story) ? CURE_DRIVER : CURE_RESET;
        finding->points_at_hardware = fault->points_at_hardware;
        return finding_advise(finding,
                              "If the driver does not recover, reboot. " POWER_CYCLE_ADVICE);
    }
    return NULL;
}

static const struct kernel_event *find_repeating_error(const struct subject *subject) {
    const struct kernel_history *history = &subject->world->kernel;
    const struct kernel_event *found = NULL;

    FOR_EACH(event, history->events, history->count)
        if (event->kind == KERNEL_ERROR && event->count >= KERNEL_REPEATS_MIN &&
            streq(event->address, subject->gpu ? subject->gpu->address : "") &&
            (!found || event->last_usec > found->last_usec))
            found = event;
    return found;
}

static struct finding *report_remark(const struct subject *subject, const struct story *story,
                                     struct findings *findings) {
    const struct {
        const struct kernel_event *event;
        enum status status;
        const char *meaning;
    } remarks[] = {
        {story->open, STATUS_WARN, "the GPU hung, and no reset followed"},
        {story->was_reset_by_neighbour ? NULL : story->last_done, STATUS_WARN,
         "the GPU was reset, and recovered"},
        {story->latest[KERNEL_BLOCKED], STATUS_WARN, "a task was blocked inside the driver"},
        {story->latest[KERNEL_FIRMWARE_SILENT], STATUS_WARN, "its firmware did not answer"},
        {story->latest[KERNEL_WARNING], STATUS_WARN, "the driver warns"},
        {find_repeating_error(subject), STATUS_WARN, "the driver keeps repeating an error"},
        {story->last_done, STATUS_OK, "the GPU was reset along with its hive, and recovered"},
        {story->latest[KERNEL_CONTAINED], STATUS_OK, "a job hung, and the driver contained it"},
        {story->latest[KERNEL_JOB_BUG], STATUS_OK, "a job's own bug, and no fault of the node"},
    };

    FOR_EACH(remark, remarks, ELEMENTSOF(remarks))
        if (remark->event &&
            event_is_recent(subject, remark->event, subject->settings->kernel.window_usec))
            return quote(subject, remark->status, remark->meaning, remark->event, findings);
    return REPORT(findings, subject, STATUS_OK, "the kernel log has no fault%s",
                  subject->gpu ? "" : " that names no GPU");
}

/* `stray_hang` is a hang that names no GPU, and so may be this GPU's. */
static void judge_story(const struct subject *subject, const struct story *story,
                        const struct kernel_event *stray_hang, struct findings *findings) {
    const struct kernel_event *hang =
        story->open && (!stray_hang || story->open->last_usec > stray_hang->last_usec) ? story->open
                                                                                       : stray_hang;
    struct finding *finding = report_lasting(subject, story, findings);

    if (finding)
        finding->cure = finding->cure ?: CURE_REBOOT;
    else
        finding = report_withheld_reset(subject, story, findings);
    if (finding)
        finding->latch_after_usec = 0;
    else if ((finding = report_going_on(subject, story, findings)
                            ?: report_unrested(subject, hang, findings)))
        finding->may_pass = true;
    else
        finding = report_remark(subject, story, findings);
    finding->may_be_jobs_doing = hang && hang->is_under_job;
    if (subject->gpu)
        COPY_STRING(finding->gpu, subject->gpu->address);
}

static void judge(const struct subject *subject, struct findings *findings) {
    struct world *world = subject->world;

    if (world->kernel.error) {
        report_mishap(subject, &(struct mishap){.error = world->kernel.error, .path = "/dev/kmsg"},
                      findings);
        return;
    }
    if (world->kernel.reading) {
        report_missing(subject, NULL, subject_name(subject), findings);
        return;
    }

    struct story stray = story_read(subject);
    bool has_gone_quiet = stray.open && stray.open->kind == KERNEL_HANG &&
                          !event_is_recent(subject, stray.open, HANG_QUIET_USEC);

    judge_story(subject, &stray, NULL, findings);
    FOR_EACH(gpu, world->gpus, world->n_gpus) {
        struct subject of_gpu = subject_of_gpu(world, gpu);
        struct story story = story_read(&of_gpu);

        if (gpu->node || !(gpu->has_other_use || gpu->excused))
            judge_story(&of_gpu, &story, has_gone_quiet ? stray.open : NULL, findings);
    }
}

const struct check check_gpu_kernel = {
    .manual =
        {
            .summary = "The kernel log shows no hang, failed reset or fatal error.",
            .reads = "`/dev/kmsg`, from the start of the boot: amdgpu's and KFD's lines, and the "
                     "kernel's stack traces that pass through amdgpu. Each line counts once, even "
                     "if the daemon restarts. On bare metal, a reset or a fatal interrupt counts "
                     "against every GPU of its hive. A line that names no GPU counts against the "
                     "node, unless a line beside it names one.",
            .limits = "Fails on a hardware error, a crash of the driver, or a failed reset or "
                      "start. Fails after `[kernel] resets` hangs within `[kernel] window`. That "
                      "count leaves out resets that no fault led to, and hangs under a runner's "
                      "job, which `gpu.hangs` judges. Fails for as long as a GPU is hung or being "
                      "reset, its firmware does not answer, or tasks are blocked in the driver. "
                      "Warns once of a successful reset, on the GPU that began it. Warns of a "
                      "non-fatal PCIe error, and of any other error that comes five times. A job's "
                      "page fault does not count, nor does a hang that the driver contains. A "
                      "ring's timeout counts as contained after 10 s. That is revised if a reset "
                      "or another sign of a hang follows within a minute.",
            .clears = "A hang ends when a reset succeeds or the built-in test passes. It also ends "
                      "when the log has been quiet for a minute and the GPU is idle and free. A "
                      "hang latches only after an hour, since a slow teardown looks the same. An "
                      "unfinished reset or silent firmware latches after `[daemon] latch_after`. "
                      "The other failures latch at once. `clear` forgets the lines so far.",
            .action = "Keep the output of `dmesg`, and reboot. A GPU may stay wedged through a "
                      "warm reboot, and then needs a power cycle. If the fault returns, have the "
                      "GPU looked at. For a GPU that did not start, the finding quotes the first "
                      "cause in the log. Missing firmware, a lack of PCI address space and a "
                      "driver that is too old each have their own advice.",
        },
    .per = PER_NODE,
    .traits = TRAIT_OF_GPUS | TRAIT_KERNEL_LOG,
    .uses = PROBE_BIT(holders) | PROBE_BIT(gpu_vram) | PROBE_BIT(gpu_sensors),
    .exemption = exempt_without_hardware,
    .judge = judge,
};
