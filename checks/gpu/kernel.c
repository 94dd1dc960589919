#include <inttypes.h>

#include "checks/check.h"
#include "common/file.h"

/* A reset follows a hang within seconds, and the GPUs of a hive report theirs close together. */
#define EPISODE_USEC USEC_PER_MINUTE
/* One unanswered message to the firmware happens. This many, over this long, do not. */
#define SILENCES_MIN 3
#define SILENCE_USEC (10 * USEC_PER_SEC)

/* What the log says of one GPU or, with no GPU in the subject, of lines that name none. */
struct story {
    const struct kernel_event *latest[KERNEL_KIND_COUNT];
    const struct kernel_event *open;      /* a hang or reset that has not ended */
    const struct kernel_event *last_done; /* the end of the last reset */
    bool open_counts;
    size_t n_episodes; /* within the window */
};

static bool is_recent(const struct subject *subject, uint64_t usec, uint64_t window_usec) {
    return usec_between(usec, subject->world->kernel.now_usec) < window_usec;
}

/* On bare metal a reset takes in the whole hive, and only one GPU logs its beginning. */
static bool shares_resets(const struct subject *subject, const char *address) {
    const struct gpu *gpu = subject->gpu;
    const struct gpu_model *model = gpu_model_find(gpu->device_id);
    int index = world_find_gpu(subject->world, address);
    const struct kfd_node *other = index >= 0 ? subject->world->gpus[index].node : NULL;

    return gpu->node && other && other->hive_id && other->hive_id == gpu->node->hive_id &&
           !(model && model->kind == MODEL_VIRTUAL);
}

static bool concerns(const struct subject *subject, const struct kernel_event *event,
                     const struct story *story) {
    bool is_reset = event->kind >= KERNEL_RESET_BEGUN && event->kind <= KERNEL_RESET_DONE;

    if (streq(event->address, subject->gpu ? subject->gpu->address : ""))
        return true;
    /* A line without an address may be ended by one with, and the other way round. */
    if (!subject->gpu || !*event->address)
        return story->open && (event->kind == KERNEL_RESET_DONE || event->kind == KERNEL_CONTAINED);
    /* The GPU that began a reset must report its own end. */
    if (story->open && story->open->kind != KERNEL_HANG &&
        streq(story->open->address, subject->gpu->address))
        return false;
    return is_reset && shares_resets(subject, event->address);
}

static void begin_episode(const struct subject *subject, const struct kernel_event *event,
                          struct story *story) {
    story->open_counts =
        event->kind != KERNEL_RESET_ASKED &&
        is_recent(subject, event->last_usec, subject->settings->kernel.window_usec);
    story->n_episodes += story->open_counts;
}

static void follow(const struct subject *subject, const struct kernel_event *event,
                   struct story *story) {
    const struct kernel_event *open = story->open, *done = story->last_done;
    bool is_resetting = open && open->kind != KERNEL_HANG;

    story->latest[event->kind] = event;
    switch (event->kind) {
    case KERNEL_HANG:
    case KERNEL_RESET_BEGUN:
    case KERNEL_RESET_ASKED:
        if (!open ||
            (!is_resetting && usec_between(open->last_usec, event->first_usec) > EPISODE_USEC))
            begin_episode(subject, event, story);
        story->open = is_resetting ? open : event;
        break;
    case KERNEL_CONTAINED:
        if (open && !is_resetting) {
            story->n_episodes -= story->open_counts;
            story->open = NULL;
        }
        break;
    case KERNEL_RESET_DONE:
        /* Without its beginning, it is a new reset unless a neighbour has just reported it. */
        if (!open && done && usec_between(done->last_usec, event->first_usec) < EPISODE_USEC &&
            !(streq(done->address, event->address) && after_prefix(event->line, "GPU reset")))
            break;
        if (!open)
            begin_episode(subject, event, story);
        story->open = NULL;
        story->last_done = event;
        break;
    default:
        break;
    }
}

static struct finding *quote(const struct subject *subject, enum status status, const char *meaning,
                             const struct kernel_event *event, struct findings *findings) {
    bool is_neighbours =
        subject->gpu && *event->address && !streq(event->address, subject->gpu->address);

    return REPORT(findings, subject, status, "%s%s%s: \"%s\"", meaning,
                  is_neighbours ? ", with its hive's " : "", is_neighbours ? event->address : "",
                  event->line);
}

static bool has_gpus_left_out(const struct world *world) {
    FOR_EACH(gpu, world->gpus, world->n_gpus)
        if (!gpu->node && (gpu->excused || gpu->spare))
            return true;
    return false;
}

static struct finding *report_lasting(const struct subject *subject, const struct story *story,
                                      struct findings *findings) {
    const struct kernel_event *const *latest = story->latest;

    if (latest[KERNEL_WORN_OUT])
        return finding_advise(quote(subject, STATUS_FAIL, "it has too many bad pages",
                                    latest[KERNEL_WORN_OUT], findings),
                              "Have the GPU replaced.");
    if (latest[KERNEL_FATAL])
        return finding_advise(quote(subject, STATUS_FAIL, "the driver reports a hardware fault",
                                    latest[KERNEL_FATAL], findings),
                              "Keep the output of `dmesg`, and reboot.");
    if (latest[KERNEL_INIT_FAILED] && (subject->gpu || !has_gpus_left_out(subject->world)))
        return finding_advise(quote(subject, STATUS_FAIL, "the driver could not start a GPU",
                                    latest[KERNEL_INIT_FAILED], findings),
                              "Power-cycle the node once. If it happens again, it needs a person.");
    if (story->n_episodes < subject->settings->kernel.resets)
        return NULL;

    _cleanup_free_ char *meaning = xasprintf("%zu hangs or resets within %s", story->n_episodes,
                                             DURATION(subject->settings->kernel.window_usec));
    return finding_advise(
        quote(subject, STATUS_FAIL, meaning, story->open ?: story->last_done ?: latest[KERNEL_HANG], findings),
        "Resets that succeed over and over still kill jobs. Reboot.");
}

static struct finding *report_passing(const struct subject *subject, const struct story *story,
                                      struct findings *findings) {
    const struct kernel_event *silence = story->latest[KERNEL_FIRMWARE_SILENT];

    if (story->open && story->open->kind != KERNEL_HANG)
        return finding_advise(
            quote(subject, STATUS_FAIL, "a reset has begun and not ended", story->open, findings),
            "If it does not end, reboot.");
    if (story->open && is_recent(subject, story->open->last_usec, EPISODE_USEC))
        return finding_advise(quote(subject, STATUS_FAIL,
                                    "the GPU has hung, and a reset may follow", story->open,
                                    findings),
                              "Wait for the driver to recover it.");
    if (silence && silence->count >= SILENCES_MIN &&
        silence->last_usec - silence->first_usec >= SILENCE_USEC &&
        is_recent(subject, silence->last_usec, EPISODE_USEC))
        return finding_advise(quote(subject, STATUS_FAIL,
                                    "the power firmware keeps failing to answer", silence,
                                    findings),
                              "If it stays so, reboot.");
    return NULL;
}

static struct finding *report_remark(const struct subject *subject, const struct story *story,
                                     struct findings *findings) {
    const struct {
        const struct kernel_event *event;
        enum status status;
        const char *meaning;
    } remarks[] = {
        {story->open, STATUS_WARN, "the GPU hung, and no reset followed"},
        {story->last_done, STATUS_WARN, "the GPU was reset, and recovered"},
        {story->latest[KERNEL_FIRMWARE_SILENT], STATUS_WARN, "the power firmware did not answer"},
        {story->latest[KERNEL_WARNING], STATUS_WARN, "the driver warns"},
        {story->latest[KERNEL_CONTAINED], STATUS_OK, "a job hung, and the driver contained it"},
        {story->latest[KERNEL_JOB_BUG], STATUS_OK, "a job's own bug, and no fault of the node"},
    };

    FOR_EACH(remark, remarks, ELEMENTSOF(remarks))
        if (remark->event &&
            is_recent(subject, remark->event->last_usec, subject->settings->kernel.window_usec))
            return quote(subject, remark->status, remark->meaning, remark->event, findings);
    return REPORT(findings, subject, STATUS_OK, "the kernel log has no fault%s",
                  subject->gpu ? "" : " that names no GPU");
}

static void judge_story(const struct subject *subject, struct findings *findings) {
    const struct kernel_history *history = &subject->world->kernel;
    struct story story = {0};
    struct finding *finding;

    FOR_EACH(event, history->events, history->count)
        if (concerns(subject, event, &story))
            follow(subject, event, &story);

    if ((finding = report_lasting(subject, &story, findings))) {
        finding->latch_after_usec = 0;
    } else if ((finding = report_passing(subject, &story, findings))) {
        finding->may_pass = true;
        finding->latch_after_usec = subject->settings->daemon.latch_after_usec;
    } else {
        finding = report_remark(subject, &story, findings);
    }
    if (subject->gpu)
        COPY_STRING(finding->gpu, subject->gpu->address);
}

static void judge(const struct subject *subject, struct findings *findings) {
    struct world *world = subject->world;

    if (world->kernel.error) {
        report_mishap(subject, &(struct mishap){world->kernel.error, "/dev/kmsg"}, findings);
        return;
    }
    if (world->kernel.reading) {
        report_missing(subject, NULL, subject_name(subject), findings);
        return;
    }
    judge_story(subject, findings);
    FOR_EACH(gpu, world->gpus, world->n_gpus) {
        struct subject of_gpu = subject_of_gpu(world, gpu);

        if (gpu->node || !(gpu->spare || gpu->excused))
            judge_story(&of_gpu, findings);
    }
}

const struct check check_gpu_kernel = {
    .manual =
        {
            .summary = "The kernel log shows no hang, failed reset or fatal error.",
            .reads = "`/dev/kmsg`, from the start of the boot and then as lines arrive. Each "
                     "record counts once, across restarts. A reset counts against every GPU of its "
                     "hive, and a line that names no GPU against the whole node.",
            .limits = "Fails on a hardware error, a failed reset or start, and `[kernel] resets` "
                      "hangs or resets within `[kernel] window`. Fails for the moment during a "
                      "reset, for a minute after a hang, and while the power firmware keeps "
                      "silent. One reset that succeeds is a warning. A job's page fault, or a hang "
                      "that the driver contains, is no fault.",
            .clears = "What fails for the moment ends by itself, unless it lasts for `[daemon] "
                      "latch_after`. The rest is latched. `clear` forgets the lines so far.",
            .action = "Keep the output of `dmesg`, and reboot. A reboot is no proof of health: if "
                      "the fault returns, have the GPU looked at.",
        },
    .per = PER_NODE,
    .traits = TRAIT_OF_GPUS | TRAIT_KERNEL_LOG,
    .exemption = exempt_without_hardware,
    .judge = judge,
};
