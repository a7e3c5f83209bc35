{{- if .Values.migration.enabled }}
{{- $name := printf "%s-migrate" (include "outbox-relay.name" .) }}
{{- $settings := deepCopy .Values.settings }}
{{- $databaseUrl := .Values.secrets.databaseUrl }}
{{- if .Values.migration.databaseUrl.name }}
{{- $databaseUrl = .Values.migration.databaseUrl }}
{{- /* The relay's password would replace the owner's. */}}
{{- $_ := unset ($settings.database | default dict) "password_file" }}
{{- end }}
{{- $settings = mergeOverwrite $settings .Values.migration.settings -}}
# The hook runs before the release's own ConfigMap is made or updated.
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "outbox-relay.labels" . | nindent 4 }}
  annotations:
    helm.sh/hook: pre-install,pre-upgrade
    helm.sh/hook-weight: "-1"
    helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
data:
  relay.json: |
    {{- include "outbox-relay.settingsFile" $settings | nindent 4 }}
---
apiVersion: batch/v1
kind: Job
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "outbox-relay.labels" . | nindent 4 }}
  annotations:
    helm.sh/hook: pre-install,pre-upgrade
    helm.sh/hook-weight: "0"
    helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
spec:
  backoffLimit: 3
  template:
    metadata:
      labels:
        {{- include "outbox-relay.identity" . | nindent 8 }}
        app.kubernetes.io/component: migration
        {{- with .Values.podLabels }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
      {{- with .Values.podAnnotations }}
      annotations:
        {{- toYaml . | nindent 8 }}
      {{- end }}
    spec:
      {{- include "outbox-relay.pod" (dict "Values" .Values "configMap" $name) | nindent 6 }}
      restartPolicy: Never
      containers:
        - name: migrate
          {{- include "outbox-relay.container" (dict "Values" .Values "Chart" .Chart "command" "migrate" "databaseUrl" $databaseUrl) | nindent 10 }}
{{- end }}
