/* The command line of runner-health-hook, which the hook scripts and a unit's gate run. It is a
 * program of its own so that it starts quickly, and can be mounted into a runner's container. */
#include <getopt.h>
#include <stdio.h>

#include "common/file.h"
#include "common/product.h"
#include "common/quantity.h"
#include "hook/ask.h"
#include "hook/job.h"
#include "hook/output.h"
#include "hook/pod.h"
#include "hook/require.h"
#include "hook/wait.h"

#define ENV_ANSWER_USEC (10 * USEC_PER_SEC)

static const char usage[] =
    "Usage: runner-health-hook started|completed [OPTION]...\n"
    "       runner-health-hook wait [OPTION]... [RUNNER]\n"
    "       runner-health-hook env [--require NEEDS]\n"
    "       runner-health-hook devices [--open-by TIME] [DEVICE]...\n"
    "Ask runner-healthd for a verdict. Without one, it warns and exits 0,\n"
    "unless the runner was last out for a hold or a latch.\n"
    "\n"
    "  --socket PATH       default: $" SOCKET_VARIABLE ", or " DEFAULT_SOCKET_PATH "\n"
    "  --timeout TIME      wait: give up after this long\n"
    "  --gate              wait: answer at once, for a unit's ExecCondition=\n"
    "  --pod-info DIR      wait: then write the files of /etc/podinfo there\n"
    "  --keep-hooks DIR    wait: note this container's job hooks there, for ours to call\n"
    "  --require NEEDS     env: exit 1 unless they are met, as in arch=gfx942,gpus>=2\n"
    "  --open-by TIME      devices: open them, if it is before TIME (microseconds since 1970)\n"
    "  --refusal-status N  exit with N, not 1, when the answer is no\n"
    "  --help              show this text\n"
    "  --version           show the version\n";

/* The variables that the started hook gave this job, for when the daemon does not answer. */
static json_t *read_own_variables(void) {
    json_t *variables = must(json_object());

    for (char **entry = environ; *entry; entry++) {
        _cleanup_free_ char *name = xstrndup(*entry, strcspn(*entry, "="));

        if (after_prefix(name, "RUNNER_GPU_") || after_prefix(name, "RUNNER_ROCM_"))
            json_object_set_new(variables, name, json_text(getenv(name)));
    }
    return variables;
}

/* Stands in for `runner-health env` in a runner's pod, which has only this program. */
static int env_command(const char *socket_path, const char *needs) {
    _cleanup_json_ json_t *body = json_object(), *reply = NULL;
    bool has_answer =
        ask_daemon(socket_path, "/v1/env", body, ENV_ANSWER_USEC, &reply) == REPLY_DONE;
    _cleanup_json_ json_t *variables =
        has_answer ? json_copy_object(reply, "env") : read_own_variables();
    const json_t *value;
    const char *name;

    if (json_object_size(variables) == 0)
        return complain(needs ? EXIT_HEALTHY : EXIT_UNKNOWN,
                        "the daemon does not answer at %s, so nothing is known of the GPUs",
                        socket_path);
    if (needs)
        return require(needs, variables, false);
    json_object_foreach(variables, name, value)
        printf("%s=%s\n", name, json_string_value(value) ?: "");
    return EXIT_HEALTHY;
}

/* The program of the container test. It asks only for permission once the time has passed for which
 * the daemon keeps jobs from the GPUs. */
static int devices_command(char *const *paths, uint64_t open_by_wall_usec) {
    for (; *paths; paths++) {
        bool may_open = clock_usec(CLOCK_REALTIME) < open_by_wall_usec;
        _cleanup_close_ int fd = may_open ? open(*paths, O_RDWR | O_CLOEXEC) : -1;

        if (may_open ? fd < 0 : access(*paths, R_OK | W_OK) < 0)
            return complain(EXIT_DEVICE_BASE + (errno > EXIT_DEVICE_ERRNO_MAX ? EIO : errno),
                            "%s: %s", *paths, strerror(errno));
    }
    return EXIT_HEALTHY;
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
        {"keep-hooks", required_argument, NULL, 'k'},
        {"require", required_argument, NULL, 'q'},
        {"open-by", required_argument, NULL, 'o'},
        {"help", no_argument, NULL, 'h'},
        {"version", no_argument, NULL, 'v'},
        {0},
    };
    struct wait_options options = {.timeout_usec = USEC_NEVER};
    uint64_t refusal_status = EXIT_UNHEALTHY, open_by_wall_usec = 0;
    const char *needs = NULL, *hook_folder = NULL;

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
        case 'k':
            hook_folder = optarg;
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
        case 'o':
            if (parse_u64(optarg, 10, &open_by_wall_usec) < 0)
                return misuse("--open-by needs a number");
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
    if (streq(command, "devices"))
        return devices_command(argv + optind, open_by_wall_usec);

    bool is_wait = streq(command, "wait");
    if ((!is_wait && !streq(command, "started") && !streq(command, "completed") &&
         !streq(command, "env")) ||
        argc - optind > is_wait)
        return misuse("expected started, completed, wait, env or devices");

    options.socket_path = socket_path_or_default(options.socket_path);
    options.runner = argv[optind];
    if (streq(command, "env"))
        return env_command(options.socket_path, needs);

    /* A fleet's hook may be what keeps strangers' jobs out, so no runner starts without it. */
    int r = is_wait && hook_folder ? pod_keep_hooks(hook_folder) : 0;
    if (r < 0)
        return complain(EXIT_USAGE, "cannot write in %s: %s", hook_folder, error_text(r));

    int status = is_wait ? wait_until_runnable(&options)
                         : job_hook_run(options.socket_path, streq(command, "started"));
    return status == EXIT_UNHEALTHY ? (int)refusal_status : status;
}
