/* The files in a runner's folder, read as its user, since a job may have written any of them. */

#include "common/crypto.h"
#include "common/decode.h"
#include "common/fields.h"
#include "common/json.h"
#include "probes/probe.h"
#include "probes/sysfs.h"
#include <sys/sysmacros.h>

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

/* As the runner derives it since 2.310.0. */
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

/* Ready-made --device arguments, where a pod has some of its node's GPUs. */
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

/* Others use the same name for their script. */
static bool is_our_hook(const char *hook) {
    _cleanup_free_ char *folder = path_dirname(hook),
                        *program = xasprintf("%s/runner-health-hook", folder);

    return streq(path_basename(hook), HOOK_STARTED_SCRIPT) && access(program, X_OK) == 0;
}

static int observe(const struct subject *subject, void *facts) {
    struct runner_file_facts *files = facts;

    if (runner_is_out_of_sight(subject->runner))
        return 0;
    if (*subject->runner->directory) {
        files->lacks_folder = access(subject->runner->directory, F_OK) < 0 && errno == ENOENT;
        read_env(subject->runner, files);
        read_registration(subject->runner, files);
    }
    read_pod_devices(files);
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
    .observe = observe,
    .used_size = used_size,
};
