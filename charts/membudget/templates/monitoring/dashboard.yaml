{{- if .Values.monitoring.dashboard.enabled }}
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "membudget.fullname" . }}-dashboard
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "membudget.labels" . | fromYaml | merge (deepCopy .Values.monitoring.dashboard.labels) | toYaml | nindent 4 }}
data:
  membudget.json: {{ .Files.Get "files/dashboard.json" | quote }}
{{- end }}
