apiVersion: v2
name: membudget
description: Restarts or rolls back leaking pods before the OOM kill
type: application
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.30.0-0"
keywords: [memory, leak, oom, operator, prometheus]
