/* Adding our hooks to the text of a runner's .env, and taking them out again. */
#pragma once

#include "common/text.h"

struct env_hooks {
    const char *folder;       /* of our scripts */
    const char *socket_path;  /* NULL for the default */
    const char *inherited[2]; /* the hooks that the runner has from elsewhere than .env */
};

/* Every line that is not ours stays as it is, the earlier hooks' too: a later line wins. */
void env_add_hooks(const struct text *original, const struct env_hooks *hooks, struct text *ret);
void env_remove_hooks(const struct text *original, struct text *ret);
