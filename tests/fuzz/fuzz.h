/* What the libFuzzer targets share. Each is one file, named as its seeds are. */
#pragma once

#include "daemon/daemon.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

/* A scratch folder, which lasts as long as the process. */
const char *fuzz_folder(void);
/* Writes a file below it. */
void fuzz_write(const char *name, const void *data, size_t size);

/* A daemon with one runner, "a", that neither probes nor saves. */
void fuzz_daemon_start(struct daemon *daemon, const json_t *state);

/* Runs a probe with the folder as its sysroot. The caller frees the facts. */
void *fuzz_probe(enum probe_id probe, const struct subject *subject);
/* Runs one of the GPU's probes, and has a check judge what it found. */
void fuzz_judge(enum probe_id probe, enum check_id check);
/* The node's only GPU, at FUZZ_GPU, with nothing known of it. */
struct subject fuzz_gpu(void);
#define FUZZ_GPU "0000:05:00.0"
#define FUZZ_GPU_FOLDER "sys/bus/pci/devices/" FUZZ_GPU
