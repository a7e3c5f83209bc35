{{- include "outbox-relay.requireServers" . -}}
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "outbox-relay.metadata" . | nindent 2 }}
data:
  relay.json: |
    {{- include "outbox-relay.settingsFile" .Values.settings | nindent 4 }}
