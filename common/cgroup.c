#include "common/cgroup.h"

#include "common/file.h"
#include "common/procfs.h"
#include "common/quantity.h"

int process_read_cgroup(pid_t pid, char *buffer, size_t size) {
    _cleanup_text_ struct text content = {0};
    char container[CONTAINER_ID_SIZE];
    const char *best = "/";
    int r = process_read_file(pid, "cgroup", &content);

    if (r < 0)
        return r;
    for (char *rest = content.data, *line; (line = strsep(&rest, "\n"));) {
        const char *path = strstr(line, ":/");
        if (!path)
            continue;
        path++;
        /* On cgroup v1, only some controllers may name the container. */
        if (cgroup_container_id(path, container)) {
            best = path;
            break;
        }
        if (streq(best, "/") && (after_prefix(line, "0::") || strstr(line, ":name=systemd:")))
            best = path;
    }
    return copy_string(buffer, size, best) ? 0 : -ENAMETOOLONG;
}

bool cgroup_container_id(const char *cgroup, char ret[static CONTAINER_ID_SIZE]) {
    /* podman's monitor carries the id but is outside the container. */
    if (strstr(cgroup, "conmon-"))
        return false;
    for (const char *at = cgroup; *at;) {
        size_t length = strspn(at, "0123456789abcdef");
        if (length == CONTAINER_ID_SIZE - 1) {
            copy_string(ret, CONTAINER_ID_SIZE, at);
            return true;
        }
        at += MAX(length, 1);
    }
    return false;
}

bool cgroup_pod_uid(const char *cgroup, char ret[static POD_UID_SIZE]) {
    for (const char *at = cgroup; (at = strstr(at, "pod")); at++) {
        const char *uid = at + strlen("pod"), *delegated = strstr(cgroup, "/user@");

        /* Users can name the cgroups below their own service manager, and so could fake a pod. */
        if (strspn(uid, "0123456789abcdef-_") != POD_UID_SIZE - 1 || (delegated && delegated < at))
            continue;
        copy_string(ret, POD_UID_SIZE, uid);
        /* The kubelet's systemd driver writes the UID with underscores. */
        for (char *mark; (mark = strchr(ret, '_'));)
            *mark = '-';
        return true;
    }
    return false;
}

bool process_read_pod_uid(pid_t pid, char ret[static POD_UID_SIZE]) {
    char cgroup[1024];

    return process_read_cgroup(pid, cgroup, sizeof(cgroup)) >= 0 && cgroup_pod_uid(cgroup, ret);
}

static bool read_container(pid_t pid, char ret[static CONTAINER_ID_SIZE]) {
    char cgroup[1024];

    return process_read_cgroup(pid, cgroup, sizeof(cgroup)) >= 0 &&
           cgroup_container_id(cgroup, ret);
}

bool process_read_container(pid_t pid, char ret[static CONTAINER_ID_SIZE]) {
    char own[CONTAINER_ID_SIZE];

    if (!read_container(pid, ret) || (read_container(getpid(), own) && streq(ret, own)))
        memset(ret, 0, CONTAINER_ID_SIZE);
    return *ret;
}
