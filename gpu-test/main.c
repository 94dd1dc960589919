/* runner-health-gpu-test: proves that one GPU computes, through the host's ROCr. Its parent gives
 * it no rights and no environment, and kills it if a step takes too long. */
#include <stdio.h>
#include <sys/prctl.h>

#include "common/product.h"
#include "gpu-test/answer.h"
#include "gpu-test/devices.h"
#include "gpu-test/stages.h"

static void test_partition(const struct test_request *request, const struct code *code,
                           uint32_t gpu_id) {
    struct engine engine = {0};

    answer_begin_stage(STAGE_LOAD);
    if (!rocr_find_agent(gpu_id, &engine.gpu) || !rocr_find_agent(0, &engine.cpu))
        conclude(TEST_NOT_TESTED, "%s does not list this GPU; it may be too old for %s",
                 request->library, request->arch);
    stage_require_room(&engine.gpu);
    if (!code) {
        engine_make_queue(&engine);
        return;
    }
    engine_load(&engine, code);

    if (request->kind == TEST_PEERS) {
        stage_peers(&engine, request);
        return;
    }
    stage_compute(&engine);
    stage_pattern(&engine);
    if (request->kind == TEST_DEEP) {
        stage_memory(&engine, request->memory_limit_bytes);
        stage_copy(&engine);
    }
}

int main(void) {
    const struct test_exchange *exchange = answer_open();

    if (!exchange) {
        fputs("This is a helper of runner-health. Run `runner-health test`.\n", stderr);
        return EXIT_USAGE;
    }
    /* This prevents a core dump of the GPU's mappings, and tracing by others who run as nobody. */
    prctl(PR_SET_DUMPABLE, 0);

    const struct test_request *request = &exchange->request;
    const struct code *code = code_find(request->arch);
    devices_confine(request);
    rocr_start(request);
    for (uint32_t i = 0; i < request->n_partitions; i++) {
        answer_get()->partition = i;
        test_partition(request, code, request->partitions[i].gpu_id);
    }
    if (!code)
        conclude(TEST_PASSED, "the test has no code for %s",
                 *request->arch ? request->arch : "this GPU");
    conclude(TEST_PASSED, "%s", "");
}
