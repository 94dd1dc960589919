/* A worker's log, which its job can write. Where the log is cut into pieces must not matter. */
#include <assert.h>

#include "daemon/jobs/worker-log.h"
#include "tests/fuzz/fuzz.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    struct worker_log whole = {0}, pieces = {0};
    size_t piece_size = size % 61 + 1;

    worker_log_feed(&whole, (const char *)data, size);
    for (size_t at = 0; at < size; at += piece_size)
        worker_log_feed(&pieces, (const char *)data + at, MIN(piece_size, size - at));
    assert(worker_log_result(&whole, true) == worker_log_result(&pieces, true));
    assert(streq(whole.failed_step.name, pieces.failed_step.name));
    assert(streq(whole.description.commit, pieces.description.commit));

    _cleanup_record_ struct history_record record = {
        .type = RECORD_JOB,
        .job = {.result = worker_log_result(&whole, false), .failed_step = whole.failed_step}};

    job_record_introduce(&record.job, &whole.description);
    json_decref(history_record_to_json(&record));
    json_decref(history_record_describe(&record));
    return 0;
}
