#include "cli/inspect/display.h"

#include <stdio.h>

#include "cli/table.h"
#include "common/quantity.h"
#include "model/finding.h"

static enum status status_of(const json_t *finding) {
    enum status status = STATUS_FAIL;

    while (status > STATUS_SKIP && !streq(status_name(status), json_get_string(finding, "status")))
        status--;
    return status;
}

static bool touches(const json_t *finding, const char *runner) {
    return !runner || json_array_has_string(json_object_get(finding, "runners"), runner);
}

static const char *or_dash(const char *text) {
    return *text ? text : "-";
}

/* How long ago a date of the report was. */
static struct short_text age_of(const char *date) {
    uint64_t wall_usec;

    if (parse_date(date, &wall_usec) < 0)
        return (struct short_text){"-"};
    return format_age(wall_usec);
}

static void print_hold(const char *whose, const json_t *hold) {
    const char *reason = json_get_string(hold, "reason");

    printf("%s has been held for %s%s%s\n", whose, age_of(json_get_string(hold, "since")).string,
           *reason ? ": " : "", reason);
    if (*json_get_string(hold, "obstacle"))
        printf("  But %s.\n", json_get_string(hold, "obstacle"));
    else if (*json_get_string(hold, "waiting"))
        printf("  The hold waits for %s.\n", json_get_string(hold, "waiting"));
}

static void print_summary(const json_t *report, bool from_daemon) {
    size_t n_gpus = json_array_size(json_object_get(report, "gpus")), i;
    const json_t *item;

    fputs("The node is ", stdout);
    print_coloured(json_get_string(report, "verdict"));
    if (from_daemon)
        printf(" (for %s)", age_of(json_get_string(report, "since")).string);
    if (n_gpus == 0 && json_get_bool(report, "held"))
        fputs(". Its GPUs are not read", stdout);
    else
        printf(". %zu GPU%s", n_gpus, plural(n_gpus));
    if (*json_get_string(report, "driver"))
        printf(", amdgpu %s", json_get_string(report, "driver"));
    if (*json_get_string(report, "rocm"))
        printf(", ROCm %s", json_get_string(report, "rocm"));
    puts(".");

    if (streq(json_get_string(report, "mode"), "observe"))
        puts("Observe mode: no runner is acted on, unless it is held.");
    if (streq(json_get_string(report, "mode"), "warn"))
        puts("Warn mode: no fault refuses a job, or takes a runner out.");
    if (json_get_bool(report, "held"))
        print_hold("The node", json_object_get(report, "hold"));
    json_array_foreach(json_object_get(report, "runners"), i, item)
        if (streq(json_get_string(json_object_get(item, "hold"), "of"), "runner"))
            print_hold(json_get_string(item, "name"), json_object_get(item, "hold"));
    json_array_foreach(json_object_get(report, "held_gpus"), i, item)
        print_hold(json_get_string(item, "gpu"), item);
    json_array_foreach(json_object_get(report, "removed_runners"), i, item) {
        _cleanup_free_ char *whose =
            xasprintf("%s, which is no longer a runner here,", json_get_string(item, "name"));

        print_hold(whose, json_object_get(item, "hold"));
    }
    json_array_foreach(json_object_get(report, "ignores"), i, item)
        printf("%s%s%s is ignored until %s%s%s\n", json_get_string(item, "check"),
               *json_get_string(item, "gpu") ? " on " : "", json_get_string(item, "gpu"),
               json_get_string(item, "until"), *json_get_string(item, "reason") ? ": " : "",
               json_get_string(item, "reason"));
    item = json_object_get(report, "recovery");
    if (*json_get_string(item, "obstacle"))
        printf("The recovery command does not run: %s.\n", json_get_string(item, "obstacle"));
    else if (json_is_object(item) && !streq(json_get_string(item, "state"), "idle"))
        printf("Recovery is under way: %s%s%s.\n", json_get_string(item, "state"),
               *json_get_string(item, "waiting") ? "; " : "", json_get_string(item, "waiting"));
    json_array_foreach(json_object_get(report, "notices"), i, item)
        printf("Note: %s\n", json_string_value(item) ?: "");
    json_array_foreach(json_object_get(report, "problems"), i, item)
        printf("Problem: %s\n", json_string_value(item) ?: "");
}

/* The worst finding that touches a runner, or that is about a GPU. */
static const json_t *find_worst(const json_t *report, const char *runner, const char *subject) {
    const json_t *finding, *worst = NULL;
    size_t i;

    json_array_foreach(json_object_get(report, "findings"), i, finding)
        if (touches(finding, runner) &&
            (!subject || streq(json_get_string(finding, "subject"), subject)) &&
            (!worst || status_of(finding) > status_of(worst)))
            worst = finding;
    return worst;
}

static void print_runners(const json_t *report, const char *only, bool from_daemon) {
    struct table table = TABLE("RUNNER", "VERDICT", "FOR", "STATE", "GPUS", "CAUSE");
    const json_t *runner;
    size_t i;

    json_array_foreach(json_object_get(report, "runners"), i, runner) {
        const char *name = json_get_string(runner, "name");
        const char *state = from_daemon                     ? json_get_string(runner, "state")
                            : json_get_bool(runner, "busy") ? "busy"
                            : json_get_u64(runner, "listener_pid") ? "idle"
                                                                   : "down";
        const json_t *cause = streq(json_get_string(runner, "verdict"), "healthy")
                                  ? NULL
                                  : find_worst(report, name, NULL);

        if (only && !streq(only, name))
            continue;
        table_add(&table, "%s", name);
        table_add(&table, "%s", json_get_string(runner, "verdict"));
        table_add(&table, "%s",
                  from_daemon ? age_of(json_get_string(runner, "since")).string : "-");
        table_add(&table, "%s%s%s%s", state, json_get_bool(runner, "held") ? ", held" : "",
                  json_get_bool(runner, "restart_pending") ? ", to restart" : "",
                  json_get_bool(runner, "enrolled") ? "" : ", not enrolled");
        table_add(&table, "%zu", json_array_size(json_object_get(runner, "render_minors")));
        table_add(&table, "%s", or_dash(json_get_string(cause, "check")));
    }
    table_finish(&table);
}

static char *list_users(const json_t *report, const char *address, const char *only,
                        bool *ret_shown) {
    struct text users = {0};
    const json_t *runner;
    size_t i;

    *ret_shown = !only;
    json_array_foreach(json_object_get(report, "runners"), i, runner)
        if (json_array_has_string(json_object_get(runner, "gpus"), address)) {
            text_join(&users, ",", "%s", json_get_string(runner, "name"));
            *ret_shown |= streq_ptr(only, json_get_string(runner, "name"));
        }
    return text_take(&users);
}

static void print_gpus(const json_t *report, const char *only) {
    struct table table =
        TABLE("GPU", "STATUS", "PRODUCT", "ARCH", "PARTS", "VRAM IN USE", "LAST TEST", "RUNNERS");
    const json_t *gpu;
    size_t i;

    json_array_foreach(json_object_get(report, "gpus"), i, gpu) {
        const char *address = json_get_string(gpu, "address");
        const json_t *test = json_object_get(gpu, "test");
        bool shown;
        _cleanup_free_ char *users = list_users(report, address, only, &shown);

        if (!shown)
            continue;
        table_add(&table, "%s", address);
        table_add(
            &table, "%s%s%s", or_dash(json_get_string(find_worst(report, NULL, address), "status")),
            json_array_find(json_object_get(report, "held_gpus"), "gpu", address) ? ", held" : "",
            json_get_bool(gpu, "withheld") ? ", withheld" : "");
        table_add(&table, "%s", json_get_string(gpu, "product"));
        table_add(&table, "%s", or_dash(json_get_string(gpu, "arch")));
        table_add(&table, "%zu", json_array_size(json_object_get(gpu, "render_minors")));
        if (json_get_u64(gpu, "vram_total_bytes"))
            table_add(&table, "%s of %s", BYTES(json_get_u64(gpu, "vram_used_bytes")),
                      BYTES(json_get_u64(gpu, "vram_total_bytes")));
        else
            table_add(&table, "-");
        if (json_is_object(test))
            table_add(&table, "%s %s ago", json_get_string(test, "result"),
                      age_of(json_get_string(test, "time")).string);
        else
            table_add(&table, "-");
        table_add(&table, "%s", *users ? users : json_string_value(json_array_get(json_object_get(gpu, "pods"), 0)) ?: "-");
    }
    table_finish(&table);
}

static void print_finding(const json_t *finding, bool from_daemon) {
    const char *word = json_get_bool(finding, "latched") && status_of(finding) == STATUS_FAIL
                           ? "latched"
                           : json_get_string(finding, "status");

    print_coloured(word);
    printf("%*s %s  %s: %s", 7 - (int)strlen(word), "", json_get_string(finding, "check"),
           json_get_string(finding, "subject"), json_get_string(finding, "message"));
    if (from_daemon && *json_get_string(finding, "since"))
        printf(" (for %s)", age_of(json_get_string(finding, "since")).string);
    putchar('\n');
}

/* One event can fail every GPU of a hive, so findings in a row share their advice. */
static void print_advice_unless_next(const char **pending, const char *next) {
    if (**pending && !streq(*pending, next))
        printf("        %s\n", *pending);
    *pending = next;
}

void display_report(const json_t *report, const char *runner, bool all_findings) {
    bool from_daemon = json_object_get(report, "problems");
    size_t counts[STATUS_FAIL + 1] = {0}, i;
    const char *advice = "";
    const json_t *finding;

    print_summary(report, from_daemon);
    print_runners(report, runner, from_daemon);
    print_gpus(report, runner);
    putchar('\n');
    for (int status = STATUS_FAIL; status >= STATUS_SKIP; status--)
        json_array_foreach(json_object_get(report, "findings"), i, finding) {
            if ((int)status_of(finding) != status || !touches(finding, runner))
                continue;
            counts[status]++;
            if (!all_findings && status <= STATUS_OK)
                continue;
            print_advice_unless_next(&advice, json_get_string(finding, "advice"));
            print_finding(finding, from_daemon);
        }
    print_advice_unless_next(&advice, "");
    if (!all_findings)
        printf("%zu ok and %zu skipped; --all lists them.\n", counts[STATUS_OK],
               counts[STATUS_SKIP]);
}
