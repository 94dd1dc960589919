/* The state file: loading it, going on from it, and saving it again. */
#include "daemon/service/service.h"
#include "node/view/report.h"
#include "tests/fuzz/fuzz.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    _cleanup_free_ char *path = xasprintf("%s/" STATE_FILE, fuzz_folder());
    _cleanup_json_ json_t *state = NULL;
    struct daemon daemon;
    const struct api *parts = &daemon.parts;

    fuzz_write(STATE_FILE, data, size);
    if (state_read(path, &state) < 0)
        return 0;
    fuzz_daemon_start(&daemon, state);
    services_plan(parts->node);
    reports_take_stock(parts->reports);
    jobs_follow(parts->jobs);
    jobs_record(parts->jobs);
    daemon_save(&daemon);
    json_decref(node_report(parts->node, &(struct viewer){0}));
    free(reports_format_metrics(parts->reports));
    daemon_done(&daemon);
    return 0;
}
