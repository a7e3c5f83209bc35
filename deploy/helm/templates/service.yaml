apiVersion: v1
kind: Service
metadata:
  {{- include "outbox-relay.metadata" . | nindent 2 }}
  {{- with .Values.service.annotations }}
  annotations:
    {{- toYaml . | nindent 4 }}
  {{- end }}
spec:
  type: {{ .Values.service.type }}
  # In an outage no pod is ready, and that is when the dashboard is needed.
  publishNotReadyAddresses: true
  # The dashboard shows one instance's connections, and should not flicker between two.
  sessionAffinity: ClientIP
  selector:
    {{- include "outbox-relay.selector" . | nindent 4 }}
  ports:
    - { name: http, port: {{ int .Values.service.port }}, targetPort: http }
