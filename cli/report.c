#include "cli/report.h"

int exit_status_of(enum verdict verdict) {
    if (verdict == VERDICT_HEALTHY)
        return EXIT_HEALTHY;
    return verdict == VERDICT_UNHEALTHY ? EXIT_UNHEALTHY : EXIT_UNKNOWN;
}

void report_read(json_t *json, struct report *ret) {
    *ret = (struct report){.json = json, .verdict = VERDICT_UNKNOWN};
    reply_read(node_report_fields, ret, json);
}

bool report_try_fetch(const struct arguments *arguments, struct report *ret) {
    _cleanup_json_ json_t *reply = NULL;
    bool is_answered = try_daemon(arguments, "/v1/status", NULL, &reply) == 200;

    report_read(is_answered ? TAKE_PTR(reply) : NULL, ret);
    ret->from_daemon = is_answered;
    return is_answered;
}

int report_fetch(const struct arguments *arguments, struct report *ret) {
    json_t *reply = NULL;
    int status = call_daemon(arguments, "/v1/status", NULL, &reply);

    report_read(reply, ret);
    ret->from_daemon = status == 0;
    return status;
}

void report_done(struct report *report) {
    fields_release(node_report_fields, report);
    json_decref(TAKE_PTR(report->json));
}

const struct report_runner *report_find_runner(const struct report *report, const char *name) {
    FOR_EACH(runner, report->runners, report->n_runners)
        if (streq(runner->name, name))
            return runner;
    return NULL;
}

const struct report_hold *report_find_gpu_hold(const struct report *report, const char *address) {
    FOR_EACH(hold, report->held_gpus, report->n_held_gpus)
        if (streq(hold->gpu, address))
            return hold;
    return NULL;
}
