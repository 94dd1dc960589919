/* What is remembered of a GPU's performance level and power cap.
 * daemon/cleanup/remedies/tuning-notes.h keeps it current. The driver forgets both settings at a
 * reboot, and so do we. */
#pragma once

#include "model/gpu.h"
#include "model/job.h"

struct tuning {
    char level[32];     /* empty if there is none */
    uint32_t cap_watts; /* 0 if there is none */
};

struct tuning_note {
    char gpu[PCI_ADDRESS_SIZE];
    struct tuning seen;   /* the latest reading that no running job can have changed */
    struct tuning before; /* differs from `seen` where a setting changed while jobs ran */
    /* The worker of the job that had the GPU alone while each setting changed; or unset. */
    struct process_id level_job, cap_job;

    /* The remaining members follow one stretch of work, from its first job until a reading after
     * its last. */
    enum tuning_phase {
        TUNING_AT_REST,
        TUNING_AWAITS_FIRST_READING,
        TUNING_IN_USE,
        TUNING_AWAITS_LAST_READING,
    } phase;
    uint64_t phase_usec;
    struct process_id sole_job; /* unset once anyone else may have had the GPU */
};
