#include <getopt.h>
#include <stdio.h>

#include "cli/cli.h"
#include "common/quantity.h"

#define COMMON_OPTIONS "json config socket help"

static const struct flag {
    struct option option;
    const char *value, *help;
} flags[] = {
    {{"runner", required_argument, NULL, 'r'},
     "DIR",
     "a runner's folder; may be repeated. Default: all that are configured or found"},
    {{"only", required_argument, NULL, 'o'},
     "CHECK,...",
     "run only these checks; a family such as gpu or disk.* will do"},
    {{"sysroot", required_argument, NULL, 'y'}, "DIR", "read /sys, /dev and /opt below DIR"},
    {{"state-dir", required_argument, NULL, 'd'},
     "DIR",
     "the daemon's state folder; default: " DEFAULT_STATE_DIR},
    {{"all", no_argument, NULL, 'a'},
     NULL,
     "every finding, not only those that need attention; for enroll, every runner"},
    {{"watch", no_argument, NULL, 'w'}, NULL, "keep the display current"},
    {{"check", no_argument, NULL, 'k'},
     NULL,
     "only say whether FILE, or the configuration, is valid, and what it would do"},
    {{"sample", no_argument, NULL, 'm'}, NULL, "print a commented configuration with the defaults"},
    {{"reason", required_argument, NULL, 'e'}, "TEXT", "why, for `status` and the journal"},
    {{"timeout", required_argument, NULL, 't'}, "TIME", "stop waiting after this long"},
    {{"for", required_argument, NULL, 'f'}, "TIME", "how long, such as 4h; 0 ends it"},
    {{"accept", no_argument, NULL, 'p'},
     NULL,
     "take today's GPUs as right, and forgive nothing else"},
    {{"dry-run", no_argument, NULL, 'D'}, NULL, "only say what would be done"},
    {{"gpu", required_argument, NULL, 'g'}, "ADDRESS", "only the GPU at this PCI address"},
    {{"deep", no_argument, NULL, 'P'},
     NULL,
     "also most of the memory, the copy engines and the links"},
    {{"name", required_argument, NULL, 'n'},
     "NAME",
     "the runner's name here. Default: the one that GitHub has"},
    {{"unit", required_argument, NULL, 'u'}, "UNIT", "its system unit, if that cannot be found"},
    {{"user-unit", required_argument, NULL, 'U'}, "UNIT", "its unit in its user's service manager"},
    {{"ephemeral", no_argument, NULL, 'E'}, NULL, "it takes one job and exits"},
    {{"mode", required_argument, NULL, 'M'},
     "MODE",
     "first set the mode: observe, warn or enforce"},
    {{"nodes", no_argument, NULL, 'H'}, NULL, "rank the nodes whose `history --json` files follow"},
    {{"require", required_argument, NULL, 'q'},
     "NEEDS",
     "exit 1 unless they are met: for env, arch=gfx942,gpus>=2; for fleet, runners' names"},
    {{"since", required_argument, NULL, 'S'},
     "WHEN",
     "an age such as 7d, or a date such as 2025-06-01"},
    {{"until", required_argument, NULL, 'T'}, "WHEN", "likewise"},
    {{"repository", required_argument, NULL, 'R'}, "NAME", "only jobs of this OWNER/REPO"},
    {{"workflow", required_argument, NULL, 'W'}, "NAME", "only jobs of this workflow"},
    {{"run", required_argument, NULL, 'N'}, "ID", "only jobs of this run"},
    {{"type", required_argument, NULL, 'Y'}, "TYPE", "job, cleanup, outage or recovery"},
    {{"outcome", required_argument, NULL, 'O'},
     "WORD",
     "clean, leaked, fault, refused or would_refuse"},
    {{"limit", required_argument, NULL, 'L'},
     "N",
     "show the last N records; default 50, and 0 for the summary alone"},
    {{"github", required_argument, NULL, 'G'},
     "URL",
     "ask GitHub about this repository, organisation or enterprise"},
    {{"kubernetes", required_argument, NULL, 'K'},
     "URL",
     "ask this API server, or `kubectl proxy`"},
    {{"label", required_argument, NULL, 'l'},
     "LABEL,...",
     "only runners with all of these; exit 1 unless one is online"},
    {{"count", required_argument, NULL, 'C'}, "N", "exit 1 unless this many are online"},
    {{"json", no_argument, NULL, 'j'}, NULL, "print JSON"},
    {{"config", required_argument, NULL, 'c'}, "FILE", "default: " DEFAULT_CONFIG_PATH},
    {{"socket", required_argument, NULL, 's'},
     "PATH",
     "default: $" SOCKET_VARIABLE ", or " DEFAULT_SOCKET_PATH},
    {{"help", no_argument, NULL, 'h'}, NULL, "show this text"},
    {{"version", no_argument, NULL, 'v'}},
};

static const struct command {
    const char *name;
    const char *operand; /* in brackets if it is optional */
    const char *options; /* their names, with spaces between */
    command_function *run;
    const char *help;
} commands[] = {
    {"check", "", "runner only sysroot state-dir all", command_check,
     "Measure the node once, without the daemon, and change nothing."},
    {"status", "[RUNNER]", "all watch", command_status,
     "Show the daemon's verdicts and their causes."},
    {"test", "", "gpu deep timeout sysroot state-dir", command_test,
     "Run a kernel on each GPU, once that disturbs no job."},
    {"history", "[RUNNER]",
     "since until repository workflow run type outcome limit state-dir nodes", command_history,
     "Show past jobs and outages, and sum them up."},
    {"fleet", "", "github kubernetes require label count", command_fleet,
     "List every runner that GitHub or Kubernetes knows."},
    {"env", "[RUNNER]", "runner sysroot require", command_env,
     "Print the variables that a runner's jobs are given."},
    {"explain", "[CHECK]", "", command_explain, "Describe a check, or list them all."},
    {"config", "[FILE]", "check sample runner", command_config,
     "Show the settings, and where each came from."},
    {"mode", "[MODE]", "dry-run", command_mode,
     "Show the mode, or set it to observe, warn or enforce."},
    {"reload", "", "", command_reload,
     "Have the daemon read its config again; fail if it is wrong."},
    {"capture", "[FILE]", "sysroot", command_capture,
     "Archive what the GPU probes read, for a bug report."},
    {"enroll", "[DIR|CONTAINER]", "all mode name unit user-unit ephemeral", command_enroll,
     "Give a runner, or with --all each, our hooks, its gate and its config section."},
    {"unenroll", "DIR|CONTAINER", "", command_unenroll, "Undo enroll."},
    {"retire", "", "", command_retire,
     "Unenroll every runner, and undo our stops, labels and taints."},
    {"hold", "[RUNNER]", "gpu reason timeout", command_hold,
     "Take a runner, a GPU or the node out of service after its job."},
    {"release", "[RUNNER]", "gpu", command_release, "Lift a hold, and exit with the verdict."},
    {"restart", "[RUNNER]", "timeout", command_restart,
     "Restart a runner, or all of them, between jobs."},
    {"wait", "[RUNNER]", "timeout", command_wait, "Wait until a runner may start."},
    {"clean", "[RUNNER]", "dry-run", command_clean,
     "Clear away what jobs left before enrolment, or in observe mode."},
    {"clear", "[CHECK]", "gpu accept", command_clear, "End latched faults, and measure again."},
    {"ignore", "CHECK", "for gpu reason", command_ignore,
     "Make a check no worse than a warning for a time."},
};

static bool takes(const struct command *command, const struct flag *flag) {
    _cleanup_free_ char *all =
                            xasprintf(" " COMMON_OPTIONS " %s ", command ? command->options : ""),
                        *wanted = xasprintf(" %s ", flag->option.name);

    return strstr(all, wanted);
}

static int print_help(const struct command *command) {
    if (command) {
        printf("Usage: runner-health %s [OPTION]... %s\n%s\n\n", command->name, command->operand,
               command->help);
    } else {
        puts("Usage: runner-health COMMAND [OPTION]...\nCheck a GPU node for its GitHub Actions "
             "runners, and steer runner-healthd.\n");
        FOR_EACH(each, commands, ELEMENTSOF(commands))
            printf("  %-8s %-9s %s\n", each->name, each->operand, each->help);
        puts("\n`runner-health COMMAND --help` has a command's own options. All take:");
    }
    FOR_EACH(flag, flags, ELEMENTSOF(flags))
        if (takes(command, flag))
            printf("  --%s %-*s %s\n", flag->option.name, 16 - (int)strlen(flag->option.name),
                   flag->value ? flag->value : "", flag->help);
    puts("\nExit status: 0 healthy or done, 1 unhealthy, 2 usage or config, 3 unknown.");
    return EXIT_HEALTHY;
}

static int take_option(int letter, struct arguments *arguments) {
    const struct {
        int letter;
        const char **text;
        bool *set;
    } targets[] = {
        {'q', &arguments->require},
        {'o', &arguments->only},
        {'G', &arguments->github},
        {'K', &arguments->kubernetes},
        {'l', &arguments->label},
        {'C', &arguments->count},
        {'S', &arguments->since},
        {'T', &arguments->until},
        {'R', &arguments->repository},
        {'W', &arguments->workflow},
        {'N', &arguments->run},
        {'Y', &arguments->type},
        {'O', &arguments->outcome},
        {'L', &arguments->limit},
        {'y', &arguments->sysroot},
        {'g', &arguments->gpu},
        {'M', &arguments->mode},
        {'H', .set = &arguments->nodes},
        {'P', .set = &arguments->deep},
        {'d', &arguments->state_dir},
        {'e', &arguments->reason},
        {'f', &arguments->duration},
        {'n', &arguments->name},
        {'u', &arguments->unit},
        {'U', &arguments->user_unit},
        {'c', &arguments->config_path},
        {'s', &arguments->socket_path},
        {'a', .set = &arguments->all},
        {'w', .set = &arguments->watch},
        {'k', .set = &arguments->check},
        {'m', .set = &arguments->sample},
        {'p', .set = &arguments->accept},
        {'E', .set = &arguments->ephemeral},
        {'D', .set = &arguments->dry_run},
        {'j', .set = &arguments->json},
    };

    if (letter == 'r')
        *ARRAY_APPEND(arguments->runners, arguments->n_runners) = optarg;
    if (letter == 't' && parse_duration(optarg, &arguments->timeout_usec) < 0)
        return complain(EXIT_USAGE, "--timeout needs a time such as 30s or 2h, not \"%s\"", optarg);
    FOR_EACH(target, targets, ELEMENTSOF(targets)) {
        if (target->letter == letter && target->text)
            *target->text = optarg;
        else if (target->letter == letter)
            *target->set = true;
    }
    return letter == '?' ? complain(EXIT_USAGE, "see `runner-health --help`") : 0;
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

static int run(int argc, char **argv, struct arguments *arguments) {
    struct option options[ELEMENTSOF(flags) + 1] = {0};
    bool given[128] = {false};

    for (size_t i = 0; i < ELEMENTSOF(flags); i++)
        options[i] = flags[i].option;
    for (int letter; (letter = getopt_long(argc, argv, "h", options, NULL)) >= 0;
         given[letter] = true)
        if (take_option(letter, arguments) != 0)
            return EXIT_USAGE;

    if (given['v']) {
        puts("runner-health " PRODUCT_VERSION);
        return EXIT_HEALTHY;
    }
    if (optind == argc || streq(argv[optind], "help"))
        return optind == argc && !given['h']
                   ? complain(EXIT_USAGE, "a command is needed; see `runner-health --help`")
                   : print_help(NULL);

    const struct command *command = find_command(argv[optind++]);
    if (!command)
        return EXIT_USAGE;
    if (given['h'])
        return print_help(command);
    FOR_EACH(flag, flags, ELEMENTSOF(flags))
        if (given[flag->option.val] && !takes(command, flag))
            return complain(EXIT_USAGE, "%s does not take --%s", command->name, flag->option.name);

    int n_operands = argc - optind, n_allowed = *command->operand != '\0';
    if (n_operands > n_allowed && !arguments->nodes)
        return complain(EXIT_USAGE, "unexpected argument \"%s\"; see `runner-health %s --help`",
                        argv[optind + n_allowed], command->name);
    /* An unset shell variable must not turn one runner into the whole node. */
    if (n_operands > 0 ? !*argv[optind] : n_allowed && *command->operand != '[')
        return complain(EXIT_USAGE, "%s: %s must not be missing or empty", command->name,
                        command->operand);

    if (arguments->gpu && !*arguments->gpu)
        return complain(EXIT_USAGE, "--gpu must not be empty");

    arguments->operand = argv[optind];
    arguments->operands = argv + optind;
    arguments->socket_path = socket_path_or_default(arguments->socket_path);
    return command->run(arguments);
}

int main(int argc, char **argv) {
    struct arguments arguments = {.timeout_usec = USEC_NEVER};
    int status = run(argc, argv, &arguments);

    free(arguments.runners);
    return fflush(stdout) == 0 && !ferror(stdout)
               ? status
               : complain(EXIT_UNKNOWN, "cannot write the output");
}
