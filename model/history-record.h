/* The records of the history: what each type holds, its JSON, and its text.
 *
 * The same record is stored in the history, shown in a job's log and sent to the webhook, so it is
 * converted in one place, by the tables in history-record.c. docs/api.md lists the keys. */
#pragma once

#include "common/clock.h"
#include "common/fields.h"
#include "model/cause.h"
#include "model/finding.h"

/* The format of a record, which each line of the history states. A reader skips the lines of later
 * versions, since it could neither count them correctly nor tell which names in them are private.
 *
 * Raise the version when a key changes its meaning, unit or type, or when a new key holds private
 * text, which an older daemon would show to every user. Any other new key, type or enum name needs
 * no new version. Every earlier version must stay readable, and keep its fixture in tests/data. */
#define HISTORY_VERSION 2

#define CONTAINER_USERS_MAX 4
#define STEP_NAME_SIZE 201

/* A row for a `const char *`, which the struct owns only if the string was read into it. */
#define FIELD_TEXT(...) FIELD_AS(&field_string, __VA_ARGS__)

/* Values that JSON gives as null while they are not known. Zeroed, they are not known. */
struct maybe_number {
    bool is_known;
    uint64_t value;
};

struct maybe_bool {
    bool is_known, value;
};

static inline struct maybe_number known_number(uint64_t value) {
    return (struct maybe_number){.is_known = true, .value = value};
}

static inline struct maybe_bool known_bool(bool value) {
    return (struct maybe_bool){.is_known = true, .value = value};
}

enum leftover_action {
    LEFTOVER_UNKNOWN,
    LEFTOVER_CLEANED,
    LEFTOVER_FAILED,
    LEFTOVER_LEFT,
    LEFTOVER_WOULD_CLEAN,
};

/* Something that a job left behind, and what we did about it. */
struct leftover {
    const char *kind; /* the remedy's name, or "vram" */
    const char *what, *proof, *outcome;
    enum leftover_action action;
    const char *run_id; /* optional, and shown only in a cleanup's record */
};

/* A list that owns its items' strings. Starts as {0}. */
struct leftovers {
    struct leftover *items;
    size_t count;
    uint64_t total; /* also counts those for which the list had no room */
};

/* A user as whom a job's containers ran, and which of the host's folders they could write. */
struct container_user {
    uint32_t uid;
    bool in_shm, in_tmp;
};

struct container_users {
    size_t count;
    struct container_user items[CONTAINER_USERS_MAX];
};

enum job_outcome {
    JOB_OUTCOME_UNKNOWN,
    JOB_OUTCOME_CLEAN,
    JOB_OUTCOME_LEAKED,
    JOB_OUTCOME_FAULT,
    JOB_OUTCOME_REFUSED,
    JOB_OUTCOME_WOULD_REFUSE,
    JOB_OUTCOME_COUNT,
};

/* How the job itself ended, by its worker's log. The job can forge that log. */
enum job_result {
    JOB_RESULT_UNKNOWN,
    JOB_RESULT_SUCCEEDED,
    JOB_RESULT_FAILED,
    JOB_RESULT_CANCELLED,
    JOB_RESULT_COUNT,
};

/* The first step that failed its job. Zeroed, it stands for no step. */
struct failed_step {
    char name[STEP_NAME_SIZE];
    struct maybe_number exit_code; /* not known unless a process of the step failed */
    /* The log cuts its times to the second, so the step may have ended up to a second later. */
    uint64_t start_wall_usec, end_wall_usec;
};

enum gpu_event_kind {
    GPU_EVENT_NONE,
    GPU_EVENT_UNCORRECTABLE,
    GPU_EVENT_DEFERRED,
    GPU_EVENT_CORRECTED,
    GPU_EVENT_HANG,
    GPU_EVENT_RESET,
    GPU_EVENT_JOB_BUG,
    GPU_EVENT_WARNING,
    GPU_EVENT_FATAL,
};

/* What a GPU's error counters or the kernel's log reported during a job. */
struct gpu_event {
    char gpu[PCI_ADDRESS_SIZE]; /* empty if the kernel named none */
    enum gpu_event_kind kind;
    char *text;
};

struct job_gpu {
    char address[PCI_ADDRESS_SIZE];
    uint64_t peak_vram_bytes, peak_celsius; /* 0 if never measured */
};

/* To add a fact about jobs, add a member here and a row to job_record_fields. It is then saved
 * while the job runs, and is in the history, the hook's reply and the webhook's events. */
struct job_record {
    /* The job's hooks tell these. The strings are NULL until then. */
    char *repository, *workflow, *name, *run_id, *url;
    struct maybe_number attempt;

    /* The worker's log tells these, before the completed hook is answered and again once the worker
     * has exited. They are final when the record is written. The strings may be NULL. */
    enum job_result result;
    struct failed_step failed_step;
    char *commit, *event;

    /* Until the record is finished, these are set only for a refusal. */
    enum job_outcome outcome;
    char *cause;

    uint64_t end_wall_usec;        /* 0 if the end was not seen */
    struct maybe_bool hook_missed; /* known once the worker has exited */
    struct job_gpu *gpus;
    size_t n_gpus;
    struct gpu_event *events;
    size_t n_events;
    struct causes causes;
    struct leftovers leftovers;
};

/* The checks of outages that no fault caused. With OUTAGE_DOWN the runner has no listener, though
 * we do not keep it out. */
#define OUTAGE_HOLD "hold"
#define OUTAGE_RECOVERY "recovery"
#define OUTAGE_DOWN "down"

struct outage_record {
    char check[CHECK_NAME_SIZE];
    const char *cause;
    struct maybe_bool cost_job; /* the first release did not record this */
    bool is_resumed;            /* the outage goes on after a hold */
    bool is_ongoing;
};

struct recovery_record {
    const char *step; /* "reset", "reboot" or "command"; NULL in an earlier release's record */
    const char *event, *detail;
    uint64_t attempt;
    const char *check, *cause, *gpus; /* the fault, or NULL if it is no longer known */
};

enum gpu_note_kind {
    GPU_NOTE_UNKNOWN,
    GPU_NOTE_FAULT,
    GPU_NOTE_LATCH,
    GPU_NOTE_TEST_PASSED,
    GPU_NOTE_TEST_FAILED,
};

/* An entry in one GPU's own record. It may go to a vendor, so it holds no text from a job. */
struct gpu_note {
    char address[PCI_ADDRESS_SIZE];
    enum gpu_note_kind kind;
    const char *name;   /* of the check, or of the kind of test */
    const char *detail; /* may be NULL */
};

enum record_type {
    RECORD_UNKNOWN,
    RECORD_JOB,
    RECORD_CLEANUP,
    RECORD_OUTAGE,
    RECORD_RECOVERY,
    RECORD_GPU,
    RECORD_TYPE_COUNT,
};

/* A record that a function has filled in owns its strings, and needs history_record_done(). A
 * record that is made only to be written may borrow them. */
struct history_record {
    enum record_type type;
    char type_name[32];            /* only of RECORD_UNKNOWN, which a later release wrote */
    uint64_t version, wall_usec;   /* the recorder sets these if they are 0 */
    char runner[RUNNER_NAME_SIZE]; /* empty for a recovery */

    /* Jobs and outages have these. */
    bool is_enforced;
    uint64_t start_wall_usec;
    struct maybe_number seconds;

    /* Jobs have these. The uid is the runner's, if the runner is on the host. */
    struct maybe_number uid;
    struct container_users container_users;

    /* Only the member for the record's type is filled in. */
    struct job_record job;
    struct leftovers cleanup;
    struct outage_record outage;
    struct recovery_record recovery;
    struct gpu_note gpu;
};

extern const struct field job_record_fields[], gpu_event_fields[], leftover_fields[],
    container_user_fields[];

const char *record_type_name(enum record_type type);
const char *job_outcome_name(enum job_outcome outcome);
const char *job_result_name(enum job_result result);
const char *gpu_event_kind_name(enum gpu_event_kind kind);
const char *leftover_action_name(enum leftover_action action);

/* Whether the job failed in the step in which the runner starts its `container:` and `services:`.
 */
bool job_failed_in_container_setup(const struct job_record *job);

/* Adds a copy of the leftover. Once the list is full, the leftover is only counted. */
void leftovers_add(struct leftovers *leftovers, const struct leftover *leftover);
void leftovers_done(struct leftovers *leftovers);
#define _cleanup_leftovers_ _cleanup_(leftovers_done)

json_t *history_record_to_json(const struct history_record *record);
/* Returns -EBADMSG if the value is no record, and -EPROTONOSUPPORT if its version is later than
 * ours. *ret is empty then. */
int history_record_from_json(const json_t *object, struct history_record *ret);
void history_record_done(struct history_record *record);
#define _cleanup_record_ _cleanup_(history_record_done)

/* Removes the private text from a record, and from the object that it was read from. */
void history_record_hide_names(struct history_record *record, json_t *object);

/* Returns an array of lines that are safe to print: a heading, and indented details. */
json_t *history_record_describe(const struct history_record *record);

/* When what the record tells of began. A cleanup and a recovery have only the one time. */
static inline uint64_t record_start_usec(const struct history_record *record) {
    return record->start_wall_usec ?: record->wall_usec;
}

/* Whether the record overlaps the period. Its times are cut to the second. */
static inline bool record_is_within(const struct history_record *record, uint64_t since_wall_usec,
                                    uint64_t until_wall_usec) {
    return record->wall_usec + USEC_PER_SEC > since_wall_usec &&
           record_start_usec(record) <= until_wall_usec;
}

/* Whether the record is of a fault that took a runner out, and cost no job. */
bool outage_is_caught_fault(const struct history_record *record);
