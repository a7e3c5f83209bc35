{{/* What the relay's pods and the migration's share. Takes the Values and the name of a configMap. */}}
{{- define "outbox-relay.pod" -}}
automountServiceAccountToken: false
# A Service named outbox-relay would otherwise put OUTBOX_RELAY_* variables among the settings.
enableServiceLinks: false
securityContext:
  {{- toYaml .Values.podSecurityContext | nindent 2 }}
{{- range $key, $value := pick .Values "serviceAccountName" "imagePullSecrets" "nodeSelector" "tolerations" "affinity" }}
{{- if $value }}
{{ dict $key $value | toYaml }}
{{- end }}
{{- end }}
volumes:
  - name: settings
    configMap:
      name: {{ .configMap }}
  {{- range $n, $name := .Values.secrets.files }}
  - name: secret-{{ $n }}
    secret:
      secretName: {{ quote $name }}
  {{- end }}
  {{- with .Values.extraVolumes }}
  {{- toYaml . | nindent 2 }}
  {{- end }}
{{- end }}

{{/* Takes the Values, the Chart, a command, and the Secret key of its databaseUrl. */}}
{{- define "outbox-relay.container" -}}
{{- $image := .Values.image -}}
{{- $secrets := .Values.secrets -}}
image: "{{ required "set image.repository to where your cluster can pull the relay's image" $image.repository }}:{{ $image.tag | default .Chart.AppVersion }}"
imagePullPolicy: {{ $image.pullPolicy }}
args: [{{ .command }}, --config, /etc/outbox-relay/settings/relay.json]
env:
  - name: OUTBOX_DATABASE__REQUIRE_URL
    value: "true"
  - name: OUTBOX_HTTP__LISTEN
    value: "{{ .Values.listenAddress }}:9672"
  - name: OUTBOX_RELAY__SHUTDOWN_TIMEOUT
    value: {{ int .Values.shutdownSeconds }}s
  {{- range $variable, $key := dict "DATABASE__URL" .databaseUrl "BROKER__URL" $secrets.brokerUrl "HTTP__TOKEN" $secrets.token }}
  {{- if $key.name }}
  - name: OUTBOX_{{ $variable }}
    valueFrom:
      secretKeyRef:
        {{- toYaml $key | nindent 8 }}
  {{- end }}
  {{- end }}
  {{- with .Values.extraEnv }}
  {{- toYaml . | nindent 2 }}
  {{- end }}
volumeMounts:
  - name: settings
    mountPath: /etc/outbox-relay/settings
    readOnly: true
  {{- range $n, $name := $secrets.files }}
  - name: secret-{{ $n }}
    mountPath: /etc/outbox-relay/secrets/{{ $name }}
    readOnly: true
  {{- end }}
  {{- with .Values.extraVolumeMounts }}
  {{- toYaml . | nindent 2 }}
  {{- end }}
resources:
  {{- toYaml .Values.resources | nindent 2 }}
securityContext:
  {{- toYaml .Values.securityContext | nindent 2 }}
terminationMessagePolicy: FallbackToLogsOnError
{{- end }}
