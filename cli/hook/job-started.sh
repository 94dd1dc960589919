#!/bin/bash
# The runner's ACTIONS_RUNNER_HOOK_JOB_STARTED. It fails the job only if runner-health refuses it:
# our crash or removal must not empty a fleet. Builtins only, since a job can change PATH.

# The hook that was there before ours runs first, as the runner would have run it.
previous=${RUNNER_HEALTH_PREVIOUS_HOOK_STARTED-}
unset RUNNER_HEALTH_PREVIOUS_HOOK_STARTED # It may call this script itself.
case $previous in
'') ;;
*.js)
    # The runner has a node of its own, and its worker runs in bin/.
    node=node
    for own in "/proc/$PPID/cwd"/../externals/node[0-9][0-9]/bin/node; do
        [[ ! -x $own ]] || node=$own
    done
    "$node" "$previous" || exit
    ;;
*.ps1) pwsh -File "$previous" || exit ;;
*) "$BASH" -e "$previous" || exit ;;
esac

folder=.
[[ $0 != */* ]] || folder=${0%/*}

# A program that cannot even be loaded exits 1 too, so a refusal has a status of its own.
"$folder/runner-health-hook" started --refusal-status 75 && exit 0
status=$?
[[ $status != 75 ]] || exit 1

echo "::warning title=Runner node warning::runner-health-hook could not run (status $status), so the job runs unchecked."
# A container job's --env-file must exist.
[[ ! -d ${RUNNER_TEMP-} ]] || true >>"$RUNNER_TEMP/runner-health.env" || true
exit 0
