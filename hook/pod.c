#include "hook/pod.h"

#include <stdio.h>

#include "common/alloc.h"
#include "common/file.h"
#include "common/product.h"
#include "config/variables.h"

#define KFD_NODES "/sys/class/kfd/kfd/topology/nodes"
#define MINOR_KEY "\ndrm_render_minor "
/* This file marks the folder as ours. We never rewrite files that a fleet made in its own way. */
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
        _cleanup_free_ char *device = xasprintf("/dev/dri/renderD%lu", minor);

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

int pod_write_files(const char *folder, const json_t *files) {
    static const char *const names[] = {POD_DEVICES_FILE, POD_ISOLATION_FILE, MARK_FILE};
    _cleanup_json_ json_t *own = files ? NULL : make_own_files();
    int r = 0;

    FOR_EACH(name, names, ELEMENTSOF(names)) {
        _cleanup_free_ char *path = xasprintf("%s/%s", folder, *name);
        const char *content = json_get_string(files ?: own, *name);

        r = r ?: file_replace(path, content, strlen(content), 0644);
    }
    return r;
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
