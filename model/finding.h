/* A finding is one check's result for one subject. The check says what it saw and how such a
 * failure behaves, and the node then adds what policy has made of it. All findings are made anew in
 * each pass. */
#pragma once

#include "common/bitset.h"
#include "common/clock.h"
#include "common/text.h"
#include "config/gpu-list.h"

/* From the least concern to the most. */
enum status {
    STATUS_SKIP,
    STATUS_OK,
    STATUS_WARN,
    STATUS_UNKNOWN,
    STATUS_FAIL,
};

enum verdict {
    VERDICT_HEALTHY,
    VERDICT_UNKNOWN,
    VERDICT_UNHEALTHY,
};

#define RUNNER_NAME_SIZE 64
#define CHECK_NAME_SIZE 72

/* What the rest of the daemon must know of a check. The check's row lists its traits, and each of
 * its findings carries them. */
enum trait {
    TRAIT_OF_GPUS = 1 << 0,     /* the check rests under a hold, and skips a runner without GPUs */
    TRAIT_OF_DISKS = 1 << 1,    /* making room may cure a failure */
    TRAIT_OF_VRAM = 1 << 2,     /* the check fails while a GPU's memory is in use */
    TRAIT_KERNEL_LOG = 1 << 3,  /* the check judges the kernel's log */
    TRAIT_MUST_ANSWER = 1 << 4, /* the check fails if it can no longer read what it used to */
};

/* The least that can end a fault, as far as a repair is concerned. Later ones are worse. */
enum cure {
    CURE_NONE,   /* the fault passes, or its advice says what to do */
    CURE_RESET,  /* a reset of the GPU's hive */
    CURE_DRIVER, /* the reset that the driver has begun, which nothing may disturb */
    CURE_REBOOT,
    CURE_PERSON, /* a power cycle, another setup, or a new part */
};

struct runner;

struct finding {
    char check[CHECK_NAME_SIZE];
    enum status status;
    char *subject;
    char *message;
    char *advice;         /* may be NULL */
    size_t public_length; /* if not 0, the rest of the message names a job's files */

    /* Whom the finding counts against: one runner, else the users of one GPU, else every runner. */
    const struct runner *runner;

    char gpu[PCI_ADDRESS_SIZE];
    uint32_t partitions;         /* a mask of that GPU's partitions; 0 for all */
    const struct runner *exempt; /* a user of that GPU whose own job is the cause */

    /* How a failure behaves. A check sets these. */
    enum cure cure;            /* a latch that names none is taken to need a reboot */
    bool may_pass;             /* the failure can end by itself, so a job should wait */
    bool ends_soon;            /* the failure is about to end, so a job waits longer */
    bool provisional;          /* not confirmed yet, since the end of a job should cure it */
    bool our_trouble;          /* the status is unknown through no fault of the node's */
    bool needs_no_sample;      /* the finding rests on the kernel's log alone */
    bool costly;               /* too costly to measure again for a hook */
    bool is_confirmed;         /* the failure needs no second sample */
    bool invites_test;         /* passing the built-in test would end the failure */
    bool delays_return;        /* no failure, but a withdrawn runner must stay out */
    bool points_at_hardware;   /* if its latch returns after a reboot, only `clear` ends that */
    bool needs_person;         /* only `clear` ends its latch */
    bool may_be_jobs_doing;    /* repeats of the failure do not lengthen its back-off */
    bool is_consequence;       /* of another fault, which a job is told of while it lasts */
    bool is_unclaimed;         /* a job may have left the thing, and no remedy may touch it */
    uint64_t began_ticks;      /* when that thing began; 0 if that is not known */
    uint64_t confirm_usec;     /* the time to the second sample; 0 for the usual */
    uint64_t tested_usec;      /* when the test that it rests on began; 0 if none */
    uint64_t second_look_usec; /* if not 0, a sample this much later may show a fault */
    uint64_t latch_after_usec; /* how long it must last to latch; USEC_NEVER if it cannot */
    uint64_t stuck_since_usec; /* when its probe was sent SIGKILL, if that has not ended it */

    /* The node sets the rest. */
    enum status measured; /* the status before confirmation, recovery and latches */
    unsigned traits;
    bool required;       /* if this is unknown, so is the verdict */
    bool pending;        /* the first sample is on its way */
    bool overruled;      /* the operator has capped it at a warning */
    bool is_braked;      /* only a warning, since too many other nodes are out */
    bool is_of_held_gpu; /* already dealt with, so it says nothing of the node */
    bool latched;
    bool is_fresh_latch; /* latched, and no reset or reboot has yet failed to cure it */
    bool is_mending; /* a fault ends with the next few samples, if they are as good as the last */
    size_t origin;   /* which call of a check made it */
    uint64_t sampled_usec; /* when its oldest sample began */
    uint64_t recheck_usec; /* when policy wants the next; USEC_NEVER for the usual round */
    uint64_t since_wall_usec;
    struct bitset runners;
};

struct findings {
    struct finding *items;
    size_t count, capacity;
};

/* The result is valid until the next addition. All text is made safe to show. */
struct finding *findings_add(struct findings *findings, enum status status, const char *subject,
                             const char *format, ...) _printf_(4, 5);
struct finding *finding_advise(struct finding *finding, const char *format, ...) _printf_(2, 3);
void finding_reword(struct finding *finding, const char *format, ...) _printf_(2, 3);
/* Returns "CHECK: SUBJECT: MESSAGE". */
char *finding_describe(const struct finding *finding);
/* Empties the list, and keeps its memory for the next pass. */
void findings_clear(struct findings *findings);
void findings_done(struct findings *findings);

/* Whether the finding is about this GPU, or about all GPUs. */
static inline bool finding_is_of_gpu(const struct finding *finding, const char *address) {
    return !finding->runner &&
           (*finding->gpu ? streq(finding->gpu, address) : finding->traits & TRAIT_OF_GPUS);
}

/* Whether the latest sample failed, and policy has yet to confirm that. */
static inline bool finding_is_suspect(const struct finding *finding) {
    return finding->measured == STATUS_FAIL && finding->status != STATUS_FAIL;
}

const char *status_name(enum status status);
const char *verdict_name(enum verdict verdict);
