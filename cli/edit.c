#include "cli/edit.h"

#include "cli/cli.h"
#include "common/file.h"
#include "config/envfile.h"

static int read_as(const char *path, const struct credentials *user, struct text *ret,
                   struct stat *ret_status) {
    _cleanup_(credentials_return) int borrowed = user ? credentials_borrow(user) : 0;

    return borrowed < 0 ? borrowed : file_read(path, ENVFILE_MAX_BYTES, ret, ret_status);
}

int edit_read(const char *path, const struct credentials *user, struct text *ret) {
    int r = read_as(path, user, ret, NULL);

    text_add(ret, "", 0);
    return r < 0 && r != -ENOENT ? complain(EXIT_USAGE, "cannot read %s: %s", path, error_text(r))
                                 : 0;
}

static int write_as(const char *path, const struct text *content, const struct credentials *user,
                    mode_t mode) {
    _cleanup_(credentials_return) int borrowed = user ? credentials_borrow(user) : 0;
    _cleanup_free_ char *folder = path_dirname(path);

    if (borrowed < 0)
        return borrowed;
    if (!content)
        return unlink(path) < 0 ? negative_errno() : 0;

    /* The target of a link is replaced, so the link stays. Only the user's rights apply to it. */
    _cleanup_free_ char *target = realpath(path, NULL);
    int r = make_directories(folder, 0755);
    return r < 0
               ? r
               : file_replace(target ? target : path, text_string(content), content->length, mode);
}

int edit_file(const char *path, const struct text *content, const struct credentials *user,
              struct string_list *changes) {
    _cleanup_text_ struct text old = {0};
    struct stat status = {.st_mode = 0644};
    int r = read_as(path, user, &old, &status);

    if (content ? r >= 0 && old.length == content->length &&
                      memcmp(old.data, text_string(content), old.length) == 0
                : r == -ENOENT)
        return 0;
    r = write_as(path, content, user, status.st_mode & 0777);
    if (r < 0)
        return complain(EXIT_USAGE, "cannot %s %s: %s%s", content ? "write" : "remove", path,
                        error_text(r),
                        geteuid() != 0 && (r == -EACCES || r == -EPERM) ? "; run as root" : "");
    string_list_addf(changes, "%s %s", content ? "wrote" : "removed", path);
    return 0;
}
