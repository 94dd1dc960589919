apiVersion: v2
name: runner-health
description: Keeps CI jobs off sick AMD GPUs
type: application
version: 0.2.0
appVersion: 0.2.0
kubeVersion: ">=1.28.0-0"
