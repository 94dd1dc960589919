#include "gpu-test/trust.h"

#include <dlfcn.h>
#include <limits.h>
#include <spawn.h>
#include <stdio.h>
#include <sys/auxv.h>
#include <sys/wait.h>
#include <sys/xattr.h>

#include "common/alloc.h"
#include "common/file.h"
#include "gpu-test/answer.h"

#define LINKS_MAX 40

static bool others_can_write(const char *path, const struct stat *status, bool trusts_group_root) {
    /* With an access list, the group's bits stand for everyone whom it names. */
    bool is_group_safe = status->st_gid == 0 && trusts_group_root &&
                         lgetxattr(path, "system.posix_acl_access", NULL, 0) < 0;

    if (status->st_uid != 0)
        return true;
    return !S_ISLNK(status->st_mode) &&
           ((status->st_mode & S_IWOTH) || ((status->st_mode & S_IWGRP) && !is_group_safe));
}

/* Walks the path as the kernel would, and concludes the test if anyone but root could change it. A
 * sticky folder is safe, since nobody can replace what is root's there. Returns false if the path
 * leads nowhere. */
static bool require_roots(const struct test_request *request, const char *path) {
    _cleanup_free_ char *rest = xstrdup(path), *reached = xstrdup("");

    for (unsigned n_links = 0; *rest;) {
        size_t length = strcspn(rest, "/");
        _cleanup_free_ char *next = xasprintf("%s/%.*s", reached, (int)length, rest);
        const char *after = rest + length + strspn(rest + length, "/");
        char target[PATH_MAX];
        struct stat status;

        if (lstat(next, &status) < 0 || n_links > LINKS_MAX)
            return false;
        bool is_sticky_passage = *after && status.st_uid == 0 && (status.st_mode & S_ISVTX);
        if (!is_sticky_passage && others_can_write(next, &status, request->trusts_group_root))
            conclude(TEST_NOT_TESTED,
                     "ROCr is not loaded, since someone other than root can change %s",
                     next + strspn(next, "/") - 1);

        if (S_ISLNK(status.st_mode) &&
            file_read_link(AT_FDCWD, next, target, sizeof(target)) >= 0) {
            n_links++;
            replace_string(&rest, xasprintf("%s/%s", target, after));
            if (*target == '/')
                *reached = '\0';
        } else {
            replace_string(&rest, xstrdup(after));
            replace_string(&reached, length > 0 ? TAKE_PTR(next) : xstrdup(""));
        }
    }
    return true;
}

/* ROCr loads some of the libraries beside it later, by name, so they must be root's too. */
static void require_neighbours(const struct test_request *request, const char *library) {
    _cleanup_free_ char *folder = path_dirname(library);
    _cleanup_closedir_ DIR *entries = opendir(folder);

    require_roots(request, folder);
    for (const char *name; entries && (name = directory_next(entries));) {
        _cleanup_free_ char *path = xasprintf("%s/%s", folder, name);

        if (strstr(name, ".so"))
            require_roots(request, path);
    }
}

/* The dynamic loader lists what the library needs, and runs none of it. */
static FILE *list_needs(const char *library, pid_t *ret_pid) {
    posix_spawn_file_actions_t actions;
    Dl_info loader;
    int fds[2];

    /* NOLINTNEXTLINE(performance-no-int-to-ptr): that is how the kernel gives it. */
    if (!dladdr((void *)getauxval(AT_BASE), &loader) || pipe2(fds, O_CLOEXEC) < 0)
        return NULL;
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_adddup2(&actions, fds[1], STDOUT_FILENO);
    posix_spawn_file_actions_adddup2(&actions, fds[1], STDERR_FILENO);

    const char *words[] = {loader.dli_fname, "--list", library, NULL};
    errno = posix_spawn(ret_pid, words[0], &actions, NULL, (char **)words, (char *[]){NULL});
    posix_spawn_file_actions_destroy(&actions);
    close(fds[1]);
    return errno ? NULL : fdopen(fds[0], "r");
}

static void require_needs(const struct test_request *request, const char *library) {
    char line[2 * PATH_MAX] = "";
    int status = 0;
    pid_t pid;
    FILE *list = list_needs(library, &pid);

    if (!list)
        conclude(TEST_NOT_TESTED, "cannot list what ROCr needs: %s", strerror(errno));
    /* Each line is "NAME => PATH (ADDRESS)" or "PATH (ADDRESS)". */
    while (fgets(line, sizeof(line), list)) {
        char *path = strchr(line, '/'), *end = strrchr(line, '(');

        if (path && end > path && after_prefix(end, "(0x")) {
            end[-1] = '\0';
            require_roots(request, path);
        }
    }
    fclose(list);
    if (waitpid(pid, &status, 0) < 0 || status != 0)
        conclude(TEST_NOT_TESTED, "ROCr cannot be loaded: %s", trim(line));
}

char *trust_require(const struct test_request *request) {
    char *real = realpath(request->library, NULL);

    if (!real || !require_roots(request, request->library))
        conclude(TEST_NOT_TESTED, "uid %u cannot reach %s: %s", geteuid(), request->library,
                 strerror(errno));
    require_neighbours(request, request->library);
    if (!streq(real, request->library))
        require_neighbours(request, real);
    require_needs(request, real);
    return real;
}
