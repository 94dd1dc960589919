/* Probes of the files in a runner's folder: its .env, registration, hooks and programs. They are
 * read as the runner's user, since a job may have written any of them. */
#include <sys/sysmacros.h>

#include "common/crypto.h"
#include "common/decode.h"
#include "common/fields.h"
#include "common/json.h"
#include "probes/pod/job-pods.h"
#include "probes/probe.h"
#include "probes/sysfs.h"

/* A process's start is known to a clock tick, and a listener reads .env well after that. */
#define START_SLACK_USEC (20 * USEC_PER_MSEC)
#define DRM_MAJOR_NUMBER 226

static int read_runner_file(const struct runner *runner, const char *name, struct text *ret,
                            struct stat *ret_status) {
    _cleanup_free_ char *path = xasprintf("%s/%s", runner->directory, name);

    probe_note("%s", path);
    return file_read(path, ENVFILE_MAX_BYTES, ret, ret_status);
}

static void take_line(const struct env_line *line, void *userdata) {
    struct runner_file_facts *files = userdata;
    enum env_oddity oddity = env_line_oddity(line);

    if (oddity != ENV_PLAIN && files->n_remarks < ENV_REMARKS_MAX) {
        struct env_remark *remark = &files->remarks[files->n_remarks++];

        remark->line = line->number;
        remark->oddity = oddity;
        /* A line that sets nothing may be part of a pasted secret. */
        COPY_STRING(remark->name, line->value ? line->name : "");
    }
    if (!line->value || *line->name == '#')
        return;
    if (variable_matters(line->name))
        variables_set(&files->env, line->name, line->value);
    if (!variable_is_setting(line->name))
        files->env_digest =
            digest_string(digest_string(files->env_digest, line->name), line->value);
}

static void read_env(const struct runner *runner, struct runner_file_facts *files) {
    _cleanup_text_ struct text content = {0};
    struct stat status;
    int r = read_runner_file(runner, ".env", &content, &status);

    files->listener = runner->listener;
    if (r < 0) {
        files->env_error = r == -ENOENT ? 0 : r;
        return;
    }
    files->env_error =
        envfile_parse(content.data, content.length, take_line, files, &files->env_fatal_line);
    files->env_newer = runner->listener.pid > 0 &&
                       timespec_usec(status.st_mtim) >
                           process_start_wall_usec(runner->listener) + START_SLACK_USEC;
}

/* The file starts with a byte order mark, which jansson rejects. */
static int read_decoded(const struct runner *runner, const char *name, struct text *ret) {
    _cleanup_text_ struct text raw = {0};
    int r = read_runner_file(runner, name, &raw, NULL);

    if (r >= 0)
        decode_text(raw.data, raw.length, ret);
    return r;
}

/* Derives the label that the runner gives its containers, as it has done since 2.310.0. */
static void derive_docker_label(const struct text *registration,
                                char ret[static DOCKER_LABEL_SIZE]) {
    _cleanup_free_ char *lower = xstrdup(text_string(registration));

    make_lower(lower);
    print_string(ret, DOCKER_LABEL_SIZE, "%.6s", sha256_hex(lower, strlen(lower)).string);
}

/* A just-in-time configuration spells its keys with a capital, and its values as strings. */
static const struct field just_in_time_fields[] = {
    FIELD(struct runner_file_facts, "AgentName", agent_name),
    FIELD(struct runner_file_facts, "WorkFolder", work_folder),
    FIELD(struct runner_file_facts, "Ephemeral", ephemeral),
    {0},
};

static const struct field registration_fields[] = {
    FIELD(struct runner_file_facts, "agentName", agent_name),
    FIELD(struct runner_file_facts, "workFolder", work_folder),
    FIELD(struct runner_file_facts, "ephemeral", ephemeral),
    {0},
};

/* An ephemeral runner has no .runner between jobs. */
static void read_registration(const struct runner *runner, struct runner_file_facts *files) {
    _cleanup_text_ struct text original = {0}, migrated = {0};

    if (read_decoded(runner, ".runner", &original) >= 0)
        derive_docker_label(&original, files->docker_label);

    const struct text *content =
        read_decoded(runner, ".runner_migrated", &migrated) >= 0 ? &migrated : &original;
    _cleanup_json_ json_t *registration =
        json_loadb(text_string(content), content->length, JSON_DECODE_INT_AS_REAL, NULL);
    fields_read(just_in_time_fields, files, registration);
    fields_read(registration_fields, files, registration);
    files->ephemeral |= strcasecmp(json_get_string(registration, "Ephemeral"), "true") == 0;
}

/* Reads the ready-made --device arguments that a pod has if it was given only some of its node's
 * GPUs. */
static void read_pod_devices(struct runner_file_facts *files) {
    _cleanup_text_ struct text content = {0};

    probe_note(POD_DEVICES_PATH);
    if (file_read(POD_DEVICES_PATH, 64 * KIB, &content, NULL) < 0)
        return;
    for (const char *at = content.data;
         (at = strstr(at, "renderD")) && files->named.count < KFD_NODES_MAX;) {
        at += strlen("renderD");
        files->named.items[files->named.count++] = (uint16_t)strtoul(at, NULL, 10);
    }
    files->in_pod = files->named.count > 0;
}

static void read_job_pod_template(const struct runner *runner, struct runner_file_facts *files) {
    const char *path = variables_get(&runner->variables, POD_TEMPLATE_VARIABLE);
    _cleanup_text_ struct text content = {0};

    if (!runner_is_pod(runner) || is_empty(path))
        return;
    probe_note("%s", path);
    if (file_read(path, MIB, &content, NULL) >= 0)
        files->n_job_pod_gpus = pod_template_count_gpus(text_string(&content));
}

/* `docker run --device` may rename a render node, but not renumber it. */
static void list_own_devices(struct runner_file_facts *files) {
    _cleanup_closedir_ DIR *folder = directory_open("/dev/dri");

    files->in_pod = true;
    files->sees_kfd = access("/dev/kfd", F_OK) == 0;
    for (const char *name;
         folder && files->seen.count < KFD_NODES_MAX && (name = directory_next(folder));) {
        struct stat status;

        if (!after_prefix(name, "renderD") || fstatat(dirfd(folder), name, &status, 0) < 0)
            continue;
        files->seen.items[files->seen.count++] =
            (uint16_t)(major(status.st_rdev) == DRM_MAJOR_NUMBER
                           ? minor(status.st_rdev)
                           : strtoul(name + strlen("renderD"), NULL, 10));
    }
}

static int test_hook(const struct runner *runner, const char *variable) {
    const char *hook = variables_get(&runner->variables, variable);
    struct stat status;

    if (is_empty(hook))
        return 0;

    _cleanup_free_ char *path =
        *hook == '/' ? xstrdup(hook) : xasprintf("%s/%s", runner->directory, hook);
    probe_note("%s", path);
    if (stat(path, &status) < 0 || access(path, R_OK) < 0)
        return negative_errno();
    return S_ISDIR(status.st_mode) ? -EISDIR : 0;
}

/* Other projects give their hook scripts the same name, so the name alone is no proof. */
static bool is_our_hook(const char *hook) {
    _cleanup_free_ char *folder = path_dirname(hook),
                        *program = xasprintf("%s/runner-health-hook", folder);

    return streq(path_basename(hook), HOOK_STARTED_SCRIPT) && access(program, X_OK) == 0;
}

static int observe_files(const struct subject *subject, void *facts) {
    struct runner_file_facts *files = facts;

    if (runner_is_out_of_sight(subject->runner))
        return 0;
    if (*subject->runner->directory) {
        files->lacks_folder = access(subject->runner->directory, F_OK) < 0 && errno == ENOENT;
        read_env(subject->runner, files);
        read_registration(subject->runner, files);
    }
    read_pod_devices(files);
    read_job_pod_template(subject->runner, files);
    if (runner_has_own_view(subject->runner))
        list_own_devices(files);
    /* An init container has neither the runner's folder nor its hooks. */
    if (!*subject->runner->directory)
        return 0;
    files->calls_our_hook =
        is_our_hook(variables_get(&subject->runner->variables, HOOK_STARTED_VARIABLE) ?: "");
    files->hook_errors[0] = test_hook(subject->runner, HOOK_STARTED_VARIABLE);
    files->hook_errors[1] = test_hook(subject->runner, HOOK_COMPLETED_VARIABLE);
    return 0;
}

DEFINE_USED_SIZE(runner_file_facts, env.data, env.used)

const struct probe probe_runner_files = {
    .name = "runner-files",
    .per = PER_RUNNER,
    .as_runner = true,
    .shapes = true,
    .observe = observe_files,
    .used_size = runner_file_facts_size,
};

/* The runner's wrapper gives the update's script only 30 s. */
#define UPDATE_USEC (5 * USEC_PER_MINUTE)

static void test_program(const struct runner *runner, unsigned program,
                         struct program_facts *programs) {
    _cleanup_free_ char *path = xasprintf("%s/%s", runner->directory, program_path(program).string);
    struct stat status;
    int error = 0;

    probe_note("%s", path);
    if (stat(path, &status) < 0 || access(path, X_OK) < 0)
        error = negative_errno();
    else if (!S_ISREG(status.st_mode) || status.st_size == 0)
        error = -ENOEXEC;
    programs->errors[program] = error;
    programs->runnable |= error == 0 ? BIT(program) : 0;
    if (program == PROGRAM_LISTENER && error == 0)
        programs->release = digest_bytes(DIGEST_START + (uint64_t)status.st_size, &status.st_mtim,
                                         sizeof(status.st_mtim));
}

/* Nodes for Alpine, such as node20_alpine, run only in a job's container, and are skipped. */
static void test_nodes(const struct runner *runner, struct program_facts *programs) {
    _cleanup_free_ char *path = xasprintf("%s/externals", runner->directory);
    uint64_t version;

    probe_note("%s", path);
    _cleanup_closedir_ DIR *folder = directory_open(path);
    for (const char *name; folder && (name = directory_next(folder));)
        if (after_prefix(name, "node") && parse_u64(name + strlen("node"), 10, &version) >= 0 &&
            version >= PROGRAM_FIRST_NODE && version < PROGRAM_COUNT)
            test_program(runner, (unsigned)version, programs);
}

static bool has_entry_changed_since(const char *parent, const char *name, const char *prefix,
                                    uint64_t wall_usec) {
    _cleanup_free_ char *path = xasprintf("%s/%s", parent, name);
    _cleanup_closedir_ DIR *folder = directory_open(path);
    struct stat status;

    for (const char *entry; folder && (entry = directory_next(folder));)
        if (after_prefix(entry, prefix) &&
            fstatat(dirfd(folder), entry, &status, AT_SYMLINK_NOFOLLOW) >= 0 &&
            timespec_usec(status.st_ctim) > wall_usec)
            return true;
    return false;
}

/* An update unpacks into _work/_update, and its script then moves bin and externals aside to
 * NAME.VERSION and links the new ones. It is over once the next listener has started. */
static bool is_updating(const struct subject *subject) {
    const struct runner *runner = subject->runner;
    _cleanup_free_ char *workspace = runner_workspace_in(subject, runner->directory),
                        *externals = xasprintf("%s/externals", runner->directory),
                        *bin = xasprintf("%s/bin", runner->directory);
    uint64_t since_usec = usec_between(UPDATE_USEC, clock_usec(CLOCK_REALTIME));

    if (runner->listener.pid > 0)
        since_usec = MAX(since_usec, process_start_wall_usec(runner->listener));
    return has_entry_changed_since(workspace, ".", "_update", since_usec) ||
           has_entry_changed_since(runner->directory, "_diag", "SelfUpdate-", since_usec) ||
           (access(bin, F_OK) < 0 &&
            has_entry_changed_since(runner->directory, ".", "bin.", since_usec)) ||
           (access(externals, F_OK) < 0 &&
            has_entry_changed_since(runner->directory, ".", "externals.", since_usec));
}

/* A listener that has lost its programs stays online, and fails every job that it takes. */
static int observe_programs(const struct subject *subject, void *facts) {
    const struct runner *runner = subject->runner;
    struct program_facts *programs = facts;

    if (!*runner->directory || runner_is_out_of_sight(runner))
        return 0;
    programs->is_seen = true;
    test_program(runner, PROGRAM_LISTENER, programs);
    test_program(runner, PROGRAM_WORKER, programs);
    test_nodes(runner, programs);
    /* Seeing an update takes a listing of _diag, so it is sought only if a program is missing. */
    programs->is_updating =
        (!(programs->runnable & BIT(PROGRAM_LISTENER)) ||
         !(programs->runnable & BIT(PROGRAM_WORKER)) || !(programs->runnable & PROGRAM_NODES)) &&
        is_updating(subject);
    return 0;
}

const struct probe probe_programs = {
    .name = "programs",
    .per = PER_RUNNER,
    .as_runner = true,
    .after = PROBE_BIT(runner_files),
    .observe = observe_programs,
};
