/* The stages of a test. Each concludes if it fails, and draws its own seeds. */
#pragma once

#include "gpu-test/engine.h"

/* Concludes if too little of the GPU's memory is free for ROCr and for us. */
void stage_require_room(const struct agent *gpu);

void stage_compute(struct engine *engine);
void stage_pattern(struct engine *engine);
void stage_memory(struct engine *engine, uint64_t limit_bytes);
void stage_copy(struct engine *engine);
/* A wrong answer from one peer is noted, and the rest are still tried. */
void stage_peers(struct engine *engine, const struct test_request *request);
