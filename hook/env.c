#include "hook/env.h"

#include <stdio.h>
#include <unistd.h>

#include "common/alloc.h"
#include "common/clock.h"
#include "common/product.h"
#include "hook/ask.h"
#include "hook/output.h"
#include "hook/require.h"

#define ANSWER_USEC (10 * USEC_PER_SEC)

/* What the started hook gave this job. */
static json_t *read_own(void) {
    json_t *variables = must(json_object());

    for (char **entry = environ; *entry; entry++) {
        _cleanup_free_ char *name = xstrndup(*entry, strcspn(*entry, "="));

        if (after_prefix(name, "RUNNER_GPU_") || after_prefix(name, "RUNNER_ROCM_"))
            json_object_set_new(variables, name, json_text(getenv(name)));
    }
    return variables;
}

int env_command(const char *socket_path, const char *needs) {
    _cleanup_json_ json_t *body = json_object(), *reply = NULL;
    bool has_answer = ask_daemon(socket_path, "/v1/env", body, ANSWER_USEC, &reply) == REPLY_DONE;
    _cleanup_json_ json_t *variables = has_answer ? json_copy_object(reply, "env") : read_own();
    const json_t *value;
    const char *name;

    if (json_object_size(variables) == 0)
        return complain(needs ? EXIT_HEALTHY : EXIT_UNKNOWN,
                        "the daemon does not answer at %s, so nothing is known of the GPUs",
                        socket_path);
    if (needs)
        return require(needs, variables, false);
    json_object_foreach(variables, name, value)
        printf("%s=%s\n", name, json_string_value(value) ?: "");
    return EXIT_HEALTHY;
}
