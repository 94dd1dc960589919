/* The remedy for a finished job's processes. They get SIGTERM, a grace period and only then
 * SIGKILL, since a hard kill can leak VRAM. The child runs as root, and signals only through
 * pidfds, so a pid that has been reused is never hit. */
#include <fnmatch.h>
#include <inttypes.h>
#include <poll.h>
#include <signal.h>

#include "common/cgroup.h"
#include "common/file.h"
#include "config/list.h"
#include "daemon/cleanup/remedies/remedy.h"

/* A killed process that takes longer than this to exit is stuck, usually in the GPU driver. */
#define KILL_WAIT_USEC (5 * USEC_PER_SEC)

/* The kernel keeps only the start of a name, so a name of full length also matches a longer
 * pattern. */
static bool is_called(const char *pattern, void *name) {
    pattern = path_basename(pattern);
    return fnmatch(pattern, name, 0) == 0 ||
           (strlen(name) == sizeof(((struct process *)0)->name) - 1 && after_prefix(pattern, name));
}

static bool is_named_to_keep(const struct subject *subject, const char *name) {
    return list_any(subject->world->settings->cleanup.keep_processes, is_called, (void *)name) ||
           list_any(subject->settings->cleanup.keep_processes, is_called, (void *)name);
}

/* [cleanup] keep_processes protects the processes that it names, and their descendants. */
static bool is_kept_by_operator(const struct subject *subject, const struct stray *stray) {
    for (; stray; stray = find_parent_of(facts_strays(subject), stray))
        if (is_named_to_keep(subject, stray->name))
            return true;
    return false;
}

/* Finds the marks that say whether the job wants this process kept. A process that has cleared its
 * environment takes those of its nearest ancestor that has any. */
static const struct job_marks *find_telling_marks(const struct subject *subject,
                                                  const struct stray *stray) {
    const struct job_marks *marks = &stray->marks;

    while (!marks->from_job && (stray = find_parent_of(facts_strays(subject), stray)))
        marks = stray->marks.from_job || !marks->is_known ? &stray->marks : marks;
    return marks;
}

static struct target *add_process(struct targets *targets, struct claim claim,
                                  struct process_id process, const char *name, const char *detail) {
    char id[48];

    PRINT_STRING(id, "%" PRId64 "-%" PRIu64, process.pid, process.start_ticks);
    FOR_EACH(known, targets->items, targets->count)
        if (streq(known->id, id))
            return NULL;

    struct target *target =
        targets_add(targets, claim, id, "process %" PRId64 " (%s)%s", process.pid, name, detail);
    if (target)
        target->process = process;
    return target;
}

/* Plans the end of a process that holds a GPU. Inside a container it gets SIGTERM directly, since
 * the container's init may not pass the signal on. */
static void plan_holder(const struct subject *subject, const struct holding *holding,
                        struct targets *targets) {
    const struct holder_facts *holders = facts_holders(subject);
    const struct container *container;
    struct claim claim = claim_holding(subject->world, holding, &container);
    uint64_t bytes = 0;
    char detail[64];

    /* With [cleanup] containers off, the processes inside containers stay too. */
    if (claim.kind != CLAIM_FINISHED || claim.runner != subject->runner ||
        (container && !subject->settings->cleanup.containers))
        return;
    FOR_EACH(other, holders->holdings, holders->count)
        bytes += process_id_equal(other->process, holding->process) ? other->bytes : 0;
    PRINT_STRING(detail, " with %s of VRAM", BYTES(bytes));
    if (container)
        claim.proof = "it is in a container of the job";

    struct target *target = add_process(targets, claim, holding->process, holding->name, detail);
    if (target) {
        target->on_gpu = true;
        target->in_doomed_container = container;
        if (!container && (is_named_to_keep(subject, holding->name) ||
                           is_kept_by_operator(subject, find_stray_of(subject->world, holding))))
            target->why_kept = "[cleanup] keep_processes names it";
    }
}

static void plan(const struct remedy_input *input, struct targets *targets) {
    const struct subject *subject = &input->subject;
    const struct holder_facts *holders = facts_holders(subject);
    const struct stray_facts *found = facts_strays(subject);

    for (size_t i = 0; holders && i < holders->count; i++)
        plan_holder(subject, &holders->holdings[i], targets);
    if (!found || subject->settings->cleanup.processes == PROCESSES_ON_GPU)
        return;
    FOR_EACH(stray, found->strays, found->count) {
        struct claim claim = claim_stray(subject, stray);

        /* Processes in a job's containers are left to the remedy for containers: ending an init
         * here would kill all else in its container at once. */
        if (claim.kind != CLAIM_FINISHED ||
            (stray->container_digest &&
             stray->container_digest != container_digest(subject->runner->container.id)) ||
            is_kept_by_operator(subject, stray))
            continue;
        const struct job_marks *marks = find_telling_marks(subject, stray);
        struct target *target =
            marks->is_untracked ? NULL : add_process(targets, claim, stray->id, stray->name, "");

        if (target && !marks->is_known)
            target->why_kept = "it may be meant to stay, and its environment cannot be read";
    }
}

/* A job can run an engine of its own, which can claim that any container is the job's, and so have
 * root signal a stranger's process. We believe only root's engine, or any engine about a process
 * below the service manager of the runner's own user. */
static bool engine_may_speak_for(const struct subject *subject, const struct target *target) {
    const struct container_facts *listed = facts_containers(subject);
    char cgroup[PATH_SIZE], manager[48];

    PRINT_STRING(manager, "/user@%u.service/", subject->runner->credentials.uid);
    return (listed && listed->is_roots) ||
           (process_read_cgroup((pid_t)target->process.pid, cgroup, sizeof(cgroup)) >= 0 &&
            strstr(cgroup, manager));
}

struct ending {
    const struct targets *targets;
    struct work *work;
    struct pollfd pidfds[TARGETS_MAX];
    bool awaited[TARGETS_MAX];
};

/* Waits until the awaited processes have exited, and gives `outcome` to every one that exits. */
static void await_exits(struct ending *ending, uint64_t limit_usec, const char *outcome) {
    size_t count = ending->targets->count;

    for (bool waiting = true; waiting;) {
        uint64_t left_usec = usec_between(now_usec(), limit_usec);

        waiting = false;
        for (size_t i = 0; i < count; i++)
            waiting |= ending->pidfds[i].fd >= 0 && ending->awaited[i] && left_usec > 0;
        poll(ending->pidfds, count, waiting ? (int)(left_usec / USEC_PER_MSEC) + 1 : 0);
        for (size_t i = 0; i < count; i++)
            if (ending->pidfds[i].revents) {
                close(TAKE_FD(ending->pidfds[i].fd));
                outcome_set(&ending->work->outcomes[i], OUTCOME_CLEANED, "%s", outcome);
            }
    }
}

/* Sends SIGTERM and returns a pidfd. -ECANCELED means that the engine's word was not believed. */
static int ask_to_end(const struct subject *subject, const struct target *target) {
    if (target->in_doomed_container && !engine_may_speak_for(subject, target))
        return -ECANCELED;

    _cleanup_close_ int fd = process_open(target->process);
    int r = fd < 0 ? fd : pidfd_signal(fd, SIGTERM);
    if (r < 0)
        return r;
    /* A stopped process would not act on SIGTERM. */
    pidfd_signal(fd, SIGCONT);
    return TAKE_FD(fd);
}

static int apply(const struct remedy_input *input, const struct targets *targets,
                 struct work *work) {
    _cleanup_free_ struct ending *ending = xcalloc(1, sizeof(*ending));
    uint64_t grace_usec = input->subject.settings->cleanup.grace_usec;

    ending->targets = targets;
    ending->work = work;
    for (size_t i = 0; i < targets->count; i++) {
        const struct target *target = &targets->items[i];
        /* Look before signalling: a process may ignore further signals while it shuts down, and
         * would then seem deaf and lose its grace period. */
        ending->awaited[i] = target->on_gpu || !process_is_deaf((pid_t)target->process.pid);

        int fd = ask_to_end(&input->subject, target);
        ending->pidfds[i] = (struct pollfd){.fd = fd, .events = POLLIN};
        if (fd == -ESRCH || fd == -ECANCELED)
            work->outcomes[i].kind = OUTCOME_NEEDLESS;
        else if (fd < 0)
            outcome_set(&work->outcomes[i], OUTCOME_FAILED, "%s", error_text(fd));
    }
    await_exits(ending, now_usec() + grace_usec, "ended on SIGTERM");

    for (size_t i = 0; i < targets->count; i++) {
        ending->awaited[i] = true;
        if (ending->pidfds[i].fd < 0)
            continue;
        /* A process in a container is killed, if need be, by the remedy for containers. */
        if (targets->items[i].in_doomed_container) {
            close(TAKE_FD(ending->pidfds[i].fd));
            continue;
        }
        pidfd_signal(ending->pidfds[i].fd, SIGKILL);
        outcome_set(&work->outcomes[i], OUTCOME_FAILED, "it has outlived SIGKILL");
    }
    await_exits(ending, now_usec() + KILL_WAIT_USEC, "killed, since SIGTERM did not end it");
    return 0;
}

static bool is_on(const struct settings *settings) {
    return settings->cleanup.processes != PROCESSES_NONE;
}

const struct remedy remedy_processes = {
    .name = "processes",
    .phase = PHASE_END,
    .needs = PROBE_BIT(strays) | PROBE_BIT(holders),
    .timeout_usec = 2 * KILL_WAIT_USEC,
    .is_on = is_on,
    .plan = plan,
    .apply = apply,
};
