/* The URL at which a runner is registered, and the address in GitHub's API that follows from it.
 * github.com, ghe.com and Enterprise Server each have their API in another place. */
#pragma once

struct github_url {
    char api[300];
    char scope[300]; /* "/orgs/ORG", "/repos/OWNER/REPO" or "/enterprises/NAME" */
};

/* Returns -EINVAL unless the URL names a repository, an organisation or an enterprise. */
int github_url_parse(const char *url, struct github_url *ret);
