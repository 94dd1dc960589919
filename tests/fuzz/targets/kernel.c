/* The kernel's records, up to their findings. */
#include "checks/table.h"
#include "node/world/kernel-log.h"
#include "tests/fuzz/fuzz.h"

static void on_news(void *userdata) {
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    _cleanup_(findings_done) struct findings findings = {0};
    struct subject subject = subject_of_node(fuzz_gpu().world);
    struct kernel_log log;

    fuzz_write("dev/kmsg", data, size);
    subject.world->kernel = (struct kernel_history){0};
    kernel_log_init(&log, subject.world, NULL, false, on_news, NULL);
    kernel_log_update(&log);
    check_get(CHECK_gpu_kernel)->judge(&subject, &findings);
    json_decref(kernel_log_save(&log));
    kernel_log_done(&log);
    return 0;
}
