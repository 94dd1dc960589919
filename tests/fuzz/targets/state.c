/* The state file: loading it, going on from it, and saving it again. */
#include "node/storage/state.h"
#include "daemon/jobs/jobs.h"
#include "daemon/report/metrics.h"
#include "daemon/report/outages.h"
#include "daemon/service/reconcile.h"
#include "node/report.h"
#include "tests/fuzz/fuzz.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    _cleanup_json_ json_t *state = NULL;
    struct daemon daemon;

    fuzz_write(STATE_FILE, data, size);
    _cleanup_free_ char *path = xasprintf("%s/" STATE_FILE, fuzz_folder());
    if (state_read(path, &state) < 0)
        return 0;
    fuzz_daemon_start(&daemon, state);
    jobs_update(&daemon);
    services_update(&daemon);
    services_plan(&daemon);
    outages_update(&daemon);
    daemon_save(&daemon);
    json_decref(node_report(daemon.node, &(struct viewer){0}));
    free(metrics_format(&daemon));
    daemon_done(&daemon);
    return 0;
}
