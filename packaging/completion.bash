# Completion for runner-health. Commands and options come from --help, so they cannot be out of date.
# shellcheck shell=bash

_runner_health_words() {
    local program=${COMP_WORDS[0]} command=${COMP_WORDS[1]} current=$1

    if ((COMP_CWORD == 1)); then
        "$program" --help | sed -n 's/^  \([a-z][a-z]*\) .*/\1/p'
    elif [[ $current == -* ]]; then
        "$program" "$command" --help | sed -n 's/^  \(--[a-z-]*\) .*/\1/p'
    elif [[ $command == mode || ${COMP_WORDS[COMP_CWORD - 1]} == --mode ]]; then
        echo observe warn enforce
    elif [[ $command =~ ^(explain|clear|ignore)$ || ${COMP_WORDS[COMP_CWORD - 1]} == --only ]]; then
        "$program" explain | cut -d ' ' -f 1
    elif [[ $command =~ ^(status|history|env|hold|release|restart|wait|clean)$ &&
        ${COMP_WORDS[COMP_CWORD - 1]} != --* ]]; then
        "$program" status --json | sed -n 's/^      "name": "\([A-Za-z0-9._-]*\)",$/\1/p'
    fi
}

_runner_health() {
    local current=${COMP_WORDS[COMP_CWORD]}

    mapfile -t COMPREPLY < <(compgen -W "$(_runner_health_words "$current" 2>/dev/null)" -- "$current")
}

complete -o default -F _runner_health runner-health
