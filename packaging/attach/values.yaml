# This chart installs nothing. Render it over your values for ARC's gha-runner-scale-set, and give
# ARC's chart the result after them:
#
#     helm template ./packaging/attach -f values.yaml >attached.yaml &&
#         helm upgrade --install NAME CHART -f values.yaml -f attached.yaml
#
# ARC's chart ignores this key, so put it in that same values.yaml.
runnerHealth:
  # As in the daemon's chart. The repository is required.
  image:
    repository: ""
    tag: ""
    digest: ""
    pullPolicy: IfNotPresent
  # Added to the pod's own.
  imagePullSecrets: []
