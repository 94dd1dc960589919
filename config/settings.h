/* The settings table. It drives parsing, validation, `config` and the reference page. */
#pragma once

#include "common/text.h"
#include "config/check-list.h"

#define SETTING_PREFIX "RUNNER_HEALTH_"
#define PATH_SIZE 1024
#define NAME_SIZE 64
#define CONTAINER_NAME_SIZE 128

/* A time that is set to "auto" has this value. */
#define DURATION_AUTO UINT64_MAX

/* A limit is an amount, a share of the total, or both. If it has both, both must be crossed. */
struct limit {
    bool has_amount, has_share;
    uint64_t amount;
    uint64_t permyriad;
};

bool limit_is_below(const struct limit *limit, uint64_t value, uint64_t total);
bool limit_is_above(const struct limit *limit, uint64_t value, uint64_t total);

/* Each enum below lists its values in the same sequence as its setting's choices. */
enum mode {
    MODE_ENFORCE,
    MODE_OBSERVE,
    MODE_WARN
};

extern const char *const mode_names[MODE_WARN + 1];

static inline const char *mode_name(int mode) {
    return mode_names[mode];
}

enum on_unknown {
    ON_UNKNOWN_WITHDRAW,
    ON_UNKNOWN_IGNORE
};
enum docker_use {
    DOCKER_AUTO,
    DOCKER_YES,
    DOCKER_NO
};
enum compute_use {
    COMPUTE_AUTO,
    COMPUTE_YES,
    COMPUTE_NO
};
enum idle_extent {
    IDLE_NODE,
    IDLE_HIVE,
    IDLE_GPU
};
enum site_when {
    SITE_ALWAYS,
    SITE_IDLE
};
enum process_cleanup {
    PROCESSES_NONE,
    PROCESSES_ON_GPU,
    PROCESSES_ALL
};
enum shm_cleanup {
    SHM_NONE,
    SHM_OWN,
    SHM_ALL
};
enum webhook_format {
    WEBHOOK_JSON,
    WEBHOOK_SLACK
};
enum check_mode {
    CHECK_ON,
    CHECK_WARN,
    CHECK_OFF
};

struct disk_limits {
    struct limit clean_below, clean_to, fail_below;
    struct limit inodes_warn_below, inodes_fail_below;
    bool writable;
};

/* The struct has no pointers, so a runner's settings can start as a plain copy of the node's. */
struct settings {
    struct {
        int mode;
        uint64_t interval_usec;
        uint64_t probe_timeout_usec;
        bool discover;
        int on_unknown;
        uint64_t unknown_limit_usec;
        uint64_t recover_samples;
        uint64_t backoff_limit_usec;
        uint64_t latch_after_usec;
    } daemon;
    struct {
        uint64_t count;
        char arch[NAME_SIZE];
        int partition, memory_partition; /* 0 for any */
        char performance_level[32];
        uint64_t power_cap_watts;
        uint64_t min_per_runner;
        struct limit vram_held_above;
    } gpu;
    struct {
        int enabled, needs_idle;
        char library[256];
        bool after_job, needs_hooks;
        uint64_t interval_usec, timeout_usec, parallel;
    } compute;
    struct {
        uint64_t corrected_per_hour, retired_pages;
    } ras;
    struct {
        uint64_t resets, window_usec;
    } kernel;
    struct {
        uint64_t errors_per_hour;
    } link;
    struct {
        uint64_t throttled_percent;
    } sensors;
    struct {
        char path[128];
        char version[NAME_SIZE], driver[NAME_SIZE];
    } rocm;
    struct {
        uint64_t max_skew_usec;
        struct limit memory_warn_below, memory_fail_below;
    } host;
    struct {
        char command[2048], user[NAME_SIZE];
        int when, on_timeout;
        uint64_t interval_usec, timeout_usec;
        bool after_job, before_return;
    } site;
    struct disk_limits disk;
    struct {
        int required;
        uint64_t timeout_usec;
    } docker;
    struct {
        uint64_t wait_usec;
        char help_url[512];
        char docker_flags[2048];
    } job;
    struct {
        int processes, shm;
        bool containers, unmarked_containers, networks, tmp, checkouts, workspace, docker_config,
            tuning, images;
        char keep_processes[512], keep_paths[2048], keep_images[2048], prune_images[1024];
        uint64_t keep_recent, grace_usec, wait_usec;
    } cleanup;
    struct {
        char steps[32], command[2048];
        uint64_t attempts, timeout_usec, drain_timeout_usec, settle_usec;
        bool drain;
    } recovery;
    struct {
        uint64_t max_bytes;
    } history;
    struct {
        bool enabled;
        uint64_t quiet_usec;
        bool restart_on_change;
        bool restart_dead;
    } local;
    struct {
        char url[1024], url_file[256], secret_file[256], ca_file[256], proxy[256];
        int format;
    } webhook;
    struct {
        char url[256], api_url[256], labels[512], hardware_labels[256], runner_name[2 * NAME_SIZE];
        char token_file[256], app_id[NAME_SIZE], app_key_file[256], ca_file[256], proxy[256];
        uint64_t interval_usec, timeout_usec;
    } github;
    struct {
        bool pods, enabled, taint, remove_idle;
        char node[256], url[256], token_file[256], ca_file[256], namespaces[1024];
        char health_socket[108], kubelet_socket[108], pod_logs[256], lease_namespace[NAME_SIZE];
        char release[128];
        struct limit max_out;
        uint64_t taint_gpus, max_recovering;
    } kubernetes;
    struct {
        char listen[NAME_SIZE], textfile[256];
    } metrics;
    struct {
        char directory[PATH_SIZE], container[CONTAINER_NAME_SIZE];
        bool enrolled;
        char unit[256];
        char user_unit[256];
        char workspace[PATH_SIZE];
        bool ephemeral;
        char gpus[1024];
    } runner;
    int checks[CHECK_COUNT];
};

static inline bool settings_use_docker(const struct settings *settings) {
    return settings->checks[CHECK_docker_engine] != CHECK_OFF &&
           settings->docker.required != DOCKER_NO;
}

static inline bool settings_have_webhook(const struct settings *settings) {
    return *settings->webhook.url || *settings->webhook.url_file;
}

enum value_type {
    VALUE_BOOL,
    VALUE_CHOICE,
    VALUE_NUMBER,
    VALUE_DURATION,
    VALUE_BYTES,
    VALUE_BYTE_LIMIT,
    VALUE_COUNT_LIMIT,
    VALUE_TEXT,
    VALUE_ARCH,
    VALUE_URL,
    VALUE_PATH,
    VALUE_UNIT,
    VALUE_CONTAINER,
    VALUE_GPUS,
    VALUE_VERSIONS,
    VALUE_GITHUB_URL,
    VALUE_TEMPLATES,
    VALUE_ADDRESS,
    VALUE_LABELS,
    VALUE_IMAGES,
    VALUE_PROCESSES,
    VALUE_PATHS,
    VALUE_NAMESPACES,
    VALUE_STEPS,
};

/* Where a setting may be overridden. Each reach includes those before it. */
enum reach {
    REACH_NODE,   /* nowhere */
    REACH_RUNNER, /* in a [runner NAME] section, which root writes */
    REACH_ENV,    /* in a runner's .env, which a job may have written */
};

struct setting {
    const char *section, *key;
    enum value_type type;
    size_t offset, size;
    const char *default_value;
    enum reach reach;
    const char *description;
    const char *choices; /* separated by '|' */
    uint64_t min, max;
    enum {
        SECRET_NONE,
        SECRET_VALUE,   /* the value is never shown */
        SECRET_LOGIN,   /* never shown, since the address may hold a password */
        SECRET_IN_FILE, /* the value names a file that holds a secret */
    } secret;
    bool may_be_auto;
    bool adds_up; /* a further line adds to the list, and an empty one starts it over */
};

static inline bool setting_is_hidden(const struct setting *setting) {
    return setting->secret == SECRET_VALUE || setting->secret == SECRET_LOGIN;
}

bool setting_is_list(const struct setting *setting);
bool url_has_login(const char *url);

extern const struct setting setting_table[];
extern const size_t setting_count;

/* The two lookups ignore case, and treat '-', '.' and '_' alike. A flat name is the form that a
 * variable has, such as RUNNER_HEALTH_DAEMON_MODE. */
const struct setting *setting_find(const char *section, const char *key);
const struct setting *setting_find_flat(const char *name);
char *setting_flat_name(const struct setting *setting);
/* Returns a hint, such as "did you mean ...?", for a key that was not found. With an empty section,
 * the keys of every section are considered. */
char *setting_suggest(const char *section, const char *key);

/* On -EINVAL, *ret_error says what a right value looks like, and the settings are unchanged. */
int setting_assign(const struct setting *setting, const char *value, struct settings *settings,
                   char **ret_error);
void settings_init(struct settings *settings);
/* Applies a RUNNER_HEALTH_* variable of a runner's .env, if a job may be trusted with it. */
int settings_override(struct settings *settings, const char *name, const char *value,
                      char **ret_error);

/* Returns [kubernetes] node, or else $NODE_NAME, or else the host's name. */
const char *node_name(const struct settings *settings);

/* Returns the name of a choice setting's value. */
char *setting_choice(const struct setting *setting, int index);

const char *check_name(enum check_id id);
/* Returns an enum check_id, or -ENOENT. Every "site.NAME" is CHECK_site. */
int check_find(const char *name);
char *check_suggest(const char *name);
