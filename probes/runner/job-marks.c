#include "probes/runner/job-marks.h"

#include "probes/sysfs.h"

static void take_variable(const char *assignment, struct job_marks *marks) {
    const char *value;

    if ((value = after_prefix(assignment, "GITHUB_RUN_ID="))) {
        marks->from_job = true;
        COPY_STRING(marks->run_id, value[strspn(value, DIGITS)] ? "" : value);
    } else if ((value = after_prefix(assignment, "RUNNER_TRACKING_ID="))) {
        marks->from_job = true;
        marks->tracking_digest =
            after_prefix(value, TRACKING_PREFIX) ? digest_string(DIGEST_START, value) : 0;
    } else if ((value = after_prefix(assignment, "RUNNER_NAME="))) {
        marks->runner_digest = digest_string(DIGEST_START, value);
    } else if ((value = after_prefix(assignment, "RUNNER_TEMP="))) {
        _cleanup_free_ char *temp = path_simplify(xstrdup(value));

        marks->temp_digest = digest_string(DIGEST_START, temp);
    } else if (after_prefix(assignment, "INVOCATION_ID=")) {
        marks->from_service = true;
    }
}

void job_marks_read(const struct process *process, struct job_marks *ret) {
    _cleanup_text_ struct text block = {0};

    probe_note("/proc/%d/environ", (int)process->id.pid);
    if (process->state == 'D' || process_read_file((pid_t)process->id.pid, "environ", &block) < 0)
        return;
    ret->is_known = true;
    for (size_t at = 0; at < block.length; at += strlen(block.data + at) + 1) {
        /* Servers such as Redis and nginx write their title over their environment. */
        ret->is_known &= strchr(block.data + at, '=') != NULL;
        take_variable(block.data + at, ret);
    }
    ret->is_known |= ret->tracking_digest != 0;
    ret->is_untracked = ret->is_known && ret->from_job && !ret->tracking_digest;
}
