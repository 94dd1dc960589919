/* Answers /v1/repair, and shows a repair in the status. recovery.h declares these functions. */
#include "common/fields.h"
#include "daemon/repair/state.h"

struct progress {
    uint64_t id;
    enum step step;
    bool is_done, is_repaired;
    char *waiting;
    struct string_list lines;
};

static const struct field progress_fields[] = {
    FIELD(struct progress, "id", id),
    FIELD_ENUM(struct progress, "state", step, repair_step_names),
    FIELD(struct progress, "done", is_done),
    FIELD(struct progress, "repaired", is_repaired),
    FIELD(struct progress, "waiting", waiting, .flags = FIELD_NULL_IF_EMPTY),
    FIELD_STRING_LIST(struct progress, "lines", lines),
    {0},
};

static struct repair_terms attended_terms(const struct repair_wish *wish) {
    struct repair_terms terms = {
        .is_attended = true, .may_reset = true, .may_reboot = wish->may_reboot};

    COPY_STRING(terms.gpu, wish->gpu);
    return terms;
}

json_t *recovery_preview(const struct recovery *recovery, const struct repair_wish *wish) {
    struct node *node = recovery->node;
    struct repair_terms terms = attended_terms(wish);
    struct repair_plan plan = outlook_plan(node, &terms, &recovery->tried);
    struct progress progress = {.step = recovery->step, .is_done = true};
    const char *obstacle = plan.action != REPAIR_NOTHING || node_world(node)->hold.is_set
                               ? outlook_find_obstacle(node, plan.action)
                               : NULL;

    outlook_describe_plan(node, &terms, &recovery->tried, &progress.lines);
    if (obstacle)
        string_list_addf(&progress.lines, "The repair would stop, since %s.", obstacle);
    else if (plan.action == REPAIR_NOTHING)
        progress.is_repaired =
            outlook_describe_rest(node, &terms, &recovery->tried, &progress.lines);
    if (progress.lines.count == 0)
        string_list_addf(&progress.lines, "There is nothing to repair.");

    json_t *reply = fields_write(progress_fields, &progress);
    string_list_done(&progress.lines);
    return reply;
}

json_t *recovery_begin(struct recovery *recovery, const struct repair_wish *wish) {
    struct repair_terms terms = attended_terms(wish);

    /* Until a repair has acted, the latest operator's word decides what it may do. */
    if (recovery->has_attempt || recovery->step == STEP_RESTORING)
        TELL(recovery, "A repair is under way already, and goes on as it was begun.");
    else
        repair_begin(recovery, &terms, STEP_MEASURING);
    return recovery_follow(recovery, recovery->id);
}

static char *describe_wait(const struct recovery *recovery) {
    const struct world *world = node_world(recovery->node);

    if (recovery->delay)
        return xstrdup(recovery->delay);
    FOR_EACH(runner, world->runners, world->n_runners) {
        if (recovery->step == STEP_DRAINING && runner_live_job(*runner))
            return xasprintf("a job is running on %s", (*runner)->name);
        if (recovery->step == STEP_RETURNING && (*runner)->placement.reason == REASON_TEST)
            return xstrdup("the deep test must pass first");
    }
    return NULL;
}

json_t *recovery_follow(struct recovery *recovery, uint64_t id) {
    if (id != recovery->id)
        return NULL;
    _cleanup_free_ char *waiting = describe_wait(recovery);

    recovery->followed_usec = now_usec();
    return fields_write(progress_fields, &(struct progress){.id = id,
                                                            .step = recovery->step,
                                                            .is_done = recovery->step == STEP_IDLE,
                                                            .is_repaired = recovery->is_repaired,
                                                            .waiting = waiting,
                                                            .lines = recovery->lines});
}

json_t *recovery_report(const struct recovery *recovery) {
    const struct settings *settings = repair_settings(recovery);

    if (!*settings->recovery.command && !*settings->recovery.steps && recovery->step == STEP_IDLE)
        return json_null();
    return must(json_pack("{ss sI so so}", "state", repair_step_names[recovery->step], "attempts",
                          (json_int_t)recovery->n_attempts, "obstacle",
                          json_text(recovery->obstacle), "waiting", json_text(recovery->delay)));
}
