{{- /* An upgrade with --reuse-values from an older chart has no `rollout`. */ -}}
{{- $waitForHealth := dig "waitForHealth" true (.Values.rollout | default dict) -}}
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "outbox-relay.metadata" . | nindent 2 }}
spec:
  replicas: {{ int .Values.replicas }}
  selector:
    matchLabels:
      {{- include "outbox-relay.selector" . | nindent 6 }}
  strategy:
    rollingUpdate: { maxUnavailable: 0, maxSurge: 1 }
  template:
    metadata:
      labels:
        {{- include "outbox-relay.selector" . | nindent 8 }}
        {{- with .Values.podLabels }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
      annotations:
        # Nothing tells a pod that its ConfigMap has changed, so a change must replace the pods.
        checksum/settings: {{ toJson .Values.settings | sha256sum | quote }}
        {{- with .Values.podAnnotations }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
    spec:
      {{- include "outbox-relay.pod" (dict "Values" .Values "configMap" (include "outbox-relay.name" .)) | nindent 6 }}
      terminationGracePeriodSeconds: {{ add .Values.shutdownSeconds 10 }}
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              {{- include "outbox-relay.selector" . | nindent 14 }}
      containers:
        - name: relay
          {{- include "outbox-relay.container" (dict "Values" .Values "Chart" .Chart "command" "run" "databaseUrl" .Values.secrets.databaseUrl) | nindent 10 }}
          ports:
            - { name: http, containerPort: 9672 }
          # Stays 200 during an outage, which a restart would not mend.
          livenessProbe:
            httpGet: { path: /healthz, port: http }
            periodSeconds: 10
            timeoutSeconds: 5
          # Paces rollouts and drains. It routes nothing, since the Service reaches unready pods too.
          readinessProbe:
            httpGet: { path: {{ ternary "/readyz?ignore=stalls" "/healthz" $waitForHealth | quote }}, port: http }
            periodSeconds: 5
            timeoutSeconds: 3
