# Re-runs the jobs that runner-health refused, or that failed while their node had a fault. Where the
# cause may be the node or the change, as with a GPU's hang or a lost runner, it re-runs only once.
# Put it on the default branch, and name your own workflows below. It checks out no code.
name: Re-run after a node's fault
on:
  workflow_run:
    workflows: [GPU tests]
    types: [completed]
permissions:
  actions: write
  checks: read

jobs:
  rerun:
    # A run that someone cancelled stays cancelled.
    if: github.event.workflow_run.conclusion == 'failure'
    runs-on: ubuntu-latest
    timeout-minutes: 10
    env:
      GH_TOKEN: ${{ github.token }}
      GH_ENTERPRISE_TOKEN: ${{ github.token }}
      RUN: ${{ github.event.workflow_run.id }}
      ATTEMPT: ${{ github.event.workflow_run.run_attempt }}
      # Any job can write our annotations, so this is all that ends a loop.
      MAX_ATTEMPTS: 3
    steps:
      - shell: bash
        run: |
          if ((ATTEMPT >= MAX_ATTEMPTS)); then
            echo "This was attempt $ATTEMPT, so the run is left to a person."
            exit 0
          fi
          api=$GITHUB_API_URL/repos/$GITHUB_REPOSITORY
          # The last two texts are GitHub's and the runner's own, for a runner that went away.
          # shellcheck disable=SC2016  # The variables are jq's.
          blame='.[] | (.message // "") as $text | (.title == "Runner node warning") as $is_warning |
            if .title == "Runner node unhealthy" then "node"
            elif $is_warning and ($text | contains("The cause may be the node or the change")) then "either"
            elif $is_warning and ($text | startswith("The node had a fault during this job")) then "node"
            elif $text | test("^The self-hosted runner.* lost communication with the server") then "either"
            elif $text | startswith("The runner has received a shutdown signal") then "either"
            else empty end'
          jobs=$(gh api --paginate "$api/actions/runs/$RUN/jobs?filter=latest&per_page=100" --jq '.jobs[] |
            "\(.id) \(.run_attempt) \(.conclusion // "running") \(.check_run_url | split("/")[-1])"')

          hit=() cancelled=0
          while read -r job attempt conclusion check; do
            if ((attempt > ATTEMPT)); then
              echo "Someone has re-run it already."
              exit 0
            elif [[ $conclusion == cancelled ]]; then
              cancelled=1
            elif [[ $conclusion == failure || $conclusion == timed_out ]]; then
              found=$(gh api --paginate "$api/check-runs/$check/annotations?per_page=100" --jq "$blame")
              if [[ $found == *node* ]]; then
                hit+=("$job")
              elif [[ $found == *either* ]] && ((ATTEMPT == 1)); then
                echo "Job $job may have failed through its node or through the change, so it is re-run once."
                hit+=("$job")
              elif [[ $found == *either* ]]; then
                echo "Job $job may have failed through the change. The run has had its one re-run."
              fi
            fi
          done <<<"$jobs"

          # The first re-run starts a new attempt, and GitHub refuses a second until that has ended.
          # So several jobs, or siblings that fail-fast has cancelled, need the call for all that failed.
          if ((${#hit[@]} == 0)); then
            echo "No job is re-run."
          elif ((${#hit[@]} == 1 && !cancelled)); then
            gh api --silent -X POST "$api/actions/jobs/${hit[0]}/rerun"
            echo "Job ${hit[0]} runs again."
          else
            gh api --silent -X POST "$api/actions/runs/$RUN/rerun-failed-jobs"
            echo "The failed jobs run again, for the sake of: ${hit[*]}"
          fi
