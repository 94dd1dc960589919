/* Calls the checks. Missing data is handled here, once, so that no check passes without any. */
#include "node/scope.h"
#include "node/steps.h"

_Static_assert(CHECK_COUNT <= 64 && PROBE_COUNT <= 64, "checks and probes are kept in masks");

struct call {
    struct node *node;
    enum check_id id;
    bool visited;
};

bool check_is_selected(const struct node *node, enum check_id id, const struct settings *settings) {
    return settings->checks[id] != CHECK_OFF &&
           (!node->options.only_checks || (node->options.only_checks & BIT(id)));
}

const char *check_exemption(const struct node *node, enum check_id id,
                            const struct subject *subject) {
    const struct check *check = check_get(id);

    if (node->paused && after_prefix(check_name(id), "gpu."))
        return node->resting ? "the recovery command is at work, so no GPU is touched"
                             : "the node is held, so no GPU is touched";
    return check->exemption ? check->exemption(subject) : NULL;
}

void finding_visit_samples(struct node *node, const struct finding *finding,
                           void (*visit)(const struct sample *, uint64_t *), uint64_t *userdata) {
    if (finding->origin >= node->n_origins)
        return;

    const struct origin *origin = &node->origins[finding->origin];
    const struct check *check = check_get(origin->check);
    struct world *world = &node->world;

    for (enum probe_id id = 0; id < PROBE_COUNT; id++) {
        if (!((check->needs | check->uses) & BIT(id)))
            continue;

        const struct sample *own = subject_sample(&origin->subject, id);
        if (own) {
            visit(own, userdata);
            continue;
        }
        /* A check may look at the samples of other subjects than its own. */
        FOR_EACH(gpu, world->gpus, world->n_gpus)
            if (gpu->samples[id] && (!*finding->gpu || streq(finding->gpu, gpu->address)))
                visit(gpu->samples[id], userdata);
        FOR_EACH(runner, world->runners, world->n_runners)
            if ((*runner)->samples[id] && finding_touches(world, finding, *runner))
                visit((*runner)->samples[id], userdata);
    }
}

/* A probe that hangs must not hold up the confirmation of what the others see. */
static void note_oldest(const struct sample *sample, uint64_t *oldest_usec) {
    if (sample->error != -ETIME)
        *oldest_usec = MIN(*oldest_usec, sample->started_usec);
}

static void call_check(const struct node *node, enum check_id check_id,
                       const struct subject *subject, struct findings *findings) {
    const struct check *check = check_get(check_id);
    const char *exemption = check_exemption(node, check_id, subject);

    if (exemption) {
        REPORT(findings, subject, STATUS_SKIP, "%s", exemption);
        return;
    }
    for (enum probe_id id = 0; id < PROBE_COUNT; id++) {
        const struct sample *sample = subject_sample(subject, id);

        if ((check->needs & BIT(id)) && (!sample || !sample->facts)) {
            report_missing(subject, sample, subject_name(subject), findings);
            return;
        }
    }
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
    finding_reword(finding, "%s; the probe has outlived SIGKILL for over %s", finding->message,
                   DURATION(limit_usec));
    finding_advise(finding, "It is stuck in the kernel. Reboot.");
}

static void overrule(const struct node *node, struct finding *finding, int mode) {
    const struct ignore *ignore =
        policy_find_ignore(&node->policy, finding->check, node->now.wall_usec);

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
    finding->required = check_get(origin->check)->required;
    finding->origin = (size_t)(origin - node->origins);
    if (subject->runner)
        COPY_STRING(finding->runner, subject->runner->name);
    if (subject->gpu)
        COPY_STRING(finding->gpu, subject->gpu->address);
    escalate_if_stuck(node, finding);
    overrule(node, finding, subject->settings->checks[origin->check]);
    finding->measured = finding->status;
    finding->sampled_usec = subject->site ? subject->site->sampled_usec : node->now.usec;
    finding_visit_samples(node, finding, note_oldest, &finding->sampled_usec);
}

static void record_call(struct node *node, enum check_id id, const struct subject *subject,
                        size_t first) {
    struct origin *origin = ARRAY_APPEND(node->origins, node->n_origins);

    *origin = (struct origin){id, *subject};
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
    struct call call = {node, id};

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

/* The operator's word holds for latches too, though they stay stored beneath it. */
static void overrule_latch(struct node *node, struct finding *finding) {
    const struct runner *runner = node_find_runner(node, finding->runner);
    const struct settings *settings = runner ? &runner->settings : node->world.settings;
    int id = check_find(finding->check);

    FOR_EACH(site, node->world.sites, id == CHECK_site ? node->world.n_sites : 0)
        settings = streq((*site)->name, finding->check) ? (*site)->settings : settings;

    if (id < 0 || (id == CHECK_site && settings == node->world.settings) ||
        !check_is_selected(node, (enum check_id)id, settings))
        finding->status = STATUS_SKIP;
    else
        overrule(node, finding, settings->checks[id]);
}

void node_judge(struct node *node) {
    struct world *world = &node->world;

    findings_done(&node->findings);
    node->ledger.now = node->now;
    node->n_origins = 0;
    for (enum check_id id = 0; id < CHECK_COUNT; id++)
        judge_check(node, id);

    policy_apply(&node->policy, world->settings, &node->findings, node->now);
    FOR_EACH(finding, node->findings.items, node->findings.count) {
        if (finding->status == STATUS_FAIL && finding->measured != STATUS_FAIL)
            overrule_latch(node, finding);
        /* After a restart, a neighbour's latch is there before a runner's own GPUs are known. */
        for (size_t i = 0; i < world->n_runners; i++)
            if (finding_touches(world, finding, world->runners[i]) &&
                (world->runners[i]->is_known ||
                 MAX(finding->status, finding->measured) < STATUS_FAIL))
                bitset_add(&finding->runners, i);
    }

    standing_update(&node->standing, &node->findings, -1, policy_find_hold(&node->policy, ""),
                    node->now);
    for (size_t i = 0; i < world->n_runners; i++) {
        struct runner *runner = world->runners[i];
        struct standing *standing = &watched_of(runner)->standing;

        standing_update(standing, &node->findings, (int)i,
                        policy_find_hold(&node->policy, runner->name), node->now);
        standing->held_back |= !runner->is_known;
        bool is_fit =
            runner->stopped_by_us && !standing->held && standing->verdict != VERDICT_UNHEALTHY;
        runner->fit_since_usec = is_fit ? runner->fit_since_usec ?: node->now.usec : 0;
    }
    FOR_EACH(ignore, node->policy.ignores, node->policy.n_ignores)
        if (ignore->until_wall_usec > node->now.wall_usec)
            node_wake_at(node, node->now.usec + (ignore->until_wall_usec - node->now.wall_usec));
}
