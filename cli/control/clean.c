/* runner-health clean. */
#include <inttypes.h>
#include <stdio.h>

#include "cli/cli.h"
#include "common/clock.h"

/* A little longer than the daemon gives it. */
#define TIMEOUT_USEC (61 * USEC_PER_MINUTE)

static void show(const json_t *repair, bool dry_run) {
    const char *given = dry_run ? "would give back" : "gave back";
    const json_t *paths = json_object_get(repair, "paths"), *entry;
    size_t i;

    json_array_foreach(paths, i, entry) {
        const char *left = json_get_string(entry, "left");

        printf("%s %s of uid %" PRIu64 "%s%s\n", *left ? "left" : given,
               json_get_string(entry, "path"), json_get_u64(entry, "uid"), *left ? ": " : "", left);
    }
    if (json_get_u64(repair, "n_paths") > json_array_size(paths))
        printf("and %" PRIu64 " more\n", json_get_u64(repair, "n_paths") - json_array_size(paths));
    printf("%s: %s %" PRIu64 " files and folders in all, and left %" PRIu64 ".\n",
           json_get_string(repair, "name"), given, json_get_u64(repair, "given"),
           json_get_u64(repair, "left"));
}

int command_clean(const struct arguments *arguments) {
    _cleanup_json_ json_t *reply = NULL,
                          *body = json_pack("{so sb}", "runner", json_text(arguments->operand),
                                            "dry_run", arguments->dry_run);
    struct arguments patient = *arguments;
    const json_t *repair;
    size_t i;

    patient.answer_timeout_usec = TIMEOUT_USEC;
    int status = call_daemon(&patient, "/v1/clean", body, &reply);
    if (status != 0)
        return status;

    if (arguments->json)
        print_json(reply);
    else
        json_array_foreach(json_object_get(reply, "leftovers"), i, repair)
            printf("%s: %s %s\n", json_get_string(repair, "runner"),
                   arguments->dry_run ? "would clear away" : "clearing away",
                   json_get_string(repair, "what"));
    json_array_foreach(json_object_get(reply, "runners"), i, repair) {
        if (!arguments->json)
            show(repair, arguments->dry_run);
        if (*json_get_string(repair, "error"))
            status = complain(EXIT_UNHEALTHY, "the workspace of %s is not wholly repaired: %s",
                              json_get_string(repair, "name"), json_get_string(repair, "error"));
    }
    if (!arguments->json && streq(json_get_string(reply, "mode"), "observe"))
        puts("In observe mode no process or container is touched. For those, run `runner-health "
             "mode warn` first.");
    return status;
}
