/* Where a runner is registered, and the API that follows from it. */
#pragma once

struct github_url {
    char api[300];
    char scope[300]; /* "/orgs/ORG", "/repos/OWNER/REPO" or "/enterprises/NAME" */
};

int github_url_parse(const char *url, struct github_url *ret);
