#include "hook/pod.h"

#include <stdio.h>

#include "common/alloc.h"
#include "common/file.h"
#include "common/product.h"
#include "config/variables.h"

#define KFD_NODES "/sys/class/kfd/kfd/topology/nodes"
#define MINOR_KEY "\ndrm_render_minor "
#define RENDER_NODE_PREFIX "/dev/dri/renderD"
#define POD_FILE_MAX_BYTES 65536
/* This file shows that our init container was given the folder. Without it, nothing is rewritten.
 */
#define MARK_FILE ".runner-health"

/* KFD refuses the files of a GPU that is not ours, but still has a folder for it. Counting those
 * folders gives the indices that the privileged Docker sidecar, which sees every GPU, will use. */
static json_t *make_own_files(void) {
    _cleanup_text_ struct text devices = {0}, indices = {0};

    for (unsigned node = 0, index = 0;; node++) {
        _cleanup_free_ char *path = xasprintf(KFD_NODES "/%u/properties", node);
        char properties[4100];
        int r = file_read_small(AT_FDCWD, path, properties, sizeof(properties));
        const char *key = r < 0 ? NULL : strstr(properties, MINOR_KEY);
        unsigned long minor = key ? strtoul(key + strlen(MINOR_KEY), NULL, 10) : 0;
        _cleanup_free_ char *device = xasprintf(RENDER_NODE_PREFIX "%lu", minor);

        if (r < 0 && r != -EPERM)
            break;
        if (minor > 0 && access(device, F_OK) == 0) {
            text_join(&devices, " ", "--device %s", device);
            text_join(&indices, ",", "%u", index);
        }
        index += minor > 0 || r == -EPERM;
    }
    return json_pack("{so so}", POD_DEVICES_FILE, json_sprintf("%s\n", text_string(&devices)),
                     POD_ISOLATION_FILE,
                     json_sprintf(ROCR_VARIABLE "=%s\n", indices.length > 0 ? indices.data : "-1"));
}

/* Keeps every argument but those that pass a render node, such as --group-add 110. */
static void keep_other_arguments(char *old, struct text *kept) {
    char *rest;

    for (const char *word = strtok_r(old, WHITESPACE, &rest); word;
         word = strtok_r(NULL, WHITESPACE, &rest)) {
        const char *value = streq(word, "--device") ? strtok_r(NULL, WHITESPACE, &rest) : NULL;

        if (after_prefix(word, "--device") && strstr(value ?: word, RENDER_NODE_PREFIX))
            continue;
        text_addf(kept, "%s ", word);
        if (value)
            text_addf(kept, "%s ", value);
    }
}

/* Keeps every line but those that select GPUs. */
static void keep_other_variables(char *old, struct text *kept) {
    char *rest;

    for (const char *line = strtok_r(old, "\n", &rest); line; line = strtok_r(NULL, "\n", &rest))
        if (!after_prefix(line, ROCR_VARIABLE "=") && !after_prefix(line, HIP_VARIABLE "=") &&
            !after_prefix(line, CUDA_VARIABLE "="))
            text_addf(kept, "%s\n", line);
}

/* A fleet may write these files too, before or after us. Only the choice of GPUs is ours to change,
 * so a file that cannot be read is left alone. */
static int update_file(const char *folder, const char *name, const json_t *files,
                       void (*keep_theirs)(char *old, struct text *kept)) {
    _cleanup_free_ char *path = xasprintf("%s/%s", folder, name);
    _cleanup_text_ struct text old = {0}, content = {0};
    int r = file_read(path, POD_FILE_MAX_BYTES, &old, NULL);

    if (r < 0 && r != -ENOENT)
        return r;
    if (old.length > 0)
        keep_theirs(old.data, &content);
    text_addf(&content, "%s", json_get_string(files, name));
    return file_replace(path, text_string(&content), content.length, 0644);
}

int pod_write_files(const char *folder, const json_t *files) {
    _cleanup_json_ json_t *own = files ? NULL : make_own_files();
    _cleanup_free_ char *mark = xasprintf("%s/" MARK_FILE, folder);
    int r = update_file(folder, POD_DEVICES_FILE, files ?: own, keep_other_arguments);

    r = update_file(folder, POD_ISOLATION_FILE, files ?: own, keep_other_variables) ?: r;
    return r ?: file_replace(mark, "", 0, 0644);
}

static int keep_hook(const char *folder, const char *variable, const char *phase) {
    _cleanup_free_ char *path = xasprintf("%s/previous-hook-%s", folder, phase);
    const char *hook = getenv(variable);

    return is_empty(hook) ? 0 : file_replace(path, hook, strlen(hook), 0644);
}

int pod_keep_hooks(const char *folder) {
    return keep_hook(folder, HOOK_STARTED_VARIABLE, "STARTED")
               ?: keep_hook(folder, HOOK_COMPLETED_VARIABLE, "COMPLETED");
}

void pod_refresh_files(const json_t *files) {
    if (files && access(POD_INFO_DIR "/" MARK_FILE, F_OK) == 0)
        pod_write_files(POD_INFO_DIR, files);
}

void pod_add_isolation(json_t *container_variables) {
    char content[4096];

    if (json_object_size(container_variables) > 0 ||
        file_read_small(AT_FDCWD, POD_INFO_DIR "/" POD_ISOLATION_FILE, content, sizeof(content)) <
            0)
        return;
    for (char *rest = content, *value; (value = strsep(&rest, "\r\n"));) {
        const char *name = strsep(&value, "=");

        if (value)
            json_object_set_new(container_variables, name, json_text(value));
    }
}

void pod_offer_command(void) {
    const char *list = getenv("GITHUB_PATH");
    _cleanup_free_ char *command =
        getenv("KUBERNETES_SERVICE_HOST") && list ? path_find_helper("runner-health") : NULL;
    _cleanup_close_ int fd = command ? open(list, O_WRONLY | O_APPEND | O_CLOEXEC) : -1;

    if (fd >= 0) {
        _cleanup_free_ char *folder = path_dirname(command);

        dprintf(fd, "%s\n", folder);
    }
}
