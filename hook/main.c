/* runner-health-hook: what the hook scripts and a unit's gate run. */
#include <getopt.h>
#include <stdio.h>

#include "common/file.h"
#include "common/product.h"
#include "common/quantity.h"
#include "hook/ask.h"
#include "hook/env.h"
#include "hook/last-known.h"
#include "hook/pod.h"
#include "hook/published.h"
#include "hook/wait.h"
#include "hook/workflow.h"
#include "model/actions.h"

#define ENV_FILE_VARIABLE "RUNNER_GPU_ENV_FILE"

/* The daemon answers within our patience, if only to say that it needs longer. */
#define PATIENCE_USEC USEC_PER_SEC
#define ANSWER_USEC (8 * USEC_PER_SEC)
/* Above the longest [cleanup] wait and [job] wait together. The runner itself puts no limit on a
 * hook. */
#define TOTAL_USEC (50 * USEC_PER_MINUTE)
#define RESTART_USEC (3 * USEC_PER_SEC)

static const char usage[] =
    "Usage: runner-health-hook started|completed [OPTION]...\n"
    "       runner-health-hook wait [OPTION]... [RUNNER]\n"
    "       runner-health-hook env [--require NEEDS]\n"
    "Ask runner-healthd for a verdict. Without one, it warns and exits 0,\n"
    "unless the runner was last out for a hold or a latch.\n"
    "\n"
    "  --socket PATH       default: $" SOCKET_VARIABLE ", or " DEFAULT_SOCKET_PATH "\n"
    "  --timeout TIME      wait: give up after this long\n"
    "  --gate              wait: answer at once, for a unit's ExecCondition=\n"
    "  --pod-info DIR      wait: then write the files of /etc/podinfo there\n"
    "  --require NEEDS     env: exit 1 unless they are met, as in arch=gfx942,gpus>=2\n"
    "  --refusal-status N  exit with N, not 1, when the answer is no\n"
    "  --help              show this text\n"
    "  --version           show the version\n";

/* The runner runs a step from its temporary or its actions' folder, and a hook from where it is. */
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

/* Only these: a hook's environment can hold the job's tokens. */
static json_t *describe_job(void) {
    static const char *const fields[][2] = {
        {"runner_name", "RUNNER_NAME"},
        {"workspace", "GITHUB_WORKSPACE"},
        {"repository", "GITHUB_REPOSITORY"},
        {"run_id", "GITHUB_RUN_ID"},
        {"run_attempt", "GITHUB_RUN_ATTEMPT"},
        {"workflow", "GITHUB_WORKFLOW"},
        {"job", "GITHUB_JOB"},
        {"server_url", "GITHUB_SERVER_URL"},
        {"tracking_id", "RUNNER_TRACKING_ID"},
    };
    /* What the started hook exports reaches steps, and no hook. It is enough to withhold cleanup.
     */
    bool sees_exports = getenv(ENV_FILE_VARIABLE);
    json_t *job = must(json_pack("{so sI}", "from_step",
                                 is_called_from_step() ? json_true()
                                 : sees_exports        ? json_null()
                                                       : json_false(),
                                 "patience_ms", (json_int_t)(PATIENCE_USEC / USEC_PER_MSEC)));

    for (size_t i = 0; i < ELEMENTSOF(fields); i++)
        json_object_set_new(job, fields[i][0], json_textf("%.1000s", getenv(fields[i][1]) ?: ""));
    if (!*json_get_string(job, "workspace")) {
        _cleanup_free_ char *here = getcwd(NULL, 0);
        json_object_set_new(job, "workspace", json_text(here));
    }
    return job;
}

static int ask_patiently(const char *socket_path, bool is_start, json_t **ret) {
    const char *route = is_start ? "/v1/jobs/started" : "/v1/jobs/completed";
    _cleanup_json_ json_t *job = describe_job();
    uint64_t started_usec = now_usec(), lost_usec = 0;
    char told[16] = ""; /* the start of the last reason, which tells one check from another */

    for (uint64_t waited_usec = 0; waited_usec < TOTAL_USEC;
         waited_usec = now_usec() - started_usec) {
        _cleanup_json_ json_t *reply = NULL;

        json_object_set_new(job, "waited_ms",
                            json_integer((json_int_t)(waited_usec / USEC_PER_MSEC)));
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
        const char *reason = json_get_string(reply, "waiting");
        if (*reason && strncmp(reason, told, sizeof(told) - 1) != 0) {
            workflow_print("%s %s", is_start ? "waiting for a fault to pass:" : "cleaning up",
                           reason);
            fflush(stdout);
            COPY_STRING(told, reason);
        }
    }
    return -ETIMEDOUT;
}

static void export_variables(const json_t *reply) {
    _cleanup_json_ json_t *for_container = json_copy_object(reply, "container_env");

    pod_refresh_files(json_object_get(reply, "files"));
    pod_add_isolation(for_container);
    add_own_masks(for_container);
    pod_offer_command();
    _cleanup_free_ char *env_file = workflow_write_env_file(for_container);
    json_t *variables = json_object_get(reply, "env");

    if (env_file && json_object_size(variables) > 0)
        json_object_set_new(variables, ENV_FILE_VARIABLE, json_text(env_file));

    int r = workflow_export(variables);
    if (r < 0) {
        _cleanup_free_ char *text =
            xasprintf("The job's GPU variables could not be written: %s.", error_text(r));
        workflow_annotate("warning", WARNING_TITLE, text);
    }
}

/* Our own failure lets a job run, but a hold or a latch outlives it. */
static int do_without_daemon(const char *socket_path, bool is_start, const char *trouble) {
    _cleanup_json_ json_t *published = is_start ? published_read(socket_path) : NULL;
    json_t *runner = published_find_own_runner(published);
    const char *name = json_get_string(runner, "name"),
               *obstacle = runner ? published_find_obstacle(published, name) : NULL;
    _cleanup_free_ char *text =
        obstacle
            ? xasprintf("The node of runner %s is at fault, not your change. Re-run the job. "
                        "Cause: %s. runner-health does not answer (%s), so this is its last word.",
                        name, obstacle, trouble)
            : xasprintf("runner-health gave no verdict at %s (%s), so %s.", socket_path, trouble,
                        is_start ? "the job runs unchecked"
                                 : "the node was not checked after the job");

    workflow_annotate(obstacle ? "error" : "warning", obstacle ? REFUSAL_TITLE : WARNING_TITLE,
                      text);
    if (is_start && !obstacle)
        export_variables(last_known_variables(runner));
    return obstacle ? EXIT_UNHEALTHY : EXIT_HEALTHY;
}

static int run_hook(const char *socket_path, bool is_start) {
    _cleanup_json_ json_t *reply = NULL;
    int status = ask_patiently(socket_path, is_start, &reply);
    const json_t *item;
    size_t i;

    if (status != REPLY_DONE)
        return do_without_daemon(socket_path, is_start,
                                 status < 0 ? error_text(status) : json_get_string(reply, "error"));
    json_array_foreach(json_object_get(reply, "log"), i, item)
        workflow_print("%s", json_string_value(item) ?: "");
    json_array_foreach(json_object_get(reply, "annotations"), i, item)
        workflow_annotate(json_get_string(item, "level"), json_get_string(item, "title"),
                          json_get_string(item, "text"));
    workflow_summarise(json_object_get(reply, "summary"));
    if (!is_start)
        return EXIT_HEALTHY;
    export_variables(reply);
    return json_is_false(json_object_get(reply, "proceed")) ? EXIT_UNHEALTHY : EXIT_HEALTHY;
}

static int misuse(const char *problem) {
    fprintf(stderr, "runner-health-hook: %s%ssee `runner-health-hook --help`\n", problem,
            *problem ? "; " : "");
    return EXIT_USAGE;
}

int main(int argc, char **argv) {
    static const struct option known[] = {
        {"socket", required_argument, NULL, 's'},
        {"timeout", required_argument, NULL, 't'},
        {"gate", no_argument, NULL, 'g'},
        {"refusal-status", required_argument, NULL, 'r'},
        {"pod-info", required_argument, NULL, 'p'},
        {"require", required_argument, NULL, 'q'},
        {"help", no_argument, NULL, 'h'},
        {"version", no_argument, NULL, 'v'},
        {0},
    };
    struct wait_options options = {.timeout_usec = USEC_NEVER};
    uint64_t refusal_status = EXIT_UNHEALTHY;
    const char *needs = NULL;

    for (int option; (option = getopt_long(argc, argv, "h", known, NULL)) >= 0;)
        switch (option) {
        case 's':
            options.socket_path = optarg;
            break;
        case 't':
            if (parse_duration(optarg, &options.timeout_usec) < 0)
                return misuse("--timeout needs a time such as 30s");
            break;
        case 'p':
            options.pod_info = optarg;
            break;
        case 'q':
            needs = optarg;
            break;
        case 'g':
            options.is_gate = true;
            break;
        case 'r':
            if (parse_u64(optarg, 10, &refusal_status) < 0 || refusal_status > 255)
                return misuse("--refusal-status needs a number up to 255");
            break;
        case 'h':
            fputs(usage, stdout);
            return EXIT_HEALTHY;
        case 'v':
            puts("runner-health-hook " PRODUCT_VERSION);
            return EXIT_HEALTHY;
        default:
            return misuse("");
        }

    const char *command = optind < argc ? argv[optind++] : "";
    bool is_wait = streq(command, "wait");
    if ((!is_wait && !streq(command, "started") && !streq(command, "completed") &&
         !streq(command, "env")) ||
        argc - optind > is_wait)
        return misuse("expected started, completed, wait or env");

    options.socket_path = socket_path_or_default(options.socket_path);
    options.runner = argv[optind];
    if (streq(command, "env"))
        return env_command(options.socket_path, needs);
    int status = is_wait ? wait_until_runnable(&options)
                         : run_hook(options.socket_path, streq(command, "started"));
    return status == EXIT_UNHEALTHY ? (int)refusal_status : status;
}
