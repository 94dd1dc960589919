/* capture: an archive of what the GPU probes read, for `check --sysroot` to replay. */
#include <ftw.h>
#include <inttypes.h>
#include <spawn.h>
#include <stdio.h>
#include <sys/wait.h>

#include "cli/inspect/capture-tree.h"
#include "cli/survey.h"
#include "common/file.h"
#include "node/view/report.h"
#include "probes/recording.h"

#define CAPTURE_NAME "runner-health-capture"

static int remove_entry(const char *path, const struct stat *status, int type, struct FTW *place) {
    return remove(path);
}

static void remove_tree(char **folder) {
    if (*folder)
        nftw(*folder, remove_entry, 16, FTW_DEPTH | FTW_PHYS);
    free(*folder);
}

/* Only what concerns amdgpu, and a last record that gives the log's time. */
static void record_kernel_log(const struct survey *survey) {
    const struct kernel_history *history = &survey->node->world.kernel;

    if (!history->error)
        recording_add_text("/dev/kmsg", "%s6,0,%" PRIu64 ",-;captured\n",
                           text_string(&survey->kernel_transcript), history->now_usec);
}

/* What was found, and by which limits. Nothing of the runners, and no command, flag or address. */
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

    FOR_EACH(assignment, node->config->node.assignments, node->config->node.n_assignments)
        FOR_EACH(section, sections, ELEMENTSOF(sections))
            if (streq(assignment->setting->section, *section))
                text_addf(&config, "[%s]\n%s = %s\n", *section, assignment->setting->key,
                          assignment->value);
    recording_add_text("/runner-health.conf", "[daemon]\ndiscover = no\n%s", text_string(&config));
}

static int pack(const char *scratch, const char *archive) {
    _cleanup_close_ int fd = open(archive, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0644);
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
    r = r ?: file_read(recording, GIB, &records, NULL) ?: capture_tree_build(&records, tree);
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
