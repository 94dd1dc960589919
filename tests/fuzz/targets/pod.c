/* What a fleet puts in a runner's pod: the job pod's template, and the files of /etc/podinfo. */
#include "hook/pod.h"

#include <assert.h>

#include "probes/pod/job-pods.h"
#include "tests/fuzz/fuzz.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    _cleanup_free_ char *text = xstrndup((const char *)data, size);
    _cleanup_json_ json_t *files =
        json_pack("{ss ss}", POD_DEVICES_FILE, "--device /dev/dri/renderD128\n", POD_ISOLATION_FILE,
                  "ROCR_VISIBLE_DEVICES=0\n");

    assert(pod_template_count_gpus(text) <= KFD_NODES_MAX);
    fuzz_write(POD_DEVICES_FILE, data, size);
    fuzz_write(POD_ISOLATION_FILE, data, size);

    int r = pod_write_files(fuzz_folder(), files);
    assert(r == 0);
    return 0;
}
