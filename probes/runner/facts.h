/* What is observed of runners, and of the processes of their jobs. */
#pragma once

#include "config/envfile.h"
#include "model/world.h"

#define TRACKING_PREFIX "github_"

/* What the runner puts into the environment of a job's processes. */
struct job_marks {
    bool is_known; /* the environment could be read, and has not been overwritten */
    bool from_job;
    bool is_untracked; /* a job has emptied or removed its tracking id, to keep it */
    bool from_service; /* the environment has systemd's INVOCATION_ID */
    char run_id[24];
    uint64_t tracking_digest, runner_digest, temp_digest; /* 0 for a variable that is not there */
};

#define STRAYS_MAX 16384

/* Processes that may be a job's. The daemon, listeners and workers are not among them, nor are
 * their ancestors and descendants. */
struct stray_facts {
    size_t n_workers;
    struct live_worker {
        struct process_id id;
        uint64_t directory_digest;
    } workers[2 * RUNNERS_MAX];
    size_t count;
    struct stray {
        struct process_id id;
        int32_t parent;
        char name[16];
        uint32_t uid;
        uint64_t container_digest; /* 0 outside one */
        struct job_marks marks;
        uint64_t unit_digest; /* 0 outside a service */
        /* The start of its oldest ancestor in the same unit, and with the same tracking id. */
        uint64_t unit_origin_ticks, tracking_origin_ticks;
    } strays[STRAYS_MAX];
};

static inline uint64_t unit_digest(const struct unit_id *unit) {
    return *unit->name
               ? digest_string(DIGEST_START + (unit->of_user ? unit->uid + 1 : 0), unit->name)
               : 0;
}

static inline uint64_t container_digest(const char *id) {
    return *id ? digest_string(DIGEST_START, id) : 0;
}
#define FOUND_RUNNERS_MAX RUNNERS_MAX
#define WAITERS_MAX 64

struct listener_facts {
    size_t n_hidden; /* other users' listeners, if we are not root */
    /* Containers that have a section, and wait at their gate. */
    size_t n_waiters;
    struct waiter {
        struct process_id id;
        char container_name[CONTAINER_NAME_SIZE];
    } waiters[WAITERS_MAX];
    size_t count;
    struct listener {
        struct process_id id;
        char runner_id[PATH_SIZE];
        char directory[PATH_SIZE];
        struct runner_container container;
        struct process_id twin; /* a second listener on the same folder */
        char pod[POD_UID_SIZE];
        bool runs_as_owner;
        struct unit_id unit; /* the service that it runs in, which need not be its own */
    } listeners[FOUND_RUNNERS_MAX];
};

struct unit_facts {
    size_t count;
    struct runner_unit {
        struct unit_id id;
        char directory[PATH_SIZE]; /* empty if the unit does not look like a runner's */
        char user[NAME_SIZE], group[NAME_SIZE], supplementary_groups[512];
        enum service_state state;
        enum unit_choice choice;
        bool has_gate;
        bool stops_on_oom; /* when any of its processes is killed for memory */
        struct variables variables;
    } units[FOUND_RUNNERS_MAX];
};

static inline const struct runner_unit *unit_facts_find(const struct unit_facts *found,
                                                        const struct unit_id *id) {
    for (size_t i = 0; found && i < found->count; i++)
        if (unit_id_equal(&found->units[i].id, id))
            return &found->units[i];
    return NULL;
}

struct account_facts {
    char real_directory[PATH_SIZE];
    uid_t folder_owner;
    char user[NAME_SIZE];
    char home[PATH_SIZE];
    bool in_database;
    struct credentials configured; /* what the runner would get if it started now */
};

struct runner_process_facts {
    struct process_id stand_in; /* none if that process has exited */
    struct process_id worker;
    struct credentials credentials;
    struct variables inherited, of_worker;
};

#define ENV_REMARKS_MAX 16

struct runner_file_facts {
    struct process_id listener; /* whose start env_newer compares with */
    bool lacks_folder;
    int env_error; /* 0 for a missing .env too */
    unsigned env_fatal_line;
    bool env_newer;
    uint64_t env_digest; /* of the lines that the runner acts on, and not we */
    size_t n_remarks;
    struct env_remark {
        unsigned line;
        enum env_oddity oddity;
        char name[NAME_SIZE];
    } remarks[ENV_REMARKS_MAX];
    int hook_errors[2]; /* of the started and the completed hook */
    bool calls_our_hook;

    char agent_name[NAME_SIZE];
    char work_folder[PATH_SIZE];
    bool ephemeral;
    char docker_label[DOCKER_LABEL_SIZE]; /* that the runner gives its containers and networks */

    bool in_pod, sees_kfd;
    /* The render nodes that /etc/podinfo names, and those in a pod's or container's own /dev. */
    struct minors {
        size_t count;
        uint16_t items[KFD_NODES_MAX];
    } named, seen;
    uint32_t n_job_pod_gpus; /* that the template of the container hooks asks for */

    struct variables env;
};

/* What a listener's log says of its session with GitHub. */
struct session_facts {
    struct process_id listener;
    bool is_missing, has_conflict;
    bool has_lost_service; /* its polls for work keep failing */
    bool is_stuck_on_offer;
    bool is_suspended; /* by SIGSTOP or the like */
    bool is_too_old;   /* GitHub refuses its version; without a listener, by the newest log */
    bool has_log;
    uint64_t failed_call_wall_usec; /* see struct listener_story */
};

/* From PROGRAM_FIRST_NODE on, the number is the major version of a Node in externals. */
enum {
    PROGRAM_LISTENER,
    PROGRAM_WORKER,
    PROGRAM_FIRST_NODE,
    PROGRAM_COUNT = 63,
};

#define PROGRAM_NODES (BIT(PROGRAM_COUNT) - BIT(PROGRAM_FIRST_NODE))

struct program_facts {
    bool is_seen; /* false while the runner's folder is out of our sight */
    bool is_updating;
    uint64_t release;          /* changes with the listener's file; 0 without one */
    uint64_t runnable;         /* a bit for each program */
    int errors[PROGRAM_COUNT]; /* 0 for a Node that has no folder, too */
};

/* Within the runner's folder. */
static inline struct short_text program_path(unsigned program) {
    struct short_text path;

    if (program >= PROGRAM_FIRST_NODE)
        PRINT_STRING(path.string, "externals/node%u/bin/node", program);
    else
        PRINT_STRING(path.string, "bin/%s",
                     program == PROGRAM_WORKER ? WORKER_NAME : LISTENER_NAME);
    return path;
}

struct workspace_facts {
    bool present;
    bool whole; /* the walk was not cut short */
    uint64_t n_entries, n_foreign;
    char example[256];
    uint32_t example_uid;
    uint64_t changed_wall_usec; /* of the newest foreign folder */
};
