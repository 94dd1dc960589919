/* runner-health capture: an archive of what the GPU probes read, for `check --sysroot` to replay.
 *
 * The probes log each file, folder and link that they meet during a real measurement. The tree is
 * built from that log, so there is no list of paths to keep in step with the probes.
 *
 * Each GPU's record and the saved evidence go in too, so that one archive serves a part's return.
 */
#include <ftw.h>
#include <inttypes.h>
#include <spawn.h>
#include <stdio.h>
#include <sys/wait.h>

#include "cli/history/gpu-records.h"
#include "cli/survey.h"
#include "common/file.h"
#include "node/storage/evidence-file.h"
#include "node/view/report.h"
#include "probes/recording.h"

#define CAPTURE_NAME "runner-health-capture"
#define LINKS_MAX 16

/* Resolves a path through the recorded links, by spelling alone and never above the root. So
 * nothing is written through a link, and none can lead out of the tree. */
static char *resolve(const char *path, const json_t *links) {
    _cleanup_free_ char *pending = xstrdup(path);
    struct text resolved = {0};
    int n_links = 0;

    text_add(&resolved, "", 0);
    for (char *rest = pending, *name; (name = strsep(&rest, "/"));) {
        if (!*name || streq(name, "."))
            continue;
        if (!streq(name, ".."))
            text_addf(&resolved, "/%s", name);

        const char *target =
            streq(name, "..") ? NULL : json_string_value(json_object_get(links, resolved.data));
        if (!streq(name, "..") && (!target || ++n_links > LINKS_MAX))
            continue;
        resolved.length = target || !strrchr(resolved.data, '/')
                              ? 0
                              : (size_t)(strrchr(resolved.data, '/') - resolved.data);
        resolved.data[resolved.length] = '\0';
        if (target) {
            replace_string(&pending, xasprintf("%s/%s", target, rest ? rest : ""));
            rest = pending;
        }
    }
    return text_take(&resolved);
}

/* Reads the record at *at and steps past it. Returns false if no whole record is left. */
static bool next_record(const struct text *records, size_t *at, struct record *ret,
                        const char **ret_path, const char **ret_content) {
    if (records->length - *at < sizeof(*ret))
        return false;
    memcpy(ret, records->data + *at, sizeof(*ret));
    if (records->length - *at - sizeof(*ret) < (size_t)ret->path_size + ret->size)
        return false;
    *ret_path = records->data + *at + sizeof(*ret);
    *ret_content = *ret_path + ret->path_size;
    *at += sizeof(*ret) + ret->path_size + ret->size;
    return true;
}

/* Maps the resolved path of each link to its target. A link's own folder may be reached through
 * another link, so links with fewer components are taken first. */
static json_t *collect_links(const struct text *records) {
    json_t *links = must(json_object());
    const char *path, *content;
    struct record record;

    for (size_t depth = 1, deepest = 1; depth <= deepest; depth++)
        for (size_t at = 0; next_record(records, &at, &record, &path, &content);) {
            size_t own_depth = 0;

            for (const char *slash = path;
                 record.type == RECORD_LINK && (slash = strchr(slash, '/')); slash++)
                own_depth++;
            deepest = MAX(deepest, own_depth);
            if (own_depth != depth)
                continue;

            _cleanup_free_ char *named_folder = path_dirname(path),
                                *folder = resolve(named_folder, links);
            _cleanup_free_ char *place = xasprintf("%s/%s", folder, path_basename(path));
            json_object_set_new(
                links, place,
                json_textf("%s/%.*s", *content == '/' ? "" : folder, (int)record.size, content));
        }
    return links;
}

static int write_entry(const struct record *record, const char *path, const char *content) {
    _cleanup_free_ char *folder = path_dirname(path);
    int r = make_directories(record->type == RECORD_FOLDER ? path : folder, 0755);

    if (r < 0 || record->type == RECORD_FOLDER)
        return r;

    /* Probes read many files twice. With O_TRUNC, ext4 would write each of those to the disk. A
     * record with a mode comes from a stat, and must not erase what a read of the file left. */
    _cleanup_close_ int fd = open(path, O_WRONLY | O_CREAT | O_CLOEXEC, 0644);
    if (fd < 0 ||
        (record->mode ? fchmod(fd, record->mode | 0600) : ftruncate(fd, record->size)) < 0)
        return negative_errno();
    return file_write_all(fd, content, record->size);
}

/* The link is made relative, so that the tree can be unpacked anywhere. */
static int write_link(const char *folder, const char *place, const char *target) {
    _cleanup_free_ char *path = xasprintf("%s%s", folder, place), *parent = path_dirname(path);
    _cleanup_text_ struct text relative = {0};
    int r = make_directories(parent, 0755);

    for (const char *slash = place; (slash = strchr(slash + 1, '/'));)
        text_addf(&relative, "../");
    text_addf(&relative, "%s", *target ? target + 1 : ".");
    if (r < 0)
        return r;
    return symlink(relative.data, path) < 0 && errno != EEXIST ? negative_errno() : 0;
}

/* Builds, below `folder`, the tree that the probes' records describe. */
static int build_tree(const struct text *records, const char *folder) {
    _cleanup_json_ json_t *links = collect_links(records);
    const char *path, *content;
    struct record record;
    const json_t *target;
    size_t at = 0;
    int r = 0;

    while (r >= 0 && next_record(records, &at, &record, &path, &content)) {
        _cleanup_free_ char *resolved = resolve(path, links),
                            *full = xasprintf("%s%s", folder, resolved);

        r = record.type == RECORD_LINK ? 0 : write_entry(&record, full, content);
    }
    json_object_foreach(links, path, target) {
        _cleanup_free_ char *resolved = resolve(json_string_value(target), links);

        r = r < 0 ? r : write_link(folder, path, resolved);
    }
    return r < 0 || at == records->length ? r : -EBADMSG;
}

static int remove_entry(const char *path, const struct stat *status, int type, struct FTW *place) {
    return remove(path);
}

static void remove_tree(char **folder) {
    if (*folder)
        nftw(*folder, remove_entry, 16, FTW_DEPTH | FTW_PHYS);
    free(*folder);
}

/* Records the kernel's lines about amdgpu, and then a line that tells a replay what time it is. */
static void record_kernel_log(const struct survey *survey) {
    const struct kernel_history *history = &node_world(survey->node)->kernel;

    if (!history->error)
        recording_add_text("/dev/kmsg", "%s6,0,%" PRIu64 ",-;captured\n",
                           text_string(&survey->kernel_transcript), history->now_usec);
}

/* Records the findings and the limits that they were judged by. The archive goes to strangers, so
 * it gets nothing about the runners, and no setting that holds a command, a flag or an address. */
static void record_verdict(struct node *node) {
    static const char *const sections[] = {"gpu", "ras", "kernel", "link", "sensors", "rocm"};
    _cleanup_json_ json_t *report = node_report(node, &(struct viewer){0}),
                          *findings = json_array();
    _cleanup_text_ struct text config = {0};
    json_t *finding;
    size_t i;

    json_array_foreach(json_object_get(report, "findings"), i, finding) {
        const char *check = json_get_string(finding, "check");

        json_array_clear(json_object_get(finding, "runners"));
        if (!streq(check, check_name(CHECK_gpu_access)) &&
            !streq(check, check_name(CHECK_gpu_visibility)))
            json_array_append(findings, finding);
    }
    json_object_set(report, "findings", findings);
    json_array_clear(json_object_get(report, "runners"));

    _cleanup_free_ char *text = must(json_dumps(report, JSON_INDENT(2)));
    recording_add_text("/report.json", "%s\n", text);

    const struct section *lines = &node_config(node)->node;
    FOR_EACH(assignment, lines->assignments, lines->n_assignments)
        FOR_EACH(section, sections, ELEMENTSOF(sections))
            if (streq(assignment->setting->section, *section))
                text_addf(&config, "[%s]\n%s = %s\n", *section, assignment->setting->key,
                          assignment->value);
    recording_add_text("/runner-health.conf", "[daemon]\ndiscover = no\n%s", text_string(&config));
}

static int record_evidence(const char *state_folder) {
    _cleanup_free_ char *folder = xasprintf("%s/" EVIDENCE_FOLDER, state_folder);
    _cleanup_free_ struct dirent **entries = NULL;
    int count = evidence_list(folder, &entries), error = count == -ENOENT ? 0 : MIN(count, 0);

    for (int i = 0; i < count; i++) {
        _cleanup_free_ char *path = xasprintf("%s/%s", folder, entries[i]->d_name),
                            *place = xasprintf("/" EVIDENCE_FOLDER "/%s", entries[i]->d_name);
        _cleanup_text_ struct text content = {0};
        int r = file_read(path, EVIDENCE_FILE_MAX_BYTES, &content, NULL);

        if (r >= 0)
            recording_add_text(place, "%s", text_string(&content));
        else if (r != -ENOENT)
            error = r;
        free(entries[i]);
    }
    return error;
}

/* A capture without the daemon's files still serves a bug report, so their lack is only noted. */
static void record_past(const struct survey *survey) {
    _cleanup_text_ struct text records = {0};

    if (!survey->state_dir)
        return;

    int r = gpu_records_for_vendor(survey->state_dir, node_world(survey->node), &records);
    if (r >= 0)
        recording_add_text("/gpus.txt", "%s", text_string(&records));
    r = record_evidence(survey->state_dir) ?: r;
    if (r < 0)
        complain(0, "the GPUs' records or evidence in %s are left out: %s", survey->state_dir,
                 error_text(r));
}

/* The archive has the evidence, which is for root alone, so no other user may read it. */
static int pack(const char *scratch, const char *archive) {
    _cleanup_close_ int fd = open(archive, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    const char *arguments[] = {"tar",       "-cz", "-f",    "-",          "--owner=0",
                               "--group=0", "-C",  scratch, CAPTURE_NAME, NULL};
    posix_spawn_file_actions_t actions;
    int status = -1;
    pid_t pid;

    if (fd < 0)
        return complain(EXIT_USAGE, "cannot make %s: %s", archive, strerror(errno));
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_adddup2(&actions, fd, STDOUT_FILENO);
    if (posix_spawnp(&pid, "tar", &actions, NULL, (char **)arguments, environ) == 0)
        waitpid(pid, &status, 0);
    posix_spawn_file_actions_destroy(&actions);
    if (status == 0)
        return 0;
    unlink(archive);
    return complain(EXIT_UNKNOWN, "tar could not write %s", archive);
}

int command_capture(const struct arguments *given) {
    _cleanup_free_ char *pattern =
        xasprintf("%s/" CAPTURE_NAME "-XXXXXX", getenv("TMPDIR") ?: "/tmp");
    _cleanup_(remove_tree) char *scratch = mkdtemp(pattern) ? TAKE_PTR(pattern) : NULL;
    const char *archive = given->operand ? given->operand : CAPTURE_NAME ".tar.gz";
    _cleanup_(survey_done) struct survey survey = {0};
    _cleanup_text_ struct text records = {0};
    struct arguments arguments = *given;

    if (!scratch)
        return complain(EXIT_UNKNOWN, "cannot make a temporary folder: %s", strerror(errno));

    _cleanup_free_ char *recording = xasprintf("%s/records", scratch),
                        *tree = xasprintf("%s/" CAPTURE_NAME, scratch);
    arguments.only = "gpu,rocm";
    survey.recording_path = recording;
    int status = survey_run(&arguments, &survey);
    if (status != 0)
        return status;

    int r = recording_open(recording);
    record_kernel_log(&survey);
    record_verdict(survey.node);
    record_past(&survey);
    if (r == 0)
        r = file_read(recording, GIB, &records, NULL);
    if (r == 0)
        r = build_tree(&records, tree);
    status = r < 0 ? complain(EXIT_UNKNOWN, "cannot assemble the capture: %s", error_text(r))
                   : pack(scratch, archive);
    if (status != 0)
        return status;

    _cleanup_json_ json_t *result = json_pack("{so}", "archive", json_text(archive));
    if (given->json)
        print_json(result);
    else
        printf("Wrote %s. To replay it, unpack it and run:\n  runner-health check "
               "--sysroot " CAPTURE_NAME " --config " CAPTURE_NAME
               "/runner-health.conf --only gpu,rocm\n",
               archive);
    return EXIT_HEALTHY;
}
