/* runner-health repair: has the daemon repair the node, and prints its plan and its progress.
 *
 * The daemon does all the work. It begins no reset or reboot unless this command still asks for the
 * progress, so interrupting the command gives the node back. */
#include <stdio.h>

#include "cli/cli.h"
#include "common/clock.h"
#include "node/view/change.h"

#define POLL_USEC (250 * USEC_PER_MSEC)
/* How long the daemon may be away, as it is during a restart. */
#define ABSENCE_USEC USEC_PER_MINUTE

static void print_news(const struct repair_progress *before, const struct repair_progress *now) {
    for (size_t i = before->lines.count; i < now->lines.count; i++)
        puts(now->lines.items[i]);
    if (*now->waiting && !streq_ptr(before->waiting, now->waiting))
        printf("Waiting: %s.\n", now->waiting);
    fflush(stdout);
}

static int ask_progress(const struct arguments *arguments, uint64_t id, json_t **ret) {
    _cleanup_json_ json_t *body = json_pack("{so}", "id", json_u64(id));

    for (uint64_t limit_usec = now_usec() + ABSENCE_USEC; now_usec() < limit_usec;) {
        _cleanup_json_ json_t *reply = NULL;

        sleep_usec(POLL_USEC);
        int status = try_daemon(arguments, "/v1/repair", body, &reply);
        if (status == 200) {
            *ret = TAKE_PTR(reply);
            return 0;
        }
        if (status >= 0)
            break;
    }
    return call_daemon(arguments, "/v1/repair", body, ret);
}

int command_repair(const struct arguments *arguments) {
    _cleanup_json_ json_t *reply = NULL,
                          *body =
                              json_pack("{so sb sb}", "gpu", json_text(arguments->gpu), "dry_run",
                                        arguments->dry_run, "reboot", arguments->reboot);
    struct repair_progress last = {0};
    int status = call_daemon(arguments, "/v1/repair", body, &reply);

    while (status == 0) {
        struct repair_progress progress = {0};

        reply_read(repair_progress_fields, &progress, reply);
        if (!arguments->json)
            print_news(&last, &progress);
        fields_release(repair_progress_fields, &last);
        last = progress;
        if (last.is_done)
            break;
        json_decref(TAKE_PTR(reply));
        status = ask_progress(arguments, last.id, &reply);
    }
    if (status == 0 && arguments->json)
        print_json(reply);
    if (status == 0 && !last.is_repaired)
        status = EXIT_UNHEALTHY;
    fields_release(repair_progress_fields, &last);
    return status;
}
