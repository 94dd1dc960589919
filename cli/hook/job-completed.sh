#!/bin/bash
# The runner's ACTIONS_RUNNER_HOOK_JOB_COMPLETED. runner-health never fails a job from here.
# Builtins only, since a job can change PATH.

# The hook that was there before ours runs first, and keeps its say over the job's result.
status=0
case ${RUNNER_HEALTH_PREVIOUS_HOOK_COMPLETED-} in
'') ;;
*.js) node "$RUNNER_HEALTH_PREVIOUS_HOOK_COMPLETED" || status=$? ;;
*.ps1) pwsh -File "$RUNNER_HEALTH_PREVIOUS_HOOK_COMPLETED" || status=$? ;;
*) RUNNER_HEALTH_PREVIOUS_HOOK_COMPLETED='' "$BASH" -e "$RUNNER_HEALTH_PREVIOUS_HOOK_COMPLETED" || status=$? ;;
esac

folder=.
[[ $0 != */* ]] || folder=${0%/*}

"$folder/runner-health-hook" completed ||
    echo "::warning title=Runner node warning::runner-health-hook could not run (status $?), so the node was not checked after the job."
exit "$status"
