#include "daemon/api/preview.h"

#include "common/file.h"
#include "common/task.h"
#include "node/pass.h"
#include "node/policy/placement.h"
#include "node/policy/verdict.h"

#define TIMEOUT_USEC (10 * USEC_PER_SEC)
#define ANSWER_SIZE (8 * MIB)

struct preview {
    struct node *node;
    struct cleanup *cleanup;
    struct task *task;
    struct config *config; /* while the child is being started */
    uint64_t ticket;
    int result; /* -EINPROGRESS while the child runs */
    char *answer;
};

/* NULL if it would work. A new failure counts before its second sample, and one that the config
 * cures does not, though it takes a few samples to end. */
static char *find_cause(const struct node *node, const struct runner *runner) {
    if (runner->placement.deserved == SIDE_OUT && runner->placement.reason != REASON_FAULT)
        return placement_explain(&runner->placement, &runner->standing);
    FOR_EACH(finding, node->findings.items, node->findings.count)
        if (finding_blocks(finding, runner) && !finding->provisional)
            return finding_describe(finding);
    return NULL;
}

static json_t *list_unfit(const struct node *node, const json_t *out_before) {
    json_t *unfit = must(json_array());

    FOR_EACH(each, node->world.runners, node->world.n_runners) {
        const struct runner *runner = *each;
        _cleanup_free_ char *cause = find_cause(node, runner);

        if (cause)
            json_array_append_new(
                unfit,
                json_pack("{ss so sb sb sb}", "name", runner->name, "cause", json_text(cause),
                          "enrolled", runner->settings.runner.enrolled, "would_be_out",
                          runner->placement.side == SIDE_OUT || runner_is_enforced(runner),
                          "is_out", json_array_has_string(out_before, runner->id)));
    }
    return unfit;
}

static int run_child(void *shared, void *userdata) {
    const struct preview *preview = userdata;
    struct node *node = preview->node;
    _cleanup_json_ json_t *out_before = json_array();

    FOR_EACH(runner, node->world.runners, node->world.n_runners)
        if ((*runner)->placement.side == SIDE_OUT)
            json_array_append_new(out_before, json_text((*runner)->id));
    node_suppose_config(node, preview->config);

    _cleanup_json_ json_t *answer = must(
        json_pack("{ss so so so}", "mode", mode_name(node->world.settings->daemon.mode), "unfit",
                  list_unfit(node, out_before), "would_clean", cleanup_list_due(preview->cleanup),
                  "set_aside", cleanup_list_set_aside(preview->cleanup, NULL)));
    return json_dumpb(answer, shared, ANSWER_SIZE - 1, JSON_COMPACT) < ANSWER_SIZE ? 0 : -EFBIG;
}

static void on_done(void *shared, int result, void *userdata) {
    struct preview *preview = userdata;

    preview->result = result;
    replace_string(&preview->answer, result == 0 ? xstrdup(shared) : NULL);
    node_wake(preview->node);
}

static void begin(struct preview *preview, struct request *request) {
    _cleanup_(config_freep) struct config *config = NULL;
    _cleanup_free_ char *error = NULL;
    const json_t *saved = json_object_get(request->body, "config");

    if (!json_is_object(saved) || config_restore(saved, &config, &error) < 0) {
        request_refuse(request, HTTP_BAD_REQUEST, "%s", error ?: "it needs a \"config\"");
        return;
    }
    request->ticket = ++preview->ticket;
    preview->config = config;
    preview->result = -EINPROGRESS;
    task_start(preview->node->event,
               &(struct task_spec){.shared_size = ANSWER_SIZE,
                                   .timeout_usec = TIMEOUT_USEC,
                                   .run = run_child,
                                   .on_done = on_done,
                                   .userdata = preview},
               &preview->task);
    preview->config = NULL;
}

void handle_preview(struct api *api, struct request *request) {
    struct preview *preview = api->preview;

    if (!request->ticket) {
        if (api->node->is_ready && !preview->task)
            begin(preview, request);
    } else if (request->ticket != preview->ticket) {
        /* Another request has had its turn, and with it the answer. */
        request->ticket = 0;
        node_wake(api->node);
    } else if (preview->result == 0) {
        request_reply_text(request, HTTP_OK, JSON_CONTENT_TYPE, TAKE_PTR(preview->answer));
    } else if (preview->result != -EINPROGRESS) {
        request_refuse(request, HTTP_UNAVAILABLE, "cannot work it out: %s",
                       error_text(preview->result));
    }
}

struct preview *preview_new(struct node *node, struct cleanup *cleanup) {
    return xmemdup(&(struct preview){node, cleanup}, sizeof(struct preview));
}

void preview_free(struct preview *preview) {
    if (!preview)
        return;
    task_abandon(preview->task);
    free(preview->answer);
    free(preview);
}
