{{- if .Values.prometheusRule.enabled -}}
{{- /* A ServiceMonitor names the job after the Service. Another release's leader must not pass for ours. */ -}}
{{- $release := printf "job=%q, namespace=%q" (include "outbox-relay.name" .) .Release.Namespace -}}
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  {{- include "outbox-relay.metadata" . | nindent 2 }}
    {{- with .Values.prometheusRule.labels }}
    {{- toYaml . | nindent 4 }}
    {{- end }}
spec:
  {{- .Files.Get "alerts.yaml" | replace `job="outbox-relay"` $release | nindent 2 }}
{{- end }}
