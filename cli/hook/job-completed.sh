#!/bin/bash
# The runner's ACTIONS_RUNNER_HOOK_JOB_COMPLETED. runner-health never fails a job from here.
# Builtins only, since a job can change PATH.

# The hook that was there before ours runs first, and keeps its say over the job's result.
status=0
previous=${RUNNER_HEALTH_PREVIOUS_HOOK_COMPLETED-}
unset RUNNER_HEALTH_PREVIOUS_HOOK_COMPLETED # It may call this script itself.
case $previous in
'') ;;
*.js)
    # The runner has a node of its own, and its worker runs in bin/.
    node=node
    for own in "/proc/$PPID/cwd"/../externals/node[0-9][0-9]/bin/node; do
        [[ ! -x $own ]] || node=$own
    done
    "$node" "$previous" || status=$?
    ;;
*.ps1) pwsh -File "$previous" || status=$? ;;
*) "$BASH" -e "$previous" || status=$? ;;
esac

folder=.
[[ $0 != */* ]] || folder=${0%/*}

"$folder/runner-health-hook" completed ||
    echo "::warning title=Runner node warning::runner-health-hook could not run (status $?), so the node was not checked after the job."
exit "$status"
