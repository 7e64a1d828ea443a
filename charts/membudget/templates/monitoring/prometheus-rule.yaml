{{- if .Values.monitoring.prometheusRule.enabled }}
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: {{ include "membudget.fullname" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "membudget.labels" . | fromYaml | merge (deepCopy .Values.monitoring.prometheusRule.labels) | toYaml | nindent 4 }}
spec:
  {{- .Files.Get "files/alerts.yaml" | replace `job="membudget"` (printf "job=%q" (include "membudget.globalname" .)) | nindent 2 }}
{{- end }}
