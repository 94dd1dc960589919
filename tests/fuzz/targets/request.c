/* The bytes that a caller sends, through the server and its routes. */
#include "common/file.h"
#include "daemon/api/routes.h"
#include "daemon/api/server-private.h"
#include "daemon/api/socket.h"
#include "daemon/jobs/job-record.h"
#include "tests/fuzz/fuzz.h"

static void handle(struct request *request, void *daemon) {
    /* Only a real worker's request would get this far. */
    _cleanup_json_ json_t *record = json_object();

    job_record_introduce(record, request->body);
    routes_handle(request, daemon);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    _cleanup_(sd_event_unrefp) sd_event *event = NULL;
    _cleanup_free_ char *path = xasprintf("%s/socket", fuzz_folder());
    struct daemon daemon;
    int ends[2];
    bool made;

    fuzz_daemon_start(&daemon, NULL);
    /* As if another caller's query were under way, so that no reader is started. */
    daemon.recorder.query_id = 1;
    daemon.recorder.answered_usec = now_usec() + USEC_PER_HOUR;
    if (sd_event_new(&event) < 0 ||
        server_new(event, socket_listen(path, &made), path,
                   (struct server_owner){daemon_on_request, .userdata = &daemon},
                   &daemon.server) < 0 ||
        socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, ends) < 0 ||
        file_write_all(ends[0], (const char *)data, size) < 0)
        abort();

    intake_admit(daemon.server, ends[1]);
    for (int pass = 0; pass < 3; pass++) {
        sd_event_run(event, 0);
        daemon.node->now = moment_now();
        server_dispatch(daemon.server, handle, &daemon);
    }
    daemon_done(&daemon);
    close(ends[0]);
    return 0;
}
