# Made by `make manifests`, from packaging/helm.
apiVersion: v1
kind: Namespace
metadata:
  name: runner-health
  labels:
    pod-security.kubernetes.io/enforce: privileged
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: runner-health
  labels:
    app.kubernetes.io/instance: runner-health
    app.kubernetes.io/name: runner-health
  namespace: runner-health
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: runner-health
  labels:
    app.kubernetes.io/instance: runner-health
    app.kubernetes.io/name: runner-health
rules:
  # The taint and the annotations, among them an operator's request.
  - apiGroups: [""]
    resources: [nodes]
    verbs: [get, patch, watch]
  # The condition.
  - apiGroups: [""]
    resources: [nodes/status]
    verbs: [patch]
---
# For [kubernetes] remove_idle. It is bound only where the runner pods are.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: runner-health-pods
  labels:
    app.kubernetes.io/instance: runner-health
    app.kubernetes.io/name: runner-health
rules:
  - apiGroups: [""]
    resources: [pods]
    verbs: [list]
  - apiGroups: [actions.github.com]
    resources: [ephemeralrunners]
    verbs: [get, delete]
  # For a job pod whose GPU fails.
  - apiGroups: [""]
    resources: [events]
    verbs: [create]
---
# For whoever runs `runner-health fleet`. Nobody is bound to it here.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: runner-health-fleet
  labels:
    app.kubernetes.io/instance: runner-health
    app.kubernetes.io/name: runner-health
rules:
  - apiGroups: [""]
    resources: [nodes, pods]
    verbs: [list]
  - apiGroups: [actions.github.com]
    resources: [ephemeralrunners]
    verbs: [list]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: runner-health
  labels:
    app.kubernetes.io/instance: runner-health
    app.kubernetes.io/name: runner-health
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: runner-health}
subjects: [{kind: ServiceAccount, name: runner-health, namespace: runner-health}]
---
# A Node's Events live in the default namespace.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: runner-health
  labels:
    app.kubernetes.io/instance: runner-health
    app.kubernetes.io/name: runner-health
  namespace: default
rules:
  - apiGroups: [""]
    resources: [events]
    verbs: [create]
---
# For the recovery command.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: runner-health-leases
  labels:
    app.kubernetes.io/instance: runner-health
    app.kubernetes.io/name: runner-health
  namespace: runner-health
rules:
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [get, create, update]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: runner-health
  labels:
    app.kubernetes.io/instance: runner-health
    app.kubernetes.io/name: runner-health
  namespace: default
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: runner-health}
subjects: [{kind: ServiceAccount, name: runner-health, namespace: runner-health}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: runner-health-leases
  labels:
    app.kubernetes.io/instance: runner-health
    app.kubernetes.io/name: runner-health
  namespace: runner-health
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: runner-health-leases}
subjects: [{kind: ServiceAccount, name: runner-health, namespace: runner-health}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: runner-health-pods
  labels:
    app.kubernetes.io/instance: runner-health
    app.kubernetes.io/name: runner-health
  namespace: arc-runners
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: runner-health-pods}
subjects: [{kind: ServiceAccount, name: runner-health, namespace: runner-health}]
