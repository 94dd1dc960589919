/* runner-health fleet: lists every runner that GitHub or Kubernetes knows, and checks that those
 * which a workflow needs are available. It asks no daemon, so it can run on any machine. */
#include <inttypes.h>
#include <stdio.h>

#include "cli/cli.h"
#include "cli/table.h"
#include "clients/github.h"
#include "clients/kubernetes.h"
#include "clients/labels.h"
#include "common/fields.h"
#include "hook/workflow.h"
#include "node/node.h"

#define SCALE_SET_LABEL "actions.github.com/scale-set-name"
/* Kubernetes's names have at most 253 characters. */
#define OBJECT_NAME_SIZE 256

enum fleet_state {
    FLEET_ONLINE,
    FLEET_BUSY,
    FLEET_OUT,
    FLEET_OFFLINE,
    FLEET_STARTING,
    FLEET_DEGRADED, /* a sick node that is not tainted */
    FLEET_STATE_COUNT,
};

static const char *const state_names[FLEET_STATE_COUNT] = {
    [FLEET_ONLINE] = "online",   [FLEET_BUSY] = "busy",         [FLEET_OUT] = "out",
    [FLEET_OFFLINE] = "offline", [FLEET_STARTING] = "starting", [FLEET_DEGRADED] = "degraded",
};

/* A runner, or a sick node. The strings are never NULL. */
struct row {
    char *name, *node, *cause;
    enum fleet_state state;
    json_t *labels;
};

static const struct field row_fields[] = {
    FIELD(struct row, "name", name),
    FIELD_ENUM(struct row, "state", state, state_names),
    FIELD(struct row, "labels", labels),
    FIELD(struct row, "node", node, .flags = FIELD_NULL_IF_EMPTY),
    FIELD(struct row, "cause", cause, .flags = FIELD_NULL_IF_EMPTY),
    {0},
};

struct fleet {
    struct row *rows;
    size_t n_rows;
    uint64_t counts[FLEET_STATE_COUNT];
    json_t *unmet; /* a sentence for each requirement that does not hold */
};

static const struct field count_fields[] = {
    FIELD(struct fleet, "online", counts[FLEET_ONLINE]),
    FIELD(struct fleet, "busy", counts[FLEET_BUSY]),
    FIELD(struct fleet, "out", counts[FLEET_OUT]),
    FIELD(struct fleet, "offline", counts[FLEET_OFFLINE]),
    FIELD(struct fleet, "starting", counts[FLEET_STARTING], .flags = FIELD_OMIT_EMPTY),
    FIELD(struct fleet, "degraded", counts[FLEET_DEGRADED], .flags = FIELD_OMIT_EMPTY),
    {0},
};

static const struct field fleet_fields[] = {
    FIELD_LIST(struct fleet, "runners", rows, n_rows, row_fields),
    FIELD_GROUP("counts", count_fields),
    FIELD(struct fleet, "unmet", unmet),
    {0},
};

static void fleet_done(struct fleet *fleet) {
    fields_release(fleet_fields, fleet);
}

/* Takes over `labels`. The node and the cause may be NULL. */
static void add_row(struct fleet *fleet, const char *name, enum fleet_state state, json_t *labels,
                    const char *node, const char *cause) {
    *ARRAY_APPEND(fleet->rows, fleet->n_rows) = (struct row){.name = xstrdup(name ?: ""),
                                                             .node = xstrdup(node ?: ""),
                                                             .cause = xstrdup(cause ?: ""),
                                                             .state = state,
                                                             .labels = labels};
}

/* A runner as GitHub lists it. */
struct listed_runner {
    char *name, status[16];
    bool is_busy;
    struct listed_label {
        char *name, type[16];
    } * labels;
    size_t n_labels;
};

static const struct field listed_label_fields[] = {
    FIELD(struct listed_label, "name", name),
    FIELD(struct listed_label, "type", type),
    {0},
};

static const struct field listed_runner_fields[] = {
    FIELD(struct listed_runner, "name", name),
    FIELD(struct listed_runner, "status", status),
    FIELD(struct listed_runner, "busy", is_busy),
    FIELD_LIST(struct listed_runner, "labels", labels, n_labels, listed_label_fields),
    {0},
};

/* Missing labels are the only sign on GitHub that we have taken a runner out. */
static bool lacks_our_labels(const struct settings *settings, const struct listed_runner *runner) {
    _cleanup_json_ json_t *ours = labels_parse(settings->github.labels);
    bool all_custom_are_ours = labels_have(ours, "*");

    FOR_EACH(label, runner->labels, runner->n_labels)
        if (all_custom_are_ours ? streq(label->type, "custom")
                                : labels_have(ours, label->name ?: ""))
            return false;
    return json_array_size(ours) > 0;
}

static void add_github_runner(struct fleet *fleet, const struct settings *settings,
                              const json_t *object) {
    struct listed_runner runner = {0};
    json_t *labels = json_array();

    fields_read(listed_runner_fields, &runner, object);
    FOR_EACH(label, runner.labels, runner.n_labels)
        json_array_append_new(labels, json_text(label->name ?: ""));

    enum fleet_state state = runner.is_busy ? FLEET_BUSY : FLEET_ONLINE;
    if (!streq(runner.status, "online"))
        state = FLEET_OFFLINE;
    else if (lacks_our_labels(settings, &runner))
        state = FLEET_OUT;
    add_row(fleet, runner.name, state, labels, NULL,
            state == FLEET_OUT ? "it has none of [github] labels" : NULL);
    fields_release(listed_runner_fields, &runner);
}

static int ask_github(struct fleet *fleet, const struct settings *settings,
                      struct trouble *trouble) {
    _cleanup_(github_done) struct github github = {0};
    _cleanup_json_ json_t *runners = NULL;
    const char *token = is_empty(getenv("GH_TOKEN")) ? getenv("GITHUB_TOKEN") : getenv("GH_TOKEN");
    const json_t *runner;
    size_t i;
    int r = github_init(&github, settings, trouble);

    github.only_reads = true;
    if (r >= 0 && !*settings->github.token_file && !*settings->github.app_id) {
        _cleanup_free_ char *copy = xstrdup(token ?: "");

        if (!*trim(copy) || strpbrk(trim(copy), WHITESPACE))
            return trouble_set(
                trouble, -ENOKEY,
                "a token is needed, in $GH_TOKEN, or in [github] token_file beside this url");
        github.token = xstrdup(trim(copy));
    }
    r = r ?: github_list_runners(&github, &runners);
    if (r < 0)
        return r;
    json_array_foreach(runners, i, runner)
        add_github_runner(fleet, settings, runner);
    return 0;
}

/* Returns an object with each of the items under its member at the path `key`. */
static json_t *index_by(const char *key, const json_t *items) {
    json_t *index = must(json_object()), *item;
    size_t i;

    json_array_foreach(items, i, item)
        json_object_set(index, object_string(item, key), item);
    return index;
}

static const json_t *find_condition(const json_t *node, const char *type) {
    return json_array_find(object_get(node, "status.conditions"), "type", type);
}

static bool condition_holds(const json_t *condition) {
    return streq(object_string(condition, "status"), "True");
}

/* Returns an object with the cause under the name of each runner that is out, or NULL. */
static json_t *runners_out_on(const json_t *node) {
    return json_loads(json_get_string(object_get(node, "metadata.annotations"), NODE_ANNOTATION), 0,
                      NULL);
}

struct listed_pod {
    char name[OBJECT_NAME_SIZE], uid[OBJECT_NAME_SIZE], scale_set[OBJECT_NAME_SIZE];
    char node[OBJECT_NAME_SIZE], phase[16];
    struct pod_owner {
        char uid[OBJECT_NAME_SIZE];
    } owners[1]; /* the pod's EphemeralRunner */
    size_t n_owners;
};

static const struct field pod_owner_fields[] = {FIELD(struct pod_owner, "uid", uid), {0}};
static const struct field pod_label_fields[] = {
    FIELD(struct listed_pod, SCALE_SET_LABEL, scale_set), {0}};
static const struct field pod_spec_fields[] = {FIELD(struct listed_pod, "nodeName", node), {0}};
static const struct field pod_status_fields[] = {FIELD(struct listed_pod, "phase", phase), {0}};

static const struct field pod_metadata_fields[] = {
    FIELD(struct listed_pod, "name", name),
    FIELD(struct listed_pod, "uid", uid),
    FIELD_GROUP("labels", pod_label_fields),
    FIELD_ARRAY(struct listed_pod, "ownerReferences", owners, n_owners, pod_owner_fields),
    {0},
};

static const struct field pod_fields[] = {
    FIELD_GROUP("metadata", pod_metadata_fields),
    FIELD_GROUP("spec", pod_spec_fields),
    FIELD_GROUP("status", pod_status_fields),
    {0},
};

static void add_pod(struct fleet *fleet, const json_t *object, const json_t *nodes_by_name,
                    const json_t *runners_by_uid) {
    struct listed_pod pod = {0};

    fields_read(pod_fields, &pod, object);
    const json_t *node = json_object_get(nodes_by_name, pod.node),
                 *runner = json_object_get(runners_by_uid, pod.owners[0].uid),
                 *ready = find_condition(node, "Ready");
    _cleanup_json_ json_t *out = runners_out_on(node);
    _cleanup_free_ char *runner_name = xasprintf(POD_NAME_PREFIX "%s", pod.uid);
    const char *cause = json_get_string(out, runner_name);
    enum fleet_state state = FLEET_OFFLINE;

    if (*cause)
        state = FLEET_OUT;
    else if (ready && !condition_holds(ready))
        cause = "its node is not ready";
    else if (streq(pod.phase, "Running"))
        state = *object_string(runner, "status.jobId") ? FLEET_BUSY : FLEET_ONLINE;
    else if (streq(pod.phase, "Pending"))
        state = FLEET_STARTING;
    add_row(fleet, pod.name, state, json_pack("[o]", json_text(pod.scale_set)), pod.node, cause);
}

/* A sick node gets a row of its own, since it may have no pod left to show that. Its runners on the
 * host have no pods either, so those that are out are taken from its annotation. */
static void add_node(struct fleet *fleet, const json_t *node) {
    const json_t *problem = find_condition(node, NODE_CONDITION), *cause;
    const char *name = object_string(node, "metadata.name"), *runner;
    bool is_tainted = json_array_find(object_get(node, "spec.taints"), "key", NODE_TAINT);
    _cleanup_json_ json_t *out = runners_out_on(node);
    _cleanup_free_ char *row_name = xasprintf("node/%s", name);

    if (condition_holds(problem) || is_tainted)
        add_row(fleet, row_name, is_tainted ? FLEET_OUT : FLEET_DEGRADED, json_array(), name,
                object_string(problem, "message"));
    json_object_foreach(out, runner, cause)
        if (!after_prefix(runner, POD_NAME_PREFIX))
            add_row(fleet, runner, FLEET_OUT, json_array(), name, json_string_value(cause));
}

static int ask_kubernetes(struct fleet *fleet, const struct settings *settings,
                          struct trouble *trouble) {
    const struct kubernetes api = {.settings = settings, .trouble = trouble};
    _cleanup_json_ json_t *nodes = NULL, *pods = NULL, *runners = NULL;
    int r = kubernetes_list(&api, "/api/v1/nodes?", &nodes)
                ?: kubernetes_list_in_namespaces(
                       &api, "/api/v1", "pods?labelSelector=actions-ephemeral-runner", &pods);
    const json_t *item;
    size_t i;

    if (r < 0)
        return r;
    /* A cluster without ARC has no EphemeralRunners, which is no error. */
    r = kubernetes_list_in_namespaces(&api, ARC_GROUP, "ephemeralrunners?", &runners);
    if (r < 0 && r != -ENOENT)
        return r;

    _cleanup_json_ json_t *nodes_by_name = index_by("metadata.name", nodes),
                          *runners_by_uid = index_by("metadata.uid", runners);
    json_array_foreach(nodes, i, item)
        add_node(fleet, item);
    json_array_foreach(pods, i, item)
        add_pod(fleet, item, nodes_by_name, runners_by_uid);
    return 0;
}

static int override(struct settings *settings, const char *section, const char *url) {
    _cleanup_free_ char *error = NULL;

    /* The config's credentials must not be sent to any server but the config's. */
    struct settings before = *settings;
    if (setting_assign(setting_find(section, "url"), url, settings, &error) < 0)
        return complain(EXIT_USAGE, "--%s: %s", section, error);
    if (!streq(before.github.url, settings->github.url))
        *settings->github.token_file = *settings->github.app_id = *settings->github.api_url = '\0';
    if (!streq(before.kubernetes.url, settings->kubernetes.url))
        *settings->kubernetes.token_file = '\0';
    return 0;
}

static int fetch(const struct arguments *arguments, struct fleet *fleet) {
    _cleanup_(config_freep) struct config *config = NULL;
    struct trouble trouble = {0};
    int status = load_visible_config(arguments, &config);

    if (status != 0)
        return status;

    struct settings *settings = &config->settings;
    if (arguments->github && arguments->kubernetes)
        return complain(EXIT_USAGE, "give --github or --kubernetes, not both");
    if (arguments->github || arguments->kubernetes)
        status = override(settings, arguments->github ? "github" : "kubernetes",
                          arguments->github ?: arguments->kubernetes);
    if (status != 0)
        return status;

    bool from_github = !arguments->kubernetes && *settings->github.url;
    if (!from_github && !*settings->kubernetes.url && is_empty(getenv("KUBERNETES_SERVICE_HOST")))
        return complain(EXIT_USAGE,
                        "there is nobody to ask; give --github URL or --kubernetes URL");
    /* With --label, those labels decide which runners count, and not the config's. */
    if (arguments->label)
        *settings->github.labels = '\0';
    if ((from_github ? ask_github : ask_kubernetes)(fleet, settings, &trouble) < 0)
        return complain(EXIT_UNKNOWN, "%s", trouble.text);
    return 0;
}

static bool has_labels(const struct row *row, const json_t *wanted) {
    FOR_EACH_LABEL(label, wanted)
        if (!labels_have(row->labels, label))
            return false;
    return true;
}

/* Drops the rows that lack one of the labels, and counts the others. */
static void keep_labelled(struct fleet *fleet, const json_t *wanted) {
    size_t count = 0;

    FOR_EACH(row, fleet->rows, fleet->n_rows) {
        if (!has_labels(row, wanted)) {
            fields_release(row_fields, row);
            continue;
        }
        fleet->counts[row->state]++;
        fleet->rows[count++] = *row;
    }
    fleet->n_rows = count;
}

#define ADD_UNMET(fleet, ...) json_array_append_new((fleet)->unmet, json_textf(__VA_ARGS__))

static void require_name(struct fleet *fleet, const char *name, const json_t *labels) {
    const struct row *found = NULL;

    FOR_EACH(row, fleet->rows, fleet->n_rows)
        if (strcasecmp(row->name, name) == 0)
            found = row;
    if (!found) {
        ADD_UNMET(fleet, "runner %s is not listed", name);
    } else if (found->state != FLEET_ONLINE && found->state != FLEET_BUSY) {
        ADD_UNMET(fleet, "runner %s is %s%s%s", name, state_names[found->state],
                  *found->cause ? ": " : "", found->cause);
    } else {
        FOR_EACH_LABEL(label, labels)
            if (!labels_have(found->labels, label))
                ADD_UNMET(fleet, "runner %s lacks the label %s", name, label);
    }
}

static void show_table(const struct fleet *fleet) {
    struct table table = TABLE("RUNNER", "STATE", "NODE", "LABELS", "CAUSE");
    _cleanup_text_ struct text summary = {0};

    for (enum fleet_state state = 0; state < FLEET_STATE_COUNT; state++)
        if (state <= FLEET_OFFLINE || fleet->counts[state] > 0)
            text_join(&summary, ", ", "%" PRIu64 " %s", fleet->counts[state], state_names[state]);
    printf("%s.\n", summary.data);
    FOR_EACH(row, fleet->rows, fleet->n_rows) {
        _cleanup_text_ struct text labels = {0};

        FOR_EACH_LABEL(label, row->labels)
            text_join(&labels, ",", "%s", label);
        table_add(&table, "%s", row->name);
        table_add(&table, "%s", state_names[row->state]);
        table_add(&table, "%s", *row->node ? row->node : "-");
        table_add(&table, "%s", labels.length ? labels.data : "-");
        table_add(&table, "%s", *row->cause ? row->cause : "-");
    }
    table_finish(&table);
}

static void show(const struct fleet *fleet, bool as_json) {
    if (as_json) {
        _cleanup_json_ json_t *result = fields_write(fleet_fields, fleet);

        print_json(result);
        return;
    }
    show_table(fleet);
    FOR_EACH_LABEL(reason, fleet->unmet) {
        if (getenv("GITHUB_ACTIONS"))
            workflow_annotate("error", "Runners not available", reason);
        else
            complain(0, "%s", reason);
    }
}

int command_fleet(const struct arguments *arguments) {
    _cleanup_json_ json_t *names = labels_parse(arguments->require ?: ""),
                          *labels = labels_parse(arguments->label ?: "");
    _cleanup_(fleet_done) struct fleet fleet = {.unmet = json_array()};
    uint64_t wanted = arguments->label ? 1 : 0;

    /* An unset variable in a workflow must not turn into a check that always passes. */
    if ((arguments->require && json_array_size(names) == 0) ||
        (arguments->label && json_array_size(labels) == 0))
        return complain(EXIT_USAGE, "--require and --label must not be empty");
    if (arguments->count && parse_u64(arguments->count, 10, &wanted) < 0)
        return complain(EXIT_USAGE, "--count needs a number, not \"%s\"", arguments->count);

    int status = fetch(arguments, &fleet);
    if (status != 0)
        return status;
    FOR_EACH_LABEL(name, names)
        require_name(&fleet, name, labels);
    keep_labelled(&fleet, labels);

    uint64_t available = fleet.counts[FLEET_ONLINE] + fleet.counts[FLEET_BUSY];
    if (available < wanted)
        ADD_UNMET(&fleet, "%" PRIu64 " of the %" PRIu64 " runners that are needed%s%s are online",
                  available, wanted, arguments->label ? " with " : "", arguments->label ?: "");
    show(&fleet, arguments->json);
    return json_array_size(fleet.unmet) > 0 ? EXIT_UNHEALTHY : EXIT_HEALTHY;
}
