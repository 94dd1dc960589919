/* Loads and starts ROCr, and finds its agents. ROCr is loaded at run time, so that building needs
 * no ROCm. Any failure here concludes the test. */
#pragma once

#include "gpu-test/hsa.h"
#include "model/gpu-test.h"

#define HSA_MEMBER(result, name, ...) result (*name)(__VA_ARGS__);
extern struct hsa_calls { HSA_CALLS(HSA_MEMBER) } hsa;
#undef HSA_MEMBER

/* A CPU or a logical GPU, with the memory that we take from it. */
struct agent {
    hsa_handle id, pool;
};

void rocr_start(const struct test_request *request);

/* Returns false if ROCr does not list the agent. A gpu_id of 0 asks for a CPU. */
bool rocr_find_agent(uint32_t gpu_id, struct agent *ret);
uint64_t rocr_free_bytes(const struct agent *gpu);
/* Returns the speed in MB/s. */
uint64_t rocr_speed(uint64_t bytes, struct hsa_span span);

const char *rocr_status_text(int status);
void rocr_require(const char *call, int status);
#define MUST(name, ...) rocr_require("hsa_" #name, hsa.name(__VA_ARGS__))
