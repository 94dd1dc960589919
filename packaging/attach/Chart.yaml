apiVersion: v2
name: runner-health-attach
description: Prints your values for ARC's gha-runner-scale-set with runner-health added. For helm template only
type: application
version: 0.2.0
appVersion: 0.2.0
