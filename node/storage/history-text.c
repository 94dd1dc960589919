#include "node/storage/history-text.h"

#include <inttypes.h>

#include "common/quantity.h"

#define ADD(lines, ...) json_array_append_new(lines, json_textf(__VA_ARGS__))

static void describe_leftovers(const json_t *record, json_t *lines) {
    const json_t *leftovers = json_object_get(record, "leftovers"), *item;
    size_t i;

    json_array_foreach(leftovers, i, item)
        ADD(lines, "  %s: %s%s (%s)", json_get_string(item, "what"),
            streq(json_get_string(item, "action"), "failed") ? "not cleaned: " : "",
            json_get_string(item, "outcome"), json_get_string(item, "proof"));
    if (json_get_u64(record, "n_leftovers") > json_array_size(leftovers))
        ADD(lines, "  and %" PRIu64 " more",
            json_get_u64(record, "n_leftovers") - json_array_size(leftovers));
}

static void describe_gpus(const json_t *job, json_t *lines) {
    _cleanup_text_ struct text addresses = {0}, peaks = {0};
    uint64_t bytes = 0, celsius = 0;
    const json_t *item;
    size_t i;

    json_array_foreach(json_object_get(job, "gpus"), i, item) {
        text_join(&addresses, " ", "%s", json_get_string(item, "address"));
        bytes = MAX(bytes, json_get_u64(item, "peak_vram_bytes"));
        celsius = MAX(celsius, json_get_u64(item, "peak_celsius"));
    }
    if (bytes)
        text_addf(&peaks, "; peak VRAM %s", BYTES(bytes));
    if (celsius)
        text_addf(&peaks, "; peak temperature %" PRIu64 " C", celsius);
    if (addresses.length)
        ADD(lines, "  GPUs %s%s", addresses.data, text_string(&peaks));
    json_array_foreach(json_object_get(job, "events"), i, item)
        ADD(lines, "  %s: %s%s",
            *json_get_string(item, "gpu") ? json_get_string(item, "gpu") : "a GPU",
            json_get_string(item, "text"),
            streq(json_get_string(item, "kind"), "job_bug")
                ? " (a program's own bug, not the node's)"
                : "");
}

static void describe_job(const json_t *job, json_t *lines) {
    _cleanup_text_ struct text heading = {0};

    text_addf(&heading, "%s: job", json_get_string(job, "outcome"));
    if (*json_get_string(job, "repository"))
        text_addf(&heading, " of %s", json_get_string(job, "repository"));
    if (*json_get_string(job, "workflow"))
        text_addf(&heading, " (%s, %s)", json_get_string(job, "workflow"),
                  json_get_string(job, "job"));
    text_addf(&heading, " on runner %s, begun %s", json_get_string(job, "runner"),
              json_get_string(job, "started"));
    if (json_is_integer(json_object_get(job, "seconds")))
        text_addf(&heading, ", %" PRIu64 " s", json_get_u64(job, "seconds"));
    ADD(lines, "%s%s", heading.data,
        json_get_bool(job, "hook_missed") ? "; its completed hook never came" : "");

    if (*json_get_string(job, "url"))
        ADD(lines, "  %s", json_get_string(job, "url"));
    else if (*json_get_string(job, "run_id"))
        ADD(lines, "  run %s", json_get_string(job, "run_id"));
    if (*json_get_string(job, "cause"))
        ADD(lines, "  cause: %s", json_get_string(job, "cause"));
    describe_gpus(job, lines);
}

json_t *record_describe(const json_t *record) {
    const char *type = json_get_string(record, "type"), *runner = json_get_string(record, "runner");
    json_t *lines = must(json_array());

    if (streq(type, "job"))
        describe_job(record, lines);
    else if (streq(type, "outage"))
        ADD(lines, "runner %s %s out of service for %" PRIu64 " s: %s%s%s", runner,
            !json_get_bool(record, "enforced") ? "would have been"
            : json_get_bool(record, "ongoing") ? "has been"
                                               : "was",
            json_get_u64(record, "seconds"),
            streq(json_get_string(record, "check"), "hold") ? "held" : "",
            streq(json_get_string(record, "check"), "hold") && *json_get_string(record, "cause")
                ? ": "
                : "",
            json_get_string(record, "cause"));
    else if (streq(type, "recovery"))
        ADD(lines, "recovery command, attempt %" PRIu64 ": %s: %s", json_get_u64(record, "attempt"),
            json_get_string(record, "event"), json_get_string(record, "detail"));
    else
        ADD(lines, "%s on runner %s", type, runner);
    describe_leftovers(record, lines);
    return lines;
}
