#include "node/judge.h"

#include "checks/gpu/activity.h"
#include "checks/ledger.h"
#include "node/policy/placement.h"
#include "node/private.h"
#include "node/world/room.h"
#include "node/world/samples.h"
#include "node/world/scope.h"

_Static_assert(CHECK_COUNT <= 64 && PROBE_COUNT <= 64, "checks and probes are kept in masks");

#define LATE_ANSWERS_MAX 3

struct call {
    struct node *node;
    enum check_id id;
    bool visited;
};

/* Hung probes are left out, so that they do not hold up the confirmation of what the others see. */
static void note_oldest(const struct sample *sample, uint64_t *oldest_usec) {
    if (sample->error != -ETIME)
        *oldest_usec = MIN(*oldest_usec, sample->started_usec);
}

/* Judges a probe that used to answer and now does not. A single late answer may be the fault of a
 * busy host, so the verdict is unknown until that is ruled out. */
static void judge_silence(const struct node *node, const struct subject *subject,
                          const struct sample *sample, struct finding *finding) {
    bool outlives_kill =
        sample->stuck_since_usec && usec_between(sample->stuck_since_usec, node->now.usec) >
                                        subject->settings->daemon.probe_timeout_usec;

    finding->required = true;
    if (sample->error != -ETIME || sample->n_failures >= LATE_ANSWERS_MAX || outlives_kill)
        fail_as_unreadable(subject, finding);
}

static void call_check(struct node *node, enum check_id check_id, const struct subject *subject,
                       struct findings *findings) {
    const struct check *check = check_get(check_id);
    const char *exemption = check_exemption(node, check_id, subject);

    if (exemption) {
        REPORT(findings, subject, STATUS_SKIP, "%s", exemption);
        return;
    }
    for (enum probe_id id = 0; id < PROBE_COUNT; id++) {
        const struct sample *sample = subject_sample(subject, id);

        if ((check->needs & BIT(id)) && (!sample || !sample->facts)) {
            struct finding *finding =
                report_missing(subject, sample, subject_name(subject), findings);

            if ((check->traits & TRAIT_MUST_ANSWER) && !finding->pending && !finding->our_trouble &&
                ledger_best(subject, "answered", false))
                judge_silence(node, subject, sample, finding);
            return;
        }
    }
    if (check->traits & TRAIT_MUST_ANSWER)
        ledger_best(subject, "answered", true);
    check->judge(subject, findings);
}

/* SIGKILL ends a starved or stopped child, so one that outlives it is stuck in the kernel. */
static void escalate_if_stuck(const struct node *node, struct finding *finding) {
    uint64_t limit_usec = MAX(node->world.settings->daemon.latch_after_usec, USEC_PER_SEC);

    if (!finding->stuck_since_usec ||
        usec_between(finding->stuck_since_usec, node->now.usec) < limit_usec)
        return;
    finding->status = STATUS_FAIL;
    finding->latch_after_usec = 0;
    finding->cure = finding->traits & TRAIT_OF_GPUS ? CURE_RESET : CURE_REBOOT;
    finding_reword(finding, "%s; the probe has outlived SIGKILL for over %s", finding->message,
                   DURATION(limit_usec));
    finding_advise(finding, "It is stuck in the kernel. Reboot. " POWER_CYCLE_ADVICE);
}

/* While the driver clears a process away, its memory stays in use and its files may hang. */
static void allow_for_teardown(struct node *node, struct finding *finding) {
    int index = world_find_gpu(&node->world, finding->gpu);
    struct subject subject =
        subject_of_gpu(&node->world, index < 0 ? NULL : &node->world.gpus[index]);

    if (finding->status != STATUS_FAIL || !(finding->traits & TRAIT_OF_GPUS) ||
        !(finding->may_pass || finding->stuck_since_usec) || !gpu_is_in_teardown(&subject))
        return;
    finding->may_pass = true;
    finding->latch_after_usec = MAX(finding->latch_after_usec, SLOW_TEARDOWN_USEC);
}

static void overrule(const struct node *node, struct finding *finding, int mode) {
    const struct ignore *ignore =
        policy_find_ignore(&node->policy, finding->check, finding->gpu, node->now.wall_usec);

    finding->overruled = ignore || mode == CHECK_WARN;
    if (!finding->overruled || finding->status <= STATUS_WARN)
        return;
    finding->status = STATUS_WARN;
    if (ignore)
        finding_reword(finding, "%s (ignored until %s%s%s)", finding->message,
                       DATE(ignore->until_wall_usec), *ignore->reason ? ": " : "", ignore->reason);
}

static void complete_finding(struct node *node, const struct origin *origin,
                             struct finding *finding) {
    const struct subject *subject = &origin->subject;

    COPY_STRING(finding->check, subject->site ? subject->site->name : check_name(origin->check));
    finding->required |= check_get(origin->check)->required;
    finding->traits = check_get(origin->check)->traits;
    finding->origin = (size_t)(origin - node->origins);
    if (subject->runner)
        finding->runner = subject->runner;
    if (subject->gpu)
        COPY_STRING(finding->gpu, subject->gpu->address);
    escalate_if_stuck(node, finding);
    allow_for_teardown(node, finding);
    overrule(node, finding, subject->settings->checks[origin->check]);
    finding->measured = finding->status;
    if (subject->site)
        finding->sampled_usec = subject->site->sampled_usec;
    else
        finding->sampled_usec = finding->tested_usec ?: node->now.usec;
    finding_visit_samples(node, finding, note_oldest, &finding->sampled_usec);
}

static void record_call(struct node *node, enum check_id id, const struct subject *subject,
                        size_t first) {
    struct origin *origin = ARRAY_APPEND(node->origins, node->n_origins);

    *origin = (struct origin){.check = id, .subject = *subject};
    FOR_EACH(finding, node->findings.items + first, node->findings.count - first)
        complete_finding(node, origin, finding);
}

static void judge_subject(const struct subject *subject, void *userdata) {
    struct call *call = userdata;
    struct node *node = call->node;
    size_t first = node->findings.count;

    call->visited = true;
    if (!check_is_selected(node, call->id, subject->settings))
        return;
    call_check(node, call->id, subject, &node->findings);
    record_call(node, call->id, subject, first);
}

static void judge_check(struct node *node, enum check_id id) {
    const struct check *check = check_get(id);
    struct subject subject = subject_of_node(&node->world);
    struct call call = {.node = node, .id = id};

    node->ledger.check = check_name(id);
    world_visit(&node->world, check->per, judge_subject, &call);
    if (call.visited || check->per == PER_SITE || !check_is_selected(node, id, subject.settings))
        return;
    const struct listener_facts *running = facts_listeners(&subject);
    if (check->per == PER_RUNNER && running && running->n_hidden > 0 &&
        subject.settings->daemon.discover)
        finding_advise(REPORT(&node->findings, &subject, STATUS_UNKNOWN,
                              "a runner of another user cannot be looked at"),
                       "Run as root.");
    else
        REPORT(&node->findings, &subject, STATUS_SKIP,
               check->per == PER_GPU ? "there is no GPU to look at" : "no runner was found");
    record_call(node, id, &subject, node->findings.count - 1);
}

/* An ignore, or a check that is off or set to warn, overrules a latch too. The latch stays stored.
 */
static void overrule_latch(struct node *node, struct finding *finding) {
    const struct settings *settings = finding->runner && finding->runner->is_present
                                          ? &finding->runner->settings
                                          : node->world.settings;
    int id = check_find(finding->check);

    FOR_EACH(site, node->world.sites, node->world.n_sites)
        if (!(*site)->is_removed && streq((*site)->name, finding->check))
            settings = (*site)->settings;
    finding->traits = id < 0 ? 0 : check_get((enum check_id)id)->traits;

    if (id < 0 || (id == CHECK_site && settings == node->world.settings) ||
        !check_is_selected(node, (enum check_id)id, settings))
        finding->status = STATUS_SKIP;
    else
        overrule(node, finding, settings->checks[id]);
}

static bool is_partial(const struct node *node) {
    FOR_EACH(finding, node->findings.items, node->findings.count)
        if (finding->pending || finding->our_trouble)
            return true;
    return !node->is_ready;
}

/* A runner that has not been probed yet seems to have every GPU. So no failure counts against it,
 * except a latch if the saved state says that it had one. */
static bool counts_against(const struct world *world, const struct finding *finding,
                           const struct runner *runner) {
    return finding_touches(world, finding, runner) &&
           (runner->is_known || MAX(finding->status, finding->measured) < STATUS_FAIL ||
            (finding->latched && runner->is_latched));
}

static void find_runners(const struct world *world, struct finding *finding) {
    const struct runner *own = finding->runner;

    if (own && own->is_present && counts_against(world, finding, own))
        bitset_add(&finding->runners, own->index);
    FOR_EACH(runner, world->runners, own ? 0 : world->n_runners)
        if (counts_against(world, finding, *runner))
            bitset_add(&finding->runners, (*runner)->index);
}

/* A runner's own finding about its GPUs, such as that one is missing, counts as being of the held
 * GPU. */
static bool is_of_held_gpu(const struct world *world, const struct finding *finding) {
    FOR_EACH(hold, world->gpu_holds, world->n_gpu_holds)
        if ((*hold)->is_set &&
            (*finding->gpu ? streq(finding->gpu, (*hold)->gpu)
                           : finding->runner && (finding->traits & TRAIT_OF_GPUS) &&
                                 gpu_hold_touches(world, *hold, finding->runner)))
            return true;
    return false;
}

static void mark_failing_places(struct node *node) {
    FOR_EACH(runner, node->world.runners, node->world.n_runners)
        FOR_EACH(each, (*runner)->places.items, (*runner)->places.count)
            each->is_failing = false;
    FOR_EACH(finding, node->findings.items, node->findings.count) {
        const struct subject *subject = &node->origins[finding->origin].subject;

        if (finding->measured == STATUS_FAIL && subject->runner && subject->place) {
            struct place *places = subject->runner->places.items;

            places[subject->place - places].is_failing = true;
        }
    }
}

/* Turns a failure into a warning while too many other nodes are out. This comes after policy, so
 * that what would latch still does. */
static void apply_brake(struct finding *finding) {
    if (MAX(finding->status, finding->measured) < STATUS_FAIL || finding->latched ||
        finding->latch_after_usec == 0)
        return;
    finding->is_braked = true;
    finding->status = finding->measured = STATUS_WARN;
    finding_reword(finding, "%s (only a warning, since [kubernetes] max_out other nodes are out)",
                   finding->message);
}

static void advise_repair(const struct world *world, struct finding *finding) {
    bool is_guest = world->n_gpus > 0 && gpu_is_virtual(world->gpus[0].device_id);

    if (finding->status != STATUS_FAIL || finding->is_of_held_gpu)
        return;
    if (finding->cure == CURE_RESET && !is_guest)
        finding_advise(finding, "`runner-health repair` drains the node and resets the GPU. %s",
                       finding->advice ?: "");
    else if (finding->cure == CURE_RESET || finding->cure == CURE_REBOOT)
        finding_advise(finding,
                       "%s%s`runner-health repair --reboot` drains the node and reboots it.",
                       finding->advice ?: "", finding->advice ? " " : "");
}

void node_judge(struct node *node) {
    struct world *world = &node->world;

    findings_clear(&node->findings);
    node->ledger.now = node->now;
    node->n_origins = 0;
    for (enum check_id id = 0; id < CHECK_COUNT; id++)
        judge_check(node, id);

    mark_failing_places(node);
    policy_apply(&node->policy, world->settings, &node->findings, node->now, is_partial(node));
    FOR_EACH(finding, node->findings.items, node->findings.count) {
        if (finding->status == STATUS_FAIL && finding->measured != STATUS_FAIL)
            overrule_latch(node, finding);
        finding->is_of_held_gpu = is_of_held_gpu(world, finding);
        if (world->cluster.is_braked)
            apply_brake(finding);
        advise_repair(world, finding);
    }
    world->cluster.offers_gpus = last_pods(world) && last_pods(world)->n_offered > 0;
    room_update(world, &node->findings);
    FOR_EACH(finding, node->findings.items, node->findings.count)
        find_runners(world, finding);

    node_wake_at(node, placement_update(&(struct placement_pass){
                           .world = world,
                           .findings = &node->findings,
                           .is_recovering = node->recovery_needs != RECOVERY_NEEDS_NOTHING,
                           .is_resetting = node->recovery_needs == RECOVERY_NEEDS_GPUS_LEFT_ALONE,
                           .now = node->now,
                           .standing = &node->standing,
                           .placement = &node->placement,
                       }));
    FOR_EACH(ignore, node->policy.ignores, node->policy.n_ignores)
        if (ignore->until_wall_usec > node->now.wall_usec)
            node_wake_at(node, node->now.usec + (ignore->until_wall_usec - node->now.wall_usec));
}
