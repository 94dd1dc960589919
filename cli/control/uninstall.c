/* runner-health uninstall: what the chart's hook runs once Helm has deleted a release.
 *
 * By then no daemon may write to the cluster, so nothing can come back, and nothing depends on a
 * daemon that answers. We take our marks off the release's Nodes, and give each Node a Job that
 * runs this command again, on the host's folders. A node that is down runs its Job when it returns.
 */
#include <stdio.h>
#include <sys/file.h>

#include "cli/cli.h"
#include "clients/kubernetes.h"
#include "common/clock.h"
#include "common/file.h"
#include "node/storage/state.h"

#define JOBS "/apis/batch/v1/namespaces/%s/jobs"
/* Time for a daemon's pod to end, also on a node that has only just come back. */
#define LOCK_LIMIT_USEC (2 * USEC_PER_MINUTE)
#define JOBS_LIMIT_USEC USEC_PER_MINUTE
#define POLL_USEC (250 * USEC_PER_MSEC)

static int remove_published(const char *path) {
    _cleanup_free_ char *spare = state_spare_path(path);

    unlink(spare);
    return unlink(path) < 0 && errno != ENOENT ? negative_errno() : 0;
}

/* Latches and the history stay, for a later installation. Nothing reads them until then. */
static int forget_holds(const char *folder) {
    _cleanup_free_ char *path = xasprintf("%s/" STATE_FILE, folder);
    _cleanup_json_ json_t *state = NULL;

    if (state_read_file(path, &state) < 0)
        return 0;
    json_object_del(json_object_get(state, "policy"), "holds");
    json_object_del(state, STATE_REQUESTS_KEY);
    return state_write(path, state, 0600);
}

static int clean_host(const struct arguments *arguments) {
    const char *folder = arguments->state_dir;
    _cleanup_free_ char *lock = xasprintf("%s/" STATE_LOCK_FILE, folder),
                        *lasting = xasprintf("%s/" PUBLIC_FILE, folder),
                        *beside_socket = xasprintf("%s" PUBLIC_SUFFIX, arguments->socket_path);
    _cleanup_close_ int fd = open(lock, O_RDWR | O_CREAT | O_CLOEXEC | O_NOFOLLOW, 0600);
    uint64_t limit_usec = now_usec() + MIN(arguments->timeout_usec, LOCK_LIMIT_USEC);

    if (fd < 0)
        return complain(EXIT_UNKNOWN, "cannot open %s: %s", lock, error_text(negative_errno()));
    for (; flock(fd, LOCK_EX | LOCK_NB) < 0; sleep_usec(POLL_USEC))
        if (now_usec() >= limit_usec)
            return complain(EXIT_HEALTHY, "a daemon is using %s, so its holds stay", folder);

    int r = remove_published(beside_socket) ?: remove_published(lasting) ?: forget_holds(folder);
    if (r < 0)
        return complain(EXIT_UNKNOWN, "cannot lift the holds in %s: %s", folder, error_text(r));
    return EXIT_HEALTHY;
}

struct removal {
    struct kubernetes api;
    const char *release;
    char *namespace; /* escaped for a URL */
    json_t *job;
    bool has_other_release;
    struct string_list awaited_jobs;
    int status;
};

static void removal_done(struct removal *removal) {
    free(removal->namespace);
    json_decref(removal->job);
    string_list_done(&removal->awaited_jobs);
}

/* What has gone meanwhile needs no cleaning. After any other failure we go on with the rest. */
static void note_result(struct removal *removal, const char *what, int result) {
    if (result < 0 && result != -ENOENT)
        removal->status = complain(EXIT_UNKNOWN, "%s: %s", what, removal->api.trouble->text);
}

static bool is_of_release(const struct removal *removal, const json_t *node) {
    return streq_ptr(node_annotation(node, RELEASE_ANNOTATION), removal->release);
}

static bool is_of_other_release(const struct removal *removal, const json_t *node) {
    return node_annotation(node, RELEASE_ANNOTATION) && !is_of_release(removal, node);
}

static int start_job(struct removal *removal, const json_t *node) {
    const json_t *ready = json_array_find(object_get(node, "status.conditions"), "type", "Ready");
    json_t *body = json_deep_copy(removal->job);
    _cleanup_json_ json_t *job = NULL;

    json_object_set(object_get(body, "spec.template.spec"), "nodeName",
                    object_get(node, "metadata.name"));

    int r = kubernetes_call(&removal->api, (struct kubernetes_call){.method = "POST", .body = body},
                            &job, JOBS, removal->namespace);
    if (r >= 0 && streq(json_get_string(ready, "status"), "True"))
        string_list_addf(&removal->awaited_jobs, "%s", object_string(job, "metadata.name"));
    return r;
}

static int erase_marks(const json_t *node, void *userdata) {
    const struct removal *removal = userdata;
    _cleanup_json_ json_t *annotations = node_annotations_to_erase(node);

    return is_of_other_release(removal, node)
               ? 0
               : node_update(&removal->api, node, annotations, false);
}

/* The release's annotation goes last, so that a second try still finds a Node that we failed on. */
static int clean_node(struct removal *removal, const json_t *listed) {
    _cleanup_json_ json_t *node = NULL;

    return start_job(removal, listed) ?: node_set_condition(&removal->api, listed, NULL) ?:
           node_change(&removal->api, object_string(listed, "metadata.name"), erase_marks, removal, &node);
}

static void clean_nodes(struct removal *removal, const json_t *nodes) {
    const json_t *node;
    size_t i;

    json_array_foreach(nodes, i, node)
        removal->has_other_release |= is_of_other_release(removal, node);
    json_array_foreach(nodes, i, node) {
        const char *name = object_string(node, "metadata.name");
        _cleanup_json_ json_t *fresh = NULL;
        struct node_condition condition;

        if (is_of_release(removal, node))
            note_result(removal, name, clean_node(removal, node));
        /* `kubectl annotate nodes --all` leaves a request on the nodes that have no daemon. */
        else if (!removal->has_other_release && node_annotation(node, REQUEST_ANNOTATION) &&
                 !node_condition_read(node, &condition))
            note_result(removal, name,
                        node_change(&removal->api, name, erase_marks, removal, &fresh));
    }
}

/* Releases in one namespace share the Leases. One that is free is made again when it is needed. */
static void delete_leases(struct removal *removal, const json_t *nodes) {
    _cleanup_free_ char *path = xasprintf(LEASES "?labelSelector=", removal->namespace);
    _cleanup_json_ json_t *leases = NULL;
    const json_t *lease, *node;
    size_t i, j;

    note_result(removal, "the Leases", kubernetes_list(&removal->api, path, &leases));
    json_array_foreach(leases, i, lease) {
        const char *name = object_string(lease, "metadata.name");
        bool stays = !after_prefix(name, LEASE_PREFIX);

        json_array_foreach(nodes, j, node)
            stays |= is_of_other_release(removal, node) &&
                     streq(object_string(node, "metadata.name"),
                           object_string(lease, "spec.holderIdentity"));
        if (stays)
            continue;

        int r = kubernetes_call(
            &removal->api,
            (struct kubernetes_call){
                .method = "DELETE",
                .body = json_pack("{s{ss}}", "preconditions", "resourceVersion",
                                  object_string(lease, "metadata.resourceVersion"))},
            NULL, LEASES "/%s", removal->namespace, name);
        note_result(removal, name, r == -EAGAIN ? 0 : r);
    }
}

/* The operator's next step may be to delete the namespace, and the Jobs with it. A Job that has
 * succeeded is deleted by its own time to live. */
static void await_jobs(struct removal *removal) {
    uint64_t limit_usec = now_usec() + JOBS_LIMIT_USEC;

    FOR_EACH(name, removal->awaited_jobs.items, removal->awaited_jobs.count)
        for (;; sleep_usec(POLL_USEC)) {
            _cleanup_json_ json_t *job = NULL;
            int r = kubernetes_call(&removal->api, (struct kubernetes_call){0}, &job, JOBS "/%s",
                                    removal->namespace, *name);

            note_result(removal, *name, r);
            if (r < 0 || object_get(job, "status.succeeded"))
                break;
            if (now_usec() >= limit_usec) {
                removal->status =
                    complain(EXIT_UNKNOWN, "the Job %s has not yet lifted the holds on %s", *name,
                             object_string(job, "spec.template.spec.nodeName"));
                break;
            }
        }
}

static int clean_cluster(const struct arguments *arguments, const struct settings *settings) {
    const char *release = arguments->operand;
    _cleanup_free_ char *namespace = xstrndup(release, strcspn(release, "/"));
    _cleanup_(removal_done) struct removal removal = {
        .api = {.settings = settings, .trouble = &(struct trouble){.text = ""}},
        .release = release,
        .namespace = http_escape(namespace),
        .job = json_loads(arguments->job, 0, NULL),
    };
    _cleanup_json_ json_t *nodes = NULL;

    if (!*namespace || streq(namespace, release))
        return complain(EXIT_USAGE, "name the release as NAMESPACE/NAME, not \"%s\"", release);
    if (!json_is_object(object_get(removal.job, "spec.template.spec")))
        return complain(EXIT_USAGE, "--job needs a Job in JSON, with spec.template.spec");
    if (kubernetes_list(&removal.api, "/api/v1/nodes?labelSelector=", &nodes) < 0)
        return complain(EXIT_UNKNOWN, "cannot list the Nodes: %s", removal.api.trouble->text);
    clean_nodes(&removal, nodes);
    delete_leases(&removal, nodes);
    await_jobs(&removal);
    return removal.status;
}

int command_uninstall(const struct arguments *arguments) {
    _cleanup_(config_freep) struct config *config = NULL;

    if (arguments->state_dir && !arguments->operand && !arguments->job)
        return clean_host(arguments);
    if (arguments->state_dir || !arguments->operand || !arguments->job)
        return complain(EXIT_USAGE, "uninstall needs either RELEASE and --job, or --state-dir");
    return load_config(arguments->config_path, &config)
               ?: clean_cluster(arguments, &config->settings);
}
