/* Takes labels off a runner that is out, puts exactly those back, and keeps hardware labels true.
 * Which runner that is on GitHub comes from root's config alone, never from its .runner. */
#include "clients/labels.h"
#include "daemon/report/github-labels.h"
#include "node/view/job-variables.h"

static bool is_managed(const struct runner *runner) {
    return runner && (runner_is_tended(runner) || runner->placement.side == SIDE_OUT) &&
           runner->section && !runner->settings.runner.ephemeral && *runner->settings.github.url &&
           (*runner->settings.github.labels || *runner->settings.github.hardware_labels);
}

/* "out", "in" or, while that is in doubt, "as is". */
static json_t *plan_runner(struct reports *reports, struct runner *runner) {
    const struct settings *settings = &runner->settings;
    enum side side = runner->placement.side;
    _cleanup_json_ json_t *hardware = side == SIDE_IN && *settings->github.hardware_labels
                                          ? job_hardware_variables(reports->node, runner)
                                          : NULL;

    if (side == SIDE_AS_IS)
        return json_pack("{ss}", "wish", "as is");
    return must(json_pack(
        "{ss ss ss ss ss so}", "wish", side == SIDE_OUT ? "out" : "in", "url", settings->github.url,
        "name", *settings->github.runner_name ? settings->github.runner_name : runner->name,
        "labels", settings->github.labels, "templates", settings->github.hardware_labels,
        "hardware", labels_expand(settings->github.hardware_labels, hardware)));
}

static json_t *plan(struct reports *reports, const json_t *receipt) {
    _cleanup_json_ json_t *order = json_object();
    const json_t *page;
    const char *name;

    json_object_foreach((json_t *)receipt, name, page)
        json_object_set_new(order, name, json_pack("{ss}", "wish", "undo"));
    FOR_EACH(runner, reports->node->world.runners, reports->node->world.n_runners)
        if (is_managed(*runner))
            json_object_set_new(order, (*runner)->name, plan_runner(reports, *runner));
    return json_object_size(order) > 0 ? TAKE_PTR(order) : NULL;
}

/* A runner's section may be gone, or name another place by now. Credentials are used for the place
 * in a receipt only if they are meant for the same API. */
static int find_settings(const struct delivery *delivery, const char *name, const json_t *page,
                         struct settings *ret) {
    const struct node *node = delivery->reports->node;
    const struct runner *runner = world_find_runner(&node->world, name);
    struct github now;

    *ret = runner ? runner->settings : *node->world.settings;
    if (github_init(&now, ret, &(struct trouble){0}) < 0 ||
        !streq(now.url.api, json_get_string(page, "api")))
        return -EXDEV;
    COPY_STRING(ret->github.url, json_get_string(page, "url"));
    return 0;
}

/* Runners mostly share their credentials, and an App's token costs two calls. */
struct connection {
    struct settings settings;
    struct github github;
    bool is_refused; /* so that a revoked token is not tried for each runner */
};

static int connect_as(struct connection *connection, const struct settings *settings,
                      struct trouble *trouble) {
    const struct settings *old = &connection->settings;
    bool is_same = streq(old->github.url, settings->github.url) &&
                   streq(old->github.api_url, settings->github.api_url) &&
                   streq(old->github.token_file, settings->github.token_file) &&
                   streq(old->github.app_id, settings->github.app_id);

    connection->settings = *settings;
    if (is_same)
        return connection->is_refused ? -EKEYREJECTED : 0;
    connection->is_refused = false;
    github_done(&connection->github);
    return github_init(&connection->github, &connection->settings, trouble);
}

static int undo(struct delivery *delivery, struct connection *connection, const char *name,
                json_t *page) {
    _cleanup_json_ json_t *order = json_pack("{ss}", "wish", "undo");
    struct settings settings;
    int r = 0;

    if (labelling_has_changes(page) && find_settings(delivery, name, page, &settings) < 0) {
        _cleanup_free_ char *labels = json_dumps(json_object_get(page, "removed"), 0);

        return trouble_set(
            &delivery->trouble, -EXDEV,
            "runner %s still lacks %.150s; put the [github] settings for %s back until it has them",
            name, labels, json_get_string(page, "url"));
    }
    if (labelling_has_changes(page))
        r = connect_as(connection, &settings, &delivery->trouble)
                ?: labelling_carry_out(
                       &(struct labelling){delivery, &connection->github, name, order, page});
    if (r >= 0)
        json_object_del(delivery->receipt, name);
    return r;
}

static int deal_with(struct delivery *delivery, struct connection *connection, const char *name,
                     const json_t *order) {
    const struct runner *runner = world_find_runner(&delivery->reports->node->world, name);
    json_t *page = json_object_get(delivery->receipt, name);
    const char *wish = json_get_string(order, "wish");

    if (streq(wish, "as is"))
        return 0;
    if (page && (!streq(json_get_string(page, "url"), json_get_string(order, "url")) ||
                 !streq(json_get_string(page, "name"), json_get_string(order, "name")))) {
        int r = undo(delivery, connection, name, page);
        if (r < 0)
            return r;
        page = NULL;
    }
    if (streq(wish, "undo"))
        return 0;

    int r = connect_as(connection, &runner->settings, &delivery->trouble);
    if (r < 0)
        return r;
    if (!page) {
        page = json_pack("{ss ss}", "url", json_get_string(order, "url"), "name",
                         json_get_string(order, "name"));
        json_object_set_new(delivery->receipt, name, page);
    }
    json_object_set_new(page, "api", json_text(connection->github.url.api));

    struct labelling labelling = {delivery, &connection->github, name, order, page};
    return labelling_is_settled(&labelling, runner->settings.github.interval_usec)
               ? 0
               : labelling_carry_out(&labelling);
}

static int apply(struct delivery *delivery) {
    _cleanup_free_ struct connection *connection = xcalloc(1, sizeof(*connection));
    struct trouble first = {0};
    bool is_unsaved = false;
    const json_t *order;
    const char *name;
    int result = 0;

    json_object_foreach((json_t *)delivery->order, name, order) {
        int r = deal_with(delivery, connection, name, order);

        is_unsaved |= r == -EINPROGRESS;
        connection->is_refused |= r == -EKEYREJECTED;
        if (r < 0 && r != -EINPROGRESS && (result == 0 || r == -EDQUOT)) {
            result = r;
            first = delivery->trouble;
        }
        if (r == -EDQUOT || r == -ETIMEDOUT)
            break;
    }
    github_done(&connection->github);
    delivery->trouble = first;
    return is_unsaved && result != -EDQUOT && result != -ETIMEDOUT ? -EINPROGRESS : result;
}

/* Each runner has its own time, which apply() keeps. */
static uint64_t refresh_usec(const struct settings *settings) {
    return settings->github.interval_usec / 4;
}

const struct orchestrator orchestrator_github = {
    .name = "github",
    .timeout_usec = 30 * USEC_PER_MINUTE,
    .last_retry_usec = 15 * USEC_PER_MINUTE,
    .plan = plan,
    .refresh_usec = refresh_usec,
    .apply = apply,
};
