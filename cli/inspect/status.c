/* The commands that show the node's report: check, status and env.
 *
 * `status` asks the daemon and `check` measures in this process. Both get a report of one form, so
 * the same code prints either. */
#include <stdio.h>

#include "cli/report.h"
#include "cli/survey.h"
#include "cli/table.h"
#include "common/file.h"
#include "common/quantity.h"
#include "hook/require.h"
#include "node/view/report.h"

#define WATCH_USEC USEC_PER_SEC

/* Every finding touches a NULL runner, which stands for the whole node. */
static bool touches(const struct report_finding *finding, const char *runner) {
    return !runner || string_list_has(&finding->runners, runner);
}

static struct short_text age_of(uint64_t wall_usec) {
    return wall_usec ? format_age(wall_usec) : (struct short_text){"-"};
}

static void print_hold(const char *whose, const struct report_hold *hold) {
    printf("%s has been held for %s%s%s\n", whose, age_of(hold->since_wall_usec).string,
           *hold->reason ? ": " : "", hold->reason);
    if (*hold->obstacle)
        printf("  But %s.\n", hold->obstacle);
    else if (*hold->waiting)
        printf("  The hold waits for %s.\n", hold->waiting);
}

static void print_holds(const struct report *report) {
    if (report->held)
        print_hold("The node", &report->hold);
    FOR_EACH(runner, report->runners, report->n_runners)
        if (runner->hold.of == HELD_RUNNER)
            print_hold(runner->name, &runner->hold);
    FOR_EACH(hold, report->held_gpus, report->n_held_gpus)
        print_hold(hold->gpu, hold);
    FOR_EACH(runner, report->removed_runners, report->n_removed_runners) {
        _cleanup_free_ char *whose =
            xasprintf("%s, which is no longer a runner here,", runner->name);

        print_hold(whose, &runner->hold);
    }
}

static void print_summary(const struct report *report) {
    fputs("The node is ", stdout);
    print_coloured(verdict_name(report->verdict));
    if (report->from_daemon)
        printf(" (for %s)", age_of(report->since_wall_usec).string);
    if (report->n_gpus == 0 && report->held)
        fputs(". Its GPUs are not read", stdout);
    else
        printf(". %zu GPU%s", report->n_gpus, plural(report->n_gpus));
    if (*report->driver)
        printf(", amdgpu %s", report->driver);
    if (*report->rocm)
        printf(", ROCm %s", report->rocm);
    puts(".");

    if (report->mode == MODE_OBSERVE)
        puts("Observe mode: no runner is acted on, unless it is held.");
    if (report->mode == MODE_WARN)
        puts("Warn mode: no fault refuses a job, or takes a runner out.");
    print_holds(report);
    FOR_EACH(ignore, report->ignores, report->n_ignores)
        printf("%s%s%s is ignored until %s%s%s\n", ignore->check, *ignore->gpu ? " on " : "",
               ignore->gpu, DATE(ignore->until_wall_usec), *ignore->reason ? ": " : "",
               ignore->reason);
    if (*report->recovery_obstacle)
        printf("Recovery does not run: %s.\n", report->recovery_obstacle);
    else if (*report->recovery_state && !streq(report->recovery_state, "idle"))
        printf("Recovery is under way: %s%s%s.\n", report->recovery_state,
               *report->recovery_waiting ? "; " : "", report->recovery_waiting);
    print_lines("Note: ", &report->notices);
    print_lines("Problem: ", &report->problems);
}

/* Returns the worst finding that touches `runner` and is about `subject`. Either may be NULL. */
static const struct report_finding *find_worst(const struct report *report, const char *runner,
                                               const char *subject) {
    const struct report_finding *worst = NULL;

    FOR_EACH(finding, report->findings, report->n_findings)
        if (touches(finding, runner) && (!subject || streq(finding->subject, subject)) &&
            (!worst || finding->status > worst->status))
            worst = finding;
    return worst;
}

static const char *describe_state(const struct report *report, const struct report_runner *runner) {
    if (report->from_daemon)
        return runner->state;
    if (runner->busy)
        return "busy";
    return runner->listener_pid ? "idle" : "down";
}

static void print_runners(const struct report *report, const char *only) {
    struct table table = TABLE("RUNNER", "VERDICT", "FOR", "STATE", "GPUS", "CAUSE");

    FOR_EACH(runner, report->runners, report->n_runners) {
        const struct report_finding *cause =
            runner->verdict == VERDICT_HEALTHY ? NULL : find_worst(report, runner->name, NULL);

        if (only && !streq(only, runner->name))
            continue;
        table_add(&table, "%s", runner->name);
        table_add(&table, "%s", verdict_name(runner->verdict));
        table_add(&table, "%s", report->from_daemon ? age_of(runner->since_wall_usec).string : "-");
        table_add(&table, "%s%s%s%s", describe_state(report, runner), runner->held ? ", held" : "",
                  runner->restart_pending ? ", to restart" : "",
                  runner->enrolled ? "" : ", not enrolled");
        table_add(&table, "%zu", runner->render_minors.count);
        table_add(&table, "%s", cause ? cause->check : "-");
    }
    table_finish(&table);
}

/* Names the runners that have the GPU, or else the first pod that has it. */
static char *list_users(const struct report *report, const struct report_gpu *gpu) {
    struct text users = {0};

    FOR_EACH(runner, report->runners, report->n_runners)
        if (string_list_has(&runner->gpus, gpu->address))
            text_join(&users, ",", "%s", runner->name);
    if (users.length == 0)
        text_addf(&users, "%s", gpu->pods.count > 0 ? gpu->pods.items[0] : "-");
    return text_take(&users);
}

/* Several pods may go by one runner's name, so every runner of that name counts. */
static bool runner_has_gpu(const struct report *report, const char *name, const char *address) {
    FOR_EACH(runner, report->runners, report->n_runners)
        if (streq(runner->name, name) && string_list_has(&runner->gpus, address))
            return true;
    return false;
}

static void print_gpus(const struct report *report, const char *only) {
    struct table table =
        TABLE("GPU", "STATUS", "PRODUCT", "ARCH", "PARTS", "VRAM IN USE", "LAST TEST", "RUNNERS");

    FOR_EACH(gpu, report->gpus, report->n_gpus) {
        const struct report_finding *worst = find_worst(report, NULL, gpu->address);
        _cleanup_free_ char *users = list_users(report, gpu);

        if (only && !runner_has_gpu(report, only, gpu->address))
            continue;
        table_add(&table, "%s", gpu->address);
        table_add(&table, "%s%s%s", worst ? status_name(worst->status) : "-",
                  report_find_gpu_hold(report, gpu->address) ? ", held" : "",
                  gpu->withheld ? ", withheld" : "");
        table_add(&table, "%s", gpu->product);
        table_add(&table, "%s", *gpu->arch ? gpu->arch : "-");
        table_add(&table, "%zu", gpu->render_minors.count);
        if (gpu->vram_total_bytes > 0 && gpu->vram_total_bytes != REPORT_NOT_MEASURED)
            table_add(&table, "%s of %s", BYTES(gpu->vram_used_bytes),
                      BYTES(gpu->vram_total_bytes));
        else
            table_add(&table, "-");
        if (*gpu->test_result)
            table_add(&table, "%s %s ago", gpu->test_result, age_of(gpu->test_wall_usec).string);
        else
            table_add(&table, "-");
        table_add(&table, "%s", users);
    }
    table_finish(&table);
}

static void print_uuids(const struct report *report, const char *only) {
    struct table table = TABLE("GPU", "UUID");

    FOR_EACH(gpu, report->gpus, report->n_gpus)
        if (!is_empty(gpu->uuid) && (!only || runner_has_gpu(report, only, gpu->address))) {
            table_add(&table, "%s", gpu->address);
            table_add(&table, "%s", gpu->uuid);
        }
    table_finish(&table);
}

static void print_finding(const struct report_finding *finding, bool from_daemon) {
    const char *word = finding->latched && finding->status == STATUS_FAIL
                           ? "latched"
                           : status_name(finding->status);

    print_coloured(word);
    printf("%*s %s  %s: %s", 7 - (int)strlen(word), "", finding->check, finding->subject,
           finding->message);
    if (from_daemon && finding->since_wall_usec)
        printf(" (for %s)", age_of(finding->since_wall_usec).string);
    putchar('\n');
}

/* A single event can fail every GPU of a hive, so advice that several findings in a row share is
 * printed once, after the last of them. */
static void print_advice_unless_next(const char **pending, const char *next) {
    if (**pending && !streq(*pending, next))
        printf("        %s\n", *pending);
    *pending = next;
}

static void print_findings(const struct report *report, const char *runner, bool all) {
    size_t counts[STATUS_FAIL + 1] = {0};
    const char *advice = "";

    for (int status = STATUS_FAIL; status >= STATUS_SKIP; status--)
        FOR_EACH(finding, report->findings, report->n_findings) {
            if ((int)finding->status != status || !touches(finding, runner))
                continue;
            counts[status]++;
            if (!all && status <= STATUS_OK)
                continue;
            print_advice_unless_next(&advice, finding->advice);
            print_finding(finding, report->from_daemon);
        }
    print_advice_unless_next(&advice, "");
    if (!all)
        printf("%zu ok and %zu skipped; --all lists them.\n", counts[STATUS_OK],
               counts[STATUS_SKIP]);
}

static int show(const struct arguments *arguments, const struct report *report) {
    const char *name = arguments->operand;
    const struct report_runner *runner = name ? report_find_runner(report, name) : NULL;

    if (name && !runner)
        return complain(EXIT_USAGE, "there is no runner \"%s\"", name);
    if (!arguments->json) {
        print_summary(report);
        print_runners(report, name);
        print_gpus(report, name);
        if (arguments->all)
            print_uuids(report, name);
        putchar('\n');
        print_findings(report, name, arguments->all || arguments->only);
    } else if (!arguments->watch) {
        print_json(report->json);
    } else if (json_dumpf(report->json, stdout, JSON_COMPACT) >= 0) {
        putchar('\n');
    }
    return exit_status_of(runner ? runner->verdict : report->verdict);
}

static int measure(const struct arguments *arguments, struct report *ret) {
    _cleanup_(survey_done) struct survey survey = {0};
    int status = survey_run(arguments, &survey);

    if (status == 0)
        report_read(node_report(survey.node, &(struct viewer){0}), ret);
    return status;
}

int command_check(const struct arguments *arguments) {
    _cleanup_report_ struct report report = {0};

    FOR_EACH(folder, arguments->runners, arguments->n_runners)
        if (access(*folder, X_OK) == 0 && !looks_like_runner(*folder))
            complain(0,
                     "%s has neither bin/" LISTENER_NAME " nor .runner; is it a runner's folder?",
                     *folder);
    return measure(arguments, &report) ?: show(arguments, &report);
}

/* A terminal is redrawn every second. A pipe gets only the reports that differ from the last. */
static int watch(const struct arguments *arguments) {
    bool redraws = isatty(STDOUT_FILENO) && !arguments->json;
    _cleanup_json_ json_t *last = NULL;

    for (; fflush(stdout) == 0; sleep_usec(WATCH_USEC)) {
        _cleanup_report_ struct report report = {0};
        bool is_answered = report_try_fetch(arguments, &report);
        json_t *current = is_answered ? report.json : json_null();

        if (!redraws && json_equal(current, last))
            continue;
        if (redraws)
            fputs("\033[H\033[2J", stdout);
        if (!is_answered)
            complain(0, "the daemon does not answer at %s", arguments->socket_path);
        else if (show(arguments, &report) == EXIT_USAGE)
            return EXIT_USAGE;
        json_decref(last);
        last = json_incref(current);
    }
    return EXIT_UNKNOWN;
}

int command_status(const struct arguments *arguments) {
    _cleanup_report_ struct report report = {0};

    if (arguments->watch)
        return watch(arguments);
    return report_fetch(arguments, &report) ?: show(arguments, &report);
}

/* Finds the runner whose job is running this command. Failing that, it takes the only runner, or
 * the one that $RUNNER_NAME or the working directory points to. */
static const struct report_runner *guess_runner(const struct report *report) {
    _cleanup_free_ char *here = getcwd(NULL, 0);
    const struct report_runner *nearby = NULL;
    struct process listener = {0};

    process_find_ancestor(getppid(), LISTENER_NAME, &listener, NULL);
    FOR_EACH(runner, report->runners, report->n_runners) {
        if (listener.id.pid > 0 && runner->listener_pid == (uint64_t)listener.id.pid)
            return runner;
        if (streq_ptr(getenv("RUNNER_NAME"), runner->name) ||
            (here && !nearby && path_is_within(here, runner->directory)))
            nearby = runner;
    }
    return report->n_runners == 1 ? &report->runners[0] : nearby;
}

int command_env(const struct arguments *arguments) {
    _cleanup_report_ struct report report = {0};
    const json_t *value;
    const char *name;

    if (arguments->sysroot || arguments->n_runners > 0 || !report_try_fetch(arguments, &report)) {
        struct arguments for_variables = *arguments;

        report_done(&report);
        for_variables.only = check_name(CHECK_docker_engine);
        int status = measure(&for_variables, &report);
        if (status != 0)
            return status;
    }

    const struct report_runner *runner = arguments->operand
                                             ? report_find_runner(&report, arguments->operand)
                                             : guess_runner(&report);
    if (!runner && arguments->operand)
        return complain(EXIT_USAGE, "there is no runner \"%s\"", arguments->operand);
    if (!runner)
        return complain(EXIT_USAGE, report.n_runners > 0
                                        ? "this node has several runners; name one"
                                        : "no runner was found; give its folder with --runner");

    if (arguments->require)
        return require(arguments->require, runner->env, arguments->json);
    if (arguments->json)
        print_json(runner->env);
    else
        json_object_foreach(runner->env, name, value)
            printf("%s=%s\n", name, json_string_value(value) ?: "");
    return EXIT_HEALTHY;
}
