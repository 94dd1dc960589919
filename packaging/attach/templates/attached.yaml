{{- /* Helm replaces a list whole. So this appends to the fleet's own lists, and prints them all. */}}
{{- $template := deepCopy (.Values.template | default dict) }}
{{- $spec := $template.spec | default dict }}
{{- $mode := .Values.containerMode | default dict }}
{{- $ours := .Values.runnerHealth }}

{{- $runner := dict }}
{{- range $spec.containers }}
  {{- if eq .name "runner" }}{{ $runner = . }}{{ end }}
{{- end }}
{{- if not $runner.image }}
  {{- fail "template.spec.containers has no container named runner with an image. Pass your values for ARC's chart gha-runner-scale-set with -f" }}
{{- end }}
{{- range concat ($spec.initContainers | default list) ($spec.volumes | default list) }}
  {{- if regexMatch "^runner-health(-files|-socket|-podinfo)?$" (toString .name) }}
    {{- fail (printf "template.spec already has %q. Pass your own values, without runner-health in them" .name) }}
  {{- end }}
{{- end }}
{{- /* With a default that cannot be pulled, one forgotten --set would stop every runner. */}}
{{- if and (kindIs "map" $ours.image) (not $ours.image.repository) }}
  {{- fail "set runnerHealth.image.repository to where you pushed our image, such as REGISTRY/runner-health" }}
{{- end }}

{{- $folder := "/opt/runner-health" }}
{{- $socket := dict "name" "RUNNER_HEALTH_SOCKET" "value" (print $folder "-socket/api.sock") }}
{{- $command := list (print $folder "/runner-health-hook") "wait" "--keep-hooks" $folder }}
{{- $mounts := list
      (dict "name" "runner-health" "mountPath" $folder "readOnly" true)
      (dict "name" "runner-health-socket" "mountPath" (print $folder "-socket") "readOnly" true) }}
{{- /* The socket's folder is mounted, since a restart of the daemon makes a new socket. */}}
{{- $volumes := list
      (dict "name" "runner-health" "emptyDir" dict)
      (dict "name" "runner-health-socket" "hostPath" (dict "path" "/run/runner-health" "type" "DirectoryOrCreate")) }}

{{- /* A runner with GPUs gets /etc/podinfo, unless the fleet mounts or writes that folder itself. */}}
{{- $resources := $runner.resources | default dict }}
{{- if and (or (contains "amd.com/" (toJson $resources)) $resources.claims) (not (contains "/etc/podinfo" (toJson $runner))) }}
  {{- $command = concat $command (list "--pod-info" "/etc/podinfo") }}
  {{- $mounts = append $mounts (dict "name" "runner-health-podinfo" "mountPath" "/etc/podinfo") }}
  {{- $volumes = append $volumes (dict "name" "runner-health-podinfo" "emptyDir" dict) }}
{{- end }}

{{- /* A runner calls one hook of each kind. Ours call the fleet's first. */}}
{{- $variables := dict }}
{{- range $runner.env }}
  {{- $_ := set . "name" (regexReplaceAll "^ACTIONS_RUNNER_HOOK_JOB_(STARTED|COMPLETED)$" .name "RUNNER_HEALTH_PREVIOUS_HOOK_${1}") }}
  {{- $_ := set $variables .name . }}
{{- end }}

{{- $gateEnv := list $socket }}
{{- $gateMounts := prepend (rest $mounts) (omit (first $mounts) "readOnly") }}
{{- /* With Docker, the runner's user need not open the GPUs. For dind, ARC's chart sets this later. */}}
{{- if $variables.DOCKER_HOST }}
  {{- $gateEnv = append $gateEnv $variables.DOCKER_HOST }}
{{- else if eq (toString $mode.type) "dind" }}
  {{- $gateEnv = append $gateEnv (dict "name" "DOCKER_HOST" "value" "unix:///var/run/docker.sock") }}
{{- end }}
{{- /* Hooks with a work volume pin the job's pod to this node, so the gate must know what it needs. */}}
{{- $isPinned := not (contains "novolume" (print $mode.type $variables.ACTIONS_RUNNER_CONTAINER_HOOKS)) }}
{{- with and $isPinned $variables.ACTIONS_RUNNER_CONTAINER_HOOK_TEMPLATE }}
  {{- $gateEnv = append $gateEnv . }}
  {{- $path := print .value "/" }}
  {{- range $runner.volumeMounts }}
    {{- if hasPrefix (print (clean .mountPath) "/") $path }}{{ $gateMounts = append $gateMounts . }}{{ end }}
  {{- end }}
{{- end }}

{{- /* Both init containers ask for the runner's resources. The kubelet then gives them its GPUs,
       and the pod's total, its class of service and its share of a quota stay as they were. */}}
{{- $files := merge (pick $runner "resources") (dict
      "name" "runner-health-files"
      "image" (include "runner-health.image" (dict "Values" $ours "Chart" .Chart))
      "imagePullPolicy" $ours.image.pullPolicy
      "command" (list "cp" "-R" "/usr/libexec/runner-health/static/." $folder)
      "securityContext" (dict "runAsUser" 65534 "allowPrivilegeEscalation" false)
      "volumeMounts" (list (dict "name" "runner-health" "mountPath" $folder))) }}
{{- /* The gate keeps the runner from registering while its node or its GPUs are sick. It runs in the
       runner's image, so that the daemon judges the user and groups that the runner will have.
       That and envFrom also show it any job hook that the values do not name.
       With privilege it would see every GPU, and could not tell its own. */}}
{{- $gate := merge (pick $runner "image" "imagePullPolicy" "resources" "envFrom")
      (dict "name" "runner-health" "command" $command "env" $gateEnv "volumeMounts" $gateMounts) }}
{{- with omit ($runner.securityContext | default dict) "privileged" }}
  {{- $_ := set $gate "securityContext" . }}
{{- end }}

{{- $_ := set $runner "env" (concat ($runner.env | default list) (list $socket
      (dict "name" "ACTIONS_RUNNER_HOOK_JOB_STARTED" "value" (print $folder "/job-started.sh"))
      (dict "name" "ACTIONS_RUNNER_HOOK_JOB_COMPLETED" "value" (print $folder "/job-completed.sh")))) }}
{{- $_ := set $runner "volumeMounts" (concat ($runner.volumeMounts | default list) $mounts) }}
{{- $_ := set $spec "initContainers" (concat ($spec.initContainers | default list) (list $files $gate)) }}
{{- $_ := set $spec "volumes" (concat ($spec.volumes | default list) $volumes) }}
{{- with $ours.imagePullSecrets }}
  {{- $_ := set $spec "imagePullSecrets" (concat ($spec.imagePullSecrets | default list) . | uniq) }}
{{- end }}

{{- /* Nothing else is printed, since the fleet's other values may hold its token. */}}
{{- toYaml (merge (pick .Values "containerMode") (dict "template" $template)) }}
