/* disk.space, disk.inodes and disk.writable, which share one measurement. */
#include <inttypes.h>

#include "checks/check.h"
#include "checks/ledger.h"

#define FAILED_DISK_ADVICE \
    "The filesystem or its disk has failed. See `dmesg`, then mend it and mount it again."

/* Adds a finding and returns NULL if the path could not be reached. */
static const struct disk_facts *measured(const struct subject *subject, struct findings *findings) {
    const struct disk_facts *disk = facts_disk(subject);
    const struct place *place = subject->place;
    enum status status = STATUS_UNKNOWN;

    if (disk->error == 0)
        return disk;
    if (place->optional && disk->error == -ENOENT)
        status = STATUS_SKIP;
    else if (place->optional && disk->error == -EACCES)
        status = STATUS_WARN;
    else if (disk->error == -EIO || disk->error == -ESTALE || disk->error == -ENOTCONN ||
             disk->error == -ENOLINK || (place->made_later && disk->error == -ENOTDIR))
        status = STATUS_FAIL;
    REPORT(findings, subject, status, "%s cannot be reached: %s", place->role,
           disk->error == -ENOLINK ? "it is a link that leads nowhere" : strerror(-disk->error))
        ->may_pass = true;
    return NULL;
}

static char *describe_limit(const struct limit *limit, bool in_bytes) {
    struct text text = {0};

    if (limit->has_amount && in_bytes)
        text_addf(&text, "%s", BYTES(limit->amount));
    else if (limit->has_amount)
        text_addf(&text, "%" PRIu64, limit->amount);
    if (limit->has_share)
        text_join(&text, " and ", "%g%%", (double)limit->permyriad / 100);
    return text_take(&text);
}

static void apply_limits(struct finding *finding, const struct limit *warn_below,
                         const struct limit *fail_below, uint64_t value, uint64_t total,
                         bool in_bytes) {
    bool fails = limit_is_below(fail_below, value, total);

    if (!fails && !limit_is_below(warn_below, value, total))
        return;

    _cleanup_free_ char *limit = describe_limit(fails ? fail_below : warn_below, in_bytes);
    finding->status = fails ? STATUS_FAIL : STATUS_WARN;
    finding->may_pass = true;
    finding_reword(finding, "%s, below %s", finding->message, limit);
    finding_advise(finding,
                   in_bytes ? "Free some space; `du -x` and `docker system df` show what takes it."
                            : "Remove small files; `du -x --inodes` shows where they are.");
}

static void judge_space(const struct subject *subject, struct findings *findings) {
    const struct disk_facts *disk = measured(subject, findings);
    const struct place *place = subject->place;

    if (!disk)
        return;
    if (disk->total_bytes == 0) {
        REPORT(findings, subject, STATUS_SKIP, "this filesystem has no size");
        return;
    }

    struct finding *finding = REPORT(findings, subject, STATUS_OK, "%s has %s free of %s (%.0f%%)",
                                     place->role, BYTES(disk->free_bytes), BYTES(disk->total_bytes),
                                     100.0 * (double)disk->free_bytes / (double)disk->total_bytes);
    apply_limits(finding, &place->limits.clean_below, &place->limits.fail_below, disk->free_bytes,
                 disk->total_bytes, true);
}

static void judge_inodes(const struct subject *subject, struct findings *findings) {
    const struct disk_facts *disk = measured(subject, findings);
    const struct place *place = subject->place;

    if (!disk)
        return;
    if (disk->total_inodes == 0) {
        REPORT(findings, subject, STATUS_SKIP, "this filesystem does not count inodes");
        return;
    }

    struct finding *finding =
        REPORT(findings, subject, STATUS_OK, "%s has %" PRIu64 " of %" PRIu64 " inodes free",
               place->role, disk->free_inodes, disk->total_inodes);
    apply_limits(finding, &place->limits.inodes_warn_below, &place->limits.inodes_fail_below,
                 disk->free_inodes, disk->total_inodes, false);
}

/* If a mount is gone, jobs would fill the disk beneath it, or miss their data. */
static bool report_unmounted(const struct subject *subject, struct findings *findings) {
    const struct host_disk_facts *host = facts_host_disk(subject);

    if (!subject->place->is_listed || !host ||
        !ledger_best_ever(subject, "mount point", host->is_mount_point) || !host->is_unmounted)
        return false;
    finding_advise(REPORT(findings, subject, STATUS_FAIL,
                          "%s was a mount point, and nothing is mounted there now",
                          subject->place->role),
                   "Mount its disk. If that is gone for good, run `runner-health clear "
                   "disk.writable`.")
        ->may_pass = true;
    return true;
}

static void report_io_error(const struct subject *subject, int error, struct findings *findings) {
    struct finding *finding =
        REPORT(findings, subject, STATUS_FAIL, "%s cannot be %s: %s", subject->place->role,
               subject->place->limits.writable ? "written" : "read", strerror(-error));

    finding->may_pass = error == -ENOSPC || error == -EDQUOT;
    if (finding->may_pass)
        finding_advise(finding, "Free some space.");
    else if (error == -EACCES || error == -EPERM)
        finding_advise(finding, "Give the folder to the runner's user.");
    else if (error == -EROFS)
        finding_advise(finding, "A filesystem turns read-only after an error: see `dmesg`.");
    else
        finding_advise(finding, FAILED_DISK_ADVICE);
}

static void judge_writable(const struct subject *subject, struct findings *findings) {
    const struct host_disk_facts *host = facts_host_disk(subject);
    const struct place *place = subject->place;

    if (report_unmounted(subject, findings))
        return;

    const struct disk_facts *disk = measured(subject, findings);
    if (!disk)
        return;

    int io_error = host ? host->io_error : 0;
    int error = disk->write_error ?: io_error;
    if (error)
        report_io_error(subject, error, findings);
    else if (!host && place->is_proved_by_root)
        report_missing(subject, subject_sample(subject, PROBE_host_disk), place->path, findings);
    else if (!place->limits.writable)
        REPORT(findings, subject, STATUS_SKIP, "jobs do not write there");
    else
        REPORT(findings, subject, STATUS_OK,
               place->written ? "%s is writable" : "%s is on a working disk", place->role);
}

#define PLACES_TEXT \
    "the runner's folder, its workspace, `/tmp`, `/dev/shm`, Docker's data and each `[disk PATH]`"

const struct check check_disk_space = {
    .manual =
        {
            .summary = "There is room for a job's files and images.",
            .reads = "The free space under " PLACES_TEXT
                     ", as the runner's user and through its mounts.",
            .limits = "Warns below `[disk] clean_below` and fails below `[disk] fail_below`. Where "
                      "a limit has a size and a share, both must be crossed.",
            .clears = "By itself, when space is freed; a job waits for that.",
            .action = "Remove old images, caches and workspaces.",
        },
    .per = PER_PLACE,
    .traits = TRAIT_OF_DISKS,
    .required = true,
    .needs = PROBE_BIT(disk),
    .judge = judge_space,
};

const struct check check_disk_inodes = {
    .manual =
        {
            .summary = "Files can still be created.",
            .reads = "The free inodes under the same paths as `disk.space`. A filesystem that does "
                     "not count them is skipped.",
            .limits = "Warns below `[disk] inodes_warn_below` and fails below `[disk] "
                      "inodes_fail_below`.",
            .clears = "By itself, when files are removed; a job waits for that.",
            .action = "Find the many small files with `du -x --inodes`. They are often in `/tmp`.",
        },
    .per = PER_PLACE,
    .traits = TRAIT_OF_DISKS,
    .needs = PROBE_BIT(disk),
    .judge = judge_inodes,
};

const struct check check_disk_writable = {
    .manual =
        {
            .summary = "The runner can write where its jobs do.",
            .reads = "Each path of `disk.space`. It writes a byte to a nameless file, since a "
                     "filesystem that has shut down may still be flagged `rw`. It writes as the "
                     "runner's user in the workspace, `/tmp` and `/dev/shm`, and as root "
                     "elsewhere. It only reads where `writable = no` is set, or where the "
                     "filesystem has no nameless files, as on NFS.",
            .limits = "Fails on any error, except a refusal of root, which is usual on NFS. If a "
                      "`[disk PATH]` was once a mount point, it fails while nothing is mounted "
                      "there, even after a reboot.",
            .clears = "By itself, when writing works again or the disk is mounted. `clear` forgets "
                      "that a path was a mount point.",
            .action =
                "Mend and remount the filesystem, or give the folder back to the runner's user.",
        },
    .per = PER_PLACE,
    .traits = TRAIT_OF_DISKS,
    .needs = PROBE_BIT(disk),
    .uses = PROBE_BIT(host_disk),
    .judge = judge_writable,
};
