#include "hook/job.h"

#include <stdio.h>

#include "common/calls.h"
#include "common/file.h"
#include "common/product.h"
#include "config/variables.h"
#include "hook/ask.h"
#include "hook/pod.h"
#include "hook/published.h"
#include "hook/workflow.h"
#include "model/actions.h"

#define ENV_FILE_VARIABLE "RUNNER_GPU_ENV_FILE"

/* The daemon answers within our patience, if only to say that it needs longer. */
#define PATIENCE_USEC USEC_PER_SEC
#define ANSWER_USEC (8 * USEC_PER_SEC)
/* The runner puts no limit on a hook, so we set one above the longest [cleanup] wait and [job] wait
 * together. */
#define TOTAL_USEC (50 * USEC_PER_MINUTE)
/* How long a daemon that has gone away is given to come back. */
#define RESTART_USEC (3 * USEC_PER_SEC)

/* A step's script lies in the runner's temporary folder or in its actions' folder, and a hook's
 * script does not. The command line of the worker's child shows which kind is running us. */
static bool is_called_from_step(void) {
    _cleanup_text_ struct text arguments = {0};
    const char *folder = getenv("RUNNER_TEMP");
    struct process worker;
    pid_t child;

    if (is_empty(folder) || process_find_ancestor(getppid(), WORKER_NAME, &worker, &child) < 0 ||
        child == 0 || process_read_file(child, "cmdline", &arguments) < 0)
        return false;

    _cleanup_free_ char *work = path_dirname(folder), *actions = xasprintf("%s/_actions", work);
    for (size_t at = 0; at < arguments.length; at += strlen(arguments.data + at) + 1)
        if (path_is_within(arguments.data + at, folder) ||
            path_is_within(arguments.data + at, actions))
            return true;
    return false;
}

/* The value of "from_step". The variables that the started hook exports reach steps and no hook, so
 * seeing one raises a doubt. Null says so, and the daemon then does not clean up. */
static json_t *describe_origin(void) {
    if (is_called_from_step())
        return json_true();
    return getenv(ENV_FILE_VARIABLE) ? json_null() : json_false();
}

/* Only the listed variables are sent, because a hook's environment can hold the job's tokens. */
static json_t *describe_job(void) {
    static const char *const fields[][2] = {
        {"runner_name", "RUNNER_NAME"},
        {"workspace", "GITHUB_WORKSPACE"},
        {"repository", "GITHUB_REPOSITORY"},
        {"run_id", "GITHUB_RUN_ID"},
        {"run_attempt", "GITHUB_RUN_ATTEMPT"},
        {"workflow", "GITHUB_WORKFLOW"},
        {"job", "GITHUB_JOB"},
        {"event_name", "GITHUB_EVENT_NAME"},
        {"actor", "GITHUB_ACTOR"},
        {"server_url", "GITHUB_SERVER_URL"},
        {"tracking_id", "RUNNER_TRACKING_ID"},
    };
    json_t *job = must(json_pack("{so}", "from_step", describe_origin()));

    for (size_t i = 0; i < ELEMENTSOF(fields); i++)
        json_object_set_new(job, fields[i][0], json_textf("%.1000s", getenv(fields[i][1]) ?: ""));
    if (is_empty(getenv("GITHUB_WORKSPACE"))) {
        _cleanup_free_ char *here = getcwd(NULL, 0);
        json_object_set_new(job, "workspace", json_text(here));
    }
    return job;
}

static int ask_patiently(const char *socket_path, bool is_start, json_t **ret) {
    const char *route = is_start ? "/v1/jobs/started" : "/v1/jobs/completed";
    _cleanup_json_ json_t *job = describe_job();
    uint64_t started_usec = now_usec(), lost_usec = 0;
    char told[16] = ""; /* the start of the last reason; its figures change, but not its check */

    for (uint64_t waited_usec = 0; waited_usec < TOTAL_USEC;
         waited_usec = now_usec() - started_usec) {
        _cleanup_json_ json_t *reply = NULL;

        fields_write_into(job, patience_fields,
                          &(struct patience){.patience_msec = PATIENCE_USEC / USEC_PER_MSEC,
                                             .waited_msec = waited_usec / USEC_PER_MSEC});
        int status = ask_daemon(socket_path, route, job, ANSWER_USEC, &reply);

        /* A daemon that goes away in mid-request is most likely being restarted. */
        if (!lost_usec && (status == -ECONNRESET || status == REPLY_UNAVAILABLE))
            lost_usec = now_usec();
        if (lost_usec && (status < 0 || status == REPLY_UNAVAILABLE) &&
            now_usec() < lost_usec + RESTART_USEC) {
            sleep_usec(50 * USEC_PER_MSEC);
            continue;
        }
        if (status != REPLY_WAITING) {
            *ret = TAKE_PTR(reply);
            return status;
        }
        _cleanup_free_ char *reason = ask_read_wait_reason(reply);
        if (!is_empty(reason) && strncmp(reason, told, sizeof(told) - 1) != 0) {
            workflow_print("%s %s", is_start ? "waiting for a fault to pass:" : "cleaning up",
                           reason);
            fflush(stdout);
            COPY_STRING(told, reason);
        }
    }
    return -ETIMEDOUT;
}

/* Unless the variables select GPUs already, adds those by which the runner itself selects them. */
static void add_own_masks(json_t *container_variables) {
    static const char *const masks[] = {ROCR_VARIABLE, HIP_VARIABLE, CUDA_VARIABLE};

    FOR_EACH(name, masks, ELEMENTSOF(masks))
        if (json_object_get(container_variables, *name))
            return;
    FOR_EACH(name, masks, ELEMENTSOF(masks))
        if (getenv(*name))
            json_object_set_new(container_variables, *name, json_text(getenv(*name)));
}

/* Gives the job its variables, and its containers their file of variables. Either may be NULL. */
static void export_variables(json_t *variables, json_t *container_variables) {
    _cleanup_json_ json_t *for_container = must(json_object());

    json_object_update(for_container, container_variables);
    pod_add_isolation(for_container);
    add_own_masks(for_container);
    pod_offer_command();
    _cleanup_free_ char *env_file = workflow_write_env_file(for_container);

    if (env_file && json_object_size(variables) > 0)
        json_object_set_new(variables, ENV_FILE_VARIABLE, json_text(env_file));

    int r = workflow_export(variables);
    if (r < 0) {
        _cleanup_free_ char *text =
            xasprintf("The job's GPU variables could not be written: %s.", error_text(r));
        workflow_annotate("warning", WARNING_TITLE, text);
    }
}

static int refuse_without_daemon(const struct last_known_runner *runner, const char *trouble) {
    _cleanup_free_ char *opening = runner->obstacle.is_hold
                                       ? xasprintf(REFUSED_FOR_HOLD, runner->name)
                                       : xasprintf(REFUSED_FOR_FAULT, runner->name);
    _cleanup_free_ char *text =
        xasprintf("%s Cause: %s. runner-health does not answer (%s), so this is its last word.",
                  opening, runner->obstacle.cause, trouble);

    workflow_annotate("error", REFUSAL_TITLE, text);
    return EXIT_UNHEALTHY;
}

/* Our own failure lets a job run, but a hold or a latch outlives the daemon. */
static int do_without_daemon(const char *socket_path, bool is_start, const char *trouble) {
    _cleanup_json_ json_t *published = is_start ? published_read(socket_path) : NULL;
    struct last_known_runner runner = published_find_own_runner(published);

    if (runner.obstacle.cause)
        return refuse_without_daemon(&runner, trouble);

    _cleanup_free_ char *text =
        xasprintf("runner-health gave no verdict at %s (%s), so %s.", socket_path, trouble,
                  is_start ? "the job runs unchecked" : "the node was not checked after the job");
    workflow_annotate("warning", WARNING_TITLE, text);
    if (is_start)
        export_variables(runner.env, runner.container_env);
    return EXIT_HEALTHY;
}

static void show_reply(const json_t *reply) {
    const char *level, *title, *text;
    json_t *item;
    size_t i;

    json_array_foreach(json_object_get(reply, "log"), i, item)
        workflow_print("%s", json_string_value(item) ?: "");
    json_array_foreach(json_object_get(reply, "annotations"), i, item)
        if (json_unpack(item, "{ss ss ss}", "level", &level, "title", &title, "text", &text) == 0)
            workflow_annotate(level, title, text);
    workflow_summarise(json_object_get(reply, "summary"));
}

int job_hook_run(const char *socket_path, bool is_start) {
    _cleanup_json_ json_t *reply = NULL;
    int status = ask_patiently(socket_path, is_start, &reply);

    if (status != REPLY_DONE)
        return do_without_daemon(socket_path, is_start, ask_explain_failure(status, reply));
    show_reply(reply);
    if (!is_start)
        return EXIT_HEALTHY;
    pod_refresh_files(json_object_get(reply, "files"));
    export_variables(json_object_get(reply, "env"), json_object_get(reply, "container_env"));
    return json_is_false(json_object_get(reply, "proceed")) ? EXIT_UNHEALTHY : EXIT_HEALTHY;
}
