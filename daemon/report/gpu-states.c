#include "daemon/report/gpu-states.h"

#include "clients/kubernetes.h"
#include "daemon/report/cluster-events.h"
#include "daemon/report/context.h"

static const char *const state_names[] = {
    [GPU_HEALTHY] = "Healthy",     [GPU_PAUSED] = "Paused",      [GPU_HELD] = "Held",
    [GPU_UNHEALTHY] = "Unhealthy", [GPU_BRAKED] = REASON_BRAKED, [GPU_UNKNOWN] = "NotMeasured",
    [GPU_EXCUSED] = "Excused",     [GPU_IN_DOUBT] = "Measuring",
};

static const struct field shown_fields[] = {
    FIELD(struct shown_gpu, "address", address),
    FIELD_ENUM(struct shown_gpu, "state", state, state_names),
    FIELD(struct shown_gpu, "cause", cause),
    {0},
};

const struct field gpu_states_fields[] = {
    FIELD_LIST(struct gpu_states, "gpus", items, count, shown_fields),
    {0},
};

static enum gpu_state state_of(const struct finding *finding) {
    if (finding->status == STATUS_FAIL)
        return GPU_UNHEALTHY;
    if (finding->is_braked)
        return GPU_BRAKED;
    if (finding->status == STATUS_UNKNOWN && finding->required && !finding->pending)
        return GPU_UNKNOWN;
    return GPU_HEALTHY;
}

/* Returns the finding that best says why the GPU is not healthy, or NULL. */
static const struct finding *find_cause(const struct node *node, const char *address) {
    const struct findings *findings = node_findings(node);
    const struct finding *best = NULL;

    FOR_EACH(finding, findings->items, findings->count)
        if (finding_is_of_gpu(finding, address) && state_of(finding) != GPU_HEALTHY &&
            (!best || state_of(finding) < state_of(best) ||
             (finding->latched && !best->latched && state_of(finding) == state_of(best))))
            best = finding;
    return best;
}

/* Returns NULL if nothing pauses the GPU. In the pass that lifts a hold, gpu->is_out still has it.
 */
static const char *find_pause(struct node *node, const char *address) {
    const struct findings *findings = node_findings(node);

    if (node_world(node)->hold.is_set)
        return "the node is held";
    if (node_is_recovering(node))
        return "the node is being repaired";
    FOR_EACH(finding, findings->items, findings->count)
        if (finding_is_of_gpu(finding, address) && finding->delays_return && !finding->overruled)
            return "a test must pass first";
    return NULL;
}

static struct shown_gpu judge(struct node *node, const struct gpu *gpu) {
    const struct hold *hold = world_find_gpu_hold(node_world(node), gpu->address);
    const struct finding *cause = find_cause(node, gpu->address);
    const char *pause = find_pause(node, gpu->address);
    _cleanup_text_ struct text text = {0};
    enum gpu_state state = cause ? state_of(cause) : GPU_HEALTHY;

    if (hold && *hold->reason)
        text_addf(&text, "%s", hold->reason);
    if (cause)
        text_join(&text, "; ", "%s", cause->check);
    if (hold) {
        state = GPU_HELD;
    } else if (!cause && gpu->excused) {
        state = GPU_EXCUSED;
        text_addf(&text, "the node was accepted without it");
    } else if (!cause && pause) {
        state = GPU_PAUSED;
        text_addf(&text, "%s", pause);
    }
    return (struct shown_gpu){.state = state, .cause = text.length > 0 ? text_take(&text) : NULL};
}

void gpu_states_plan(struct node *node, uint64_t unwell, struct gpu_states *ret) {
    const struct world *world = node_world(node);

    for (size_t i = 0; i < world->n_gpus; i++) {
        struct shown_gpu *shown = ARRAY_APPEND(ret->items, ret->count);

        *shown = judge(node, &world->gpus[i]);
        if (!world->gpus[i].has_other_use)
            COPY_STRING(shown->address, world->gpus[i].address);
        /* After a restart or a hold, a fault that is still there takes two samples to show again.
         */
        if (shown->state == GPU_HEALTHY && (unwell & BIT(i)) && world->cluster.condition.in_doubt)
            shown->state = GPU_IN_DOUBT;
    }
}

uint64_t gpu_states_unwell(const struct gpu_states *states) {
    uint64_t mask = 0;

    /* The state file's integers are signed, so the mask leaves out its top bit. */
    for (size_t i = 0; i < MIN(states->count, 63); i++)
        mask |= states->items[i].state != GPU_HEALTHY ? BIT(i) : 0;
    return mask;
}

/* Returns the GPU's line in the Node's annotation, or NULL. */
static char *find_old_line(const json_t *object, const char *address) {
    _cleanup_free_ char *lines = xstrdup(node_annotation(object, GPUS_ANNOTATION) ?: "");

    for (char *rest = lines, *line; (line = strsep(&rest, "\n"));)
        if (after_prefix(line, address))
            return xstrdup(line);
    return NULL;
}

/* The start of a line, which changes only when the state or its cause does. */
static char *make_heading(const struct shown_gpu *shown) {
    return xasprintf("%s %s%s%s", shown->address, state_names[shown->state],
                     shown->cause ? ": " : "", shown->cause ?: "");
}

static char *make_line(const struct node *node, const struct shown_gpu *shown) {
    const struct finding *cause = find_cause(node, shown->address);
    _cleanup_free_ char *heading = make_heading(shown);

    return cause ? xasprintf("%s: %.300s", heading, cause->message) : TAKE_PTR(heading);
}

char *gpu_states_format(struct node *node, const struct gpu_states *states, const json_t *object) {
    _cleanup_text_ struct text text = {0};

    FOR_EACH(shown, states->items, states->count) {
        if (!*shown->address)
            continue;
        _cleanup_free_ char *old = find_old_line(object, shown->address),
                            *line = make_line(node, shown);

        text_join(&text, "\n", "%s", shown->state == GPU_IN_DOUBT && old ? old : line);
    }
    return xstrdup(text_string(&text));
}

/* Whether a line tells of the GPU itself. Eight more Events would add nothing to the node's own. */
static bool is_notable(const char *line) {
    const char *state = line ? strchr(line, ' ') : NULL;

    return state && !after_prefix(state + 1, state_names[GPU_HEALTHY]) &&
           !after_prefix(state + 1, state_names[GPU_PAUSED]) &&
           !after_prefix(state + 1, state_names[GPU_IN_DOUBT]);
}

void gpu_states_post_events(struct delivery *delivery, const struct gpu_states *states,
                            const json_t *object) {
    FOR_EACH(shown, states->items, states->count) {
        if (!*shown->address || shown->state == GPU_IN_DOUBT)
            continue;
        _cleanup_free_ char *old = find_old_line(object, shown->address),
                            *heading = make_heading(shown),
                            *line = make_line(delivery->reports->node, shown),
                            *reason = xasprintf("Gpu%s", state_names[shown->state]);

        if (!(old && after_prefix(old, heading)) && (is_notable(old) || is_notable(line)))
            cluster_event_post(delivery, &(struct cluster_event){.is_good = !is_notable(line),
                                                                 .reason = reason,
                                                                 .message = line});
    }
}
