#include "node/view/secrets.h"

void secrets_add_problems(struct node *node, json_t *problems) {
    struct subject subject = subject_of_node(&node->world);
    const struct secret_facts *found = facts_secrets(&subject);

    for (size_t i = 0; found && i < found->count; i++) {
        const struct open_secret *secret = &found->secrets[i];

        json_array_append_new(
            problems,
            json_textf("%s%s can read %s, the secret of %s; make it root's alone, with mode 600",
                       *secret->runner ? "the jobs of runner " : "any user", secret->runner,
                       secret->path, secret->setting));
    }
}
