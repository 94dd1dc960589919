/* The command line of runner-health: the commands, their options, and the parser.
 *
 * Each option has one row, which names the member that it sets and the commands that take it. The
 * parser, the help and the refusal of a misplaced option all read that row. The manual page and the
 * shell's completion are made from the help. */
#include <getopt.h>
#include <stdio.h>

#include "cli/cli.h"
#include "common/quantity.h"

enum command_id {
    CHECK,
    STATUS,
    TEST,
    HISTORY,
    FLEET,
    ENV,
    EXPLAIN,
    CONFIG,
    MODE,
    RELOAD,
    CAPTURE,
    ENROLL,
    UNENROLL,
    RETIRE,
    UNINSTALL,
    HOLD,
    RELEASE,
    RESTART,
    WAIT,
    CLEAN,
    REPAIR,
    CLEAR,
    IGNORE,
};

#define COMMAND(word, operand_name, function, summary) \
    { .name = (word), .operand = (operand_name), .run = (function), .help = (summary) }

static const struct command {
    const char *name;
    const char *operand; /* in brackets if it is optional, and empty if there is none */
    command_function *run;
    const char *help;
} commands[] = {
    [CHECK] = COMMAND("check", "", command_check,
                      "Measure the node once, without the daemon, and change nothing."),
    [STATUS] = COMMAND("status", "[RUNNER]", command_status,
                       "Show the daemon's verdicts and their causes."),
    [TEST] = COMMAND("test", "", command_test,
                     "Test each GPU, once that disturbs no job, and each runner's Docker."),
    [HISTORY] = COMMAND("history", "[RUNNER]", command_history,
                        "Show past jobs and outages, and sum them up."),
    [FLEET] =
        COMMAND("fleet", "", command_fleet, "List every runner that GitHub or Kubernetes knows."),
    [ENV] = COMMAND("env", "[RUNNER]", command_env,
                    "Print the variables that a runner's jobs are given."),
    [EXPLAIN] =
        COMMAND("explain", "[CHECK]", command_explain, "Describe a check, or list them all."),
    [CONFIG] =
        COMMAND("config", "[FILE]", command_config, "Show the settings, and where each came from."),
    [MODE] = COMMAND("mode", "[MODE]", command_mode,
                     "Show the mode, or set it to observe, warn or enforce."),
    [RELOAD] = COMMAND("reload", "", command_reload,
                       "Have the daemon read its config again; fail if it is wrong."),
    [CAPTURE] = COMMAND("capture", "[FILE]", command_capture,
                        "Archive the GPUs' readings and records, for a bug report or a return."),
    [ENROLL] = COMMAND("enroll", "[DIR|CONTAINER]", command_enroll,
                       "Let the daemon act on a runner, or with --all on every runner."),
    [UNENROLL] = COMMAND("unenroll", "DIR|CONTAINER", command_unenroll, "Undo enroll."),
    [RETIRE] = COMMAND("retire", "", command_retire,
                       "Unenroll every runner, and undo our stops, labels and taints."),
    [UNINSTALL] = COMMAND("uninstall", "[RELEASE]", command_uninstall,
                          "For the chart's hook: remove what a deleted release has left."),
    [HOLD] = COMMAND("hold", "[RUNNER]", command_hold,
                     "Take a runner, a GPU or the node out of service after its job."),
    [RELEASE] =
        COMMAND("release", "[RUNNER]", command_release, "Lift a hold, and exit with the verdict."),
    [RESTART] = COMMAND("restart", "[RUNNER]", command_restart,
                        "Restart a runner, or all of them, between jobs."),
    [WAIT] = COMMAND("wait", "[RUNNER]", command_wait, "Wait until a runner may start."),
    [CLEAN] = COMMAND("clean", "[RUNNER]", command_clean,
                      "Clear away what jobs left before enrolment, or in observe mode."),
    [REPAIR] = COMMAND("repair", "", command_repair,
                       "Cure the GPUs' faults, once the running jobs have finished."),
    [CLEAR] = COMMAND("clear", "[CHECK]", command_clear, "End latched faults, and measure again."),
    [IGNORE] = COMMAND("ignore", "CHECK", command_ignore,
                       "Make a check no worse than a warning for a time."),
};

enum option_kind {
    OPTION_SWITCH,
    OPTION_TEXT,
    OPTION_TIME,
    OPTION_RUNNERS,
};

/* The compiler picks an option's kind from the type of its member in struct arguments. */
/* clang-format off */
#define KIND_OF(member)                          \
    _Generic(((struct arguments *)NULL)->member, \
        bool: OPTION_SWITCH,                     \
        const char *: OPTION_TEXT,               \
        uint64_t: OPTION_TIME,                   \
        char **: OPTION_RUNNERS)
/* clang-format on */

#define OPTION(word, value_name, member, takers, summary)                                     \
    {                                                                                         \
        .name = (word), .value = (value_name), .kind = KIND_OF(member),                       \
        .offset = offsetof(struct arguments, member), .commands = (takers), .help = (summary) \
    }
#define SWITCH(word, member, takers, summary) OPTION(word, "", member, takers, summary)
#define EVERY_COMMAND UINT64_MAX

/* The help lists the options in this sequence. */
static const struct command_option {
    const char *name;
    const char *value; /* what the help calls the option's value */
    enum option_kind kind;
    size_t offset;
    uint64_t commands; /* a mask of enum command_id */
    const char *help;
} options[] = {
    OPTION("runner", "DIR", runners, BIT(CHECK) | BIT(ENV) | BIT(CONFIG),
           "a runner's folder; may be repeated. Default: all that are configured or found"),
    OPTION("only", "CHECK,...", only, BIT(CHECK),
           "run only these checks; a family such as gpu or disk.* will do"),
    OPTION("sysroot", "DIR", sysroot, BIT(CHECK) | BIT(TEST) | BIT(ENV) | BIT(CAPTURE),
           "read /sys, /dev and /opt below DIR"),
    OPTION("state-dir", "DIR", state_dir,
           BIT(CHECK) | BIT(TEST) | BIT(HISTORY) | BIT(CAPTURE) | BIT(UNINSTALL),
           "the daemon's state folder; default: " DEFAULT_STATE_DIR),
    SWITCH("all", all, BIT(CHECK) | BIT(STATUS) | BIT(ENROLL),
           "list good findings too, and the GPUs' UUIDs; for enroll, take every runner"),
    SWITCH("watch", watch, BIT(STATUS), "keep the display current"),
    SWITCH("check", check, BIT(CONFIG),
           "only say whether FILE, or the configuration, is valid, and what it would do"),
    SWITCH("sample", sample, BIT(CONFIG), "print a commented configuration with the defaults"),
    OPTION("reason", "TEXT", reason, BIT(HOLD) | BIT(IGNORE), "why, for `status` and the journal"),
    OPTION("timeout", "TIME", timeout_usec,
           BIT(TEST) | BIT(HOLD) | BIT(RESTART) | BIT(WAIT) | BIT(UNINSTALL),
           "stop waiting after this long"),
    OPTION("for", "TIME", duration, BIT(IGNORE), "how long, such as 4h; 0 ends it"),
    SWITCH("accept", accept, BIT(CLEAR), "accept the GPUs as they are now, and nothing else"),
    SWITCH("dry-run", dry_run, BIT(MODE) | BIT(CLEAN) | BIT(REPAIR), "only say what would be done"),
    SWITCH("reboot", reboot, BIT(REPAIR), "reboot the node if nothing less cures it"),
    OPTION("gpu", "ADDRESS", gpu,
           BIT(TEST) | BIT(HISTORY) | BIT(HOLD) | BIT(RELEASE) | BIT(REPAIR) | BIT(CLEAR) |
               BIT(IGNORE),
           "only the GPU at this PCI address"),
    SWITCH("deep", deep, BIT(TEST), "also test most of the memory, the copy engines and the links"),
    OPTION("name", "NAME", name, BIT(ENROLL),
           "the runner's name here. Default: the one that GitHub has"),
    OPTION("unit", "UNIT", unit, BIT(ENROLL), "its system unit, if that cannot be found"),
    OPTION("user-unit", "UNIT", user_unit, BIT(ENROLL), "its unit in its user's service manager"),
    SWITCH("ephemeral", ephemeral, BIT(ENROLL), "it takes one job and exits"),
    OPTION("mode", "MODE", mode, BIT(ENROLL), "first set the mode: observe, warn or enforce"),
    SWITCH("nodes", nodes, BIT(HISTORY), "rank the nodes whose `history --json` files follow"),
    OPTION("require", "NEEDS", require, BIT(FLEET) | BIT(ENV),
           "exit 1 unless they are met: for env, arch=gfx942,gpus>=2; for fleet, runners' names"),
    OPTION("since", "WHEN", since, BIT(HISTORY), "an age such as 7d, or a date such as 2025-06-01"),
    OPTION("until", "WHEN", until, BIT(HISTORY), "likewise"),
    OPTION("repository", "NAME", repository, BIT(HISTORY), "only jobs of this OWNER/REPO"),
    OPTION("workflow", "NAME", workflow, BIT(HISTORY), "only jobs of this workflow"),
    OPTION("run", "ID", run, BIT(HISTORY), "only jobs of this run"),
    OPTION("type", "TYPE", type, BIT(HISTORY), "job, cleanup, outage, recovery or gpu"),
    OPTION("outcome", "WORD", outcome, BIT(HISTORY),
           "clean, leaked, fault, refused or would_refuse"),
    OPTION("result", "WORD", result, BIT(HISTORY), "succeeded, failed, cancelled or unknown"),
    OPTION("limit", "N", limit, BIT(HISTORY),
           "show the last N records; default 50, and 0 for the summary alone"),
    OPTION("github", "URL", github, BIT(FLEET),
           "ask GitHub about this repository, organisation or enterprise"),
    OPTION("kubernetes", "URL", kubernetes, BIT(FLEET), "ask this API server, or `kubectl proxy`"),
    OPTION("label", "LABEL,...", label, BIT(FLEET),
           "only runners with all of these; exit 1 unless one is online"),
    OPTION("count", "N", count, BIT(FLEET), "exit 1 unless this many are online"),
    OPTION("job", "JSON", job, BIT(UNINSTALL),
           "the Job that runs `uninstall --state-dir` on each Node"),
    SWITCH("json", json, EVERY_COMMAND, "print JSON"),
    OPTION("config", "FILE", config_path, EVERY_COMMAND, "default: " DEFAULT_CONFIG_PATH),
    OPTION("socket", "PATH", socket_path, EVERY_COMMAND,
           "default: $" SOCKET_VARIABLE ", or " DEFAULT_SOCKET_PATH),
    SWITCH("help", help, EVERY_COMMAND, "show this text"),
    SWITCH("version", version, 0, NULL),
};

/* getopt_long() returns this plus the option's index, which no letter can be mistaken for. */
#define FIRST_OPTION_CODE 256

/* With a NULL command, says whether every command takes the option. */
static bool takes(const struct command *command, const struct command_option *option) {
    if (!command)
        return option->commands == EVERY_COMMAND;
    return option->commands & BIT(command - commands);
}

static int print_help(const struct command *command) {
    if (command) {
        printf("Usage: runner-health %s [OPTION]... %s\n%s\n\n", command->name, command->operand,
               command->help);
    } else {
        puts("Usage: runner-health COMMAND [OPTION]...\nCheck a GPU node for its GitHub Actions "
             "runners, and control runner-healthd.\n");
        FOR_EACH(each, commands, ELEMENTSOF(commands))
            printf("  %-9s %-9s %s\n", each->name, each->operand, each->help);
        puts("\n`runner-health COMMAND --help` has a command's own options. All take:");
    }
    FOR_EACH(option, options, ELEMENTSOF(options))
        if (takes(command, option))
            printf("  --%s %-*s %s\n", option->name, 16 - (int)strlen(option->name), option->value,
                   option->help);
    puts("\nExit status: 0 healthy or done, 1 unhealthy, 2 usage or config, 3 unknown.");
    return EXIT_HEALTHY;
}

static int take_option(const struct command_option *option, char *value,
                       struct arguments *arguments) {
    void *member = (char *)arguments + option->offset;

    switch (option->kind) {
    case OPTION_SWITCH:
        *(bool *)member = true;
        break;
    case OPTION_TEXT:
        *(const char **)member = value;
        break;
    case OPTION_TIME:
        if (parse_duration(value, member) < 0)
            return complain(EXIT_USAGE, "--%s needs a time such as 30s or 2h, not \"%s\"",
                            option->name, value);
        break;
    case OPTION_RUNNERS:
        *ARRAY_APPEND(arguments->runners, arguments->n_runners) = value;
        break;
    }
    return 0;
}

/* Options may come before the command, so those of every command are parsed. `given` notes which
 * were met, to be held against the command afterwards. */
static int parse_options(int argc, char **argv, struct arguments *arguments,
                         bool given[static ELEMENTSOF(options)]) {
    struct option known[ELEMENTSOF(options) + 1] = {0};

    for (size_t i = 0; i < ELEMENTSOF(options); i++)
        known[i] = (struct option){.name = options[i].name,
                                   .has_arg = options[i].kind == OPTION_SWITCH ? no_argument
                                                                               : required_argument,
                                   .val = FIRST_OPTION_CODE + (int)i};

    for (int code; (code = getopt_long(argc, argv, "h", known, NULL)) >= 0;) {
        if (code == 'h') {
            arguments->help = true;
            continue;
        }
        if (code < FIRST_OPTION_CODE)
            return complain(EXIT_USAGE, "see `runner-health --help`");
        if (take_option(&options[code - FIRST_OPTION_CODE], optarg, arguments) != 0)
            return EXIT_USAGE;
        given[code - FIRST_OPTION_CODE] = true;
    }
    return 0;
}

static const struct command *find_command(const char *name) {
    struct nearest nearest = {.word = name};

    FOR_EACH(command, commands, ELEMENTSOF(commands)) {
        if (streq(command->name, name))
            return command;
        nearest_offer(&nearest, command->name);
    }
    nearest_offer(&nearest, "--version");

    _cleanup_free_ char *refusal =
        nearest_explain(&nearest, "command", "see `runner-health --help`");
    complain(0, "%s", refusal);
    return NULL;
}

/* Empty words are refused, since an unset shell variable must not turn a command for one runner or
 * GPU into one for the whole node. */
static int check_operands(const struct command *command, const struct arguments *arguments,
                          int count) {
    int n_allowed = *command->operand != '\0';
    bool is_required = n_allowed > 0 && *command->operand != '[';

    if (count > n_allowed && !arguments->nodes)
        return complain(EXIT_USAGE, "unexpected argument \"%s\"; see `runner-health %s --help`",
                        arguments->operands[n_allowed], command->name);
    if (count > 0 ? !*arguments->operand : is_required)
        return complain(EXIT_USAGE, "%s: %s must not be missing or empty", command->name,
                        command->operand);
    if (arguments->gpu && !*arguments->gpu)
        return complain(EXIT_USAGE, "--gpu must not be empty");
    return 0;
}

static int run(int argc, char **argv, struct arguments *arguments) {
    bool given[ELEMENTSOF(options)] = {false};

    if (parse_options(argc, argv, arguments, given) != 0)
        return EXIT_USAGE;
    if (arguments->version) {
        puts("runner-health " PRODUCT_VERSION);
        return EXIT_HEALTHY;
    }
    if (optind == argc && !arguments->help)
        return complain(EXIT_USAGE, "a command is needed; see `runner-health --help`");
    if (optind == argc || streq(argv[optind], "help"))
        return print_help(NULL);

    const struct command *command = find_command(argv[optind++]);
    if (!command)
        return EXIT_USAGE;
    if (arguments->help)
        return print_help(command);
    for (size_t i = 0; i < ELEMENTSOF(options); i++)
        if (given[i] && !takes(command, &options[i]))
            return complain(EXIT_USAGE, "%s does not take --%s", command->name, options[i].name);

    arguments->operand = argv[optind];
    arguments->operands = argv + optind;
    arguments->socket_path = socket_path_or_default(arguments->socket_path);
    return check_operands(command, arguments, argc - optind) ?: command->run(arguments);
}

int main(int argc, char **argv) {
    struct arguments arguments = {.timeout_usec = USEC_NEVER};
    int status = run(argc, argv, &arguments);

    free(arguments.runners);
    return fflush(stdout) == 0 && !ferror(stdout)
               ? status
               : complain(EXIT_UNKNOWN, "cannot write the output");
}
