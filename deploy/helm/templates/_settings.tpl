{{/*
The settings file for the given settings, which must be fit for a ConfigMap.
It is JSON because Helm holds every number as a float, and its TOML writer shows that.
*/}}
{{- define "outbox-relay.settingsFile" -}}
{{- $http := .http | default dict -}}
{{- if hasKey $http "token" -}}
  {{- fail "settings.http.token would be readable in a ConfigMap; use secrets.token" -}}
{{- end -}}
{{- range $http.users | default list -}}
  {{- if hasKey . "token" -}}
    {{- fail "a user's token in settings would be readable in a ConfigMap; use a token_file from secrets.files" -}}
  {{- end -}}
{{- end -}}
{{- if hasKey $http "listen" -}}
  {{- fail "the chart sets http.listen; use listenAddress and service.port" -}}
{{- end -}}
{{- if hasKey (.relay | default dict) "shutdown_timeout" -}}
  {{- fail "the chart sets relay.shutdown_timeout together with the grace period; use shutdownSeconds" -}}
{{- end -}}
{{- range concat (list .database .broker) (.outboxes | default list) (.inboxes | default list) | compact -}}
  {{- if or (hasKey . "password") (hasKey . "broker_password") -}}
    {{- fail "a password in settings would be readable in a ConfigMap; use a password_file from secrets.files" -}}
  {{- end -}}
  {{- range list .url .broker_url | compact -}}
    {{- /* After the user, as a parameter, or in libpq's `host=… password=…`. The relay ignores case, - and _ in a parameter's name. */ -}}
    {{- if regexMatch `(?i)://[^/]*:[^/]*@|pass[-_]*word\s*=` . -}}
      {{- fail "a URL in settings has a password, which would be readable in a ConfigMap; use secrets.databaseUrl, secrets.brokerUrl, or a password_file from secrets.files" -}}
    {{- end -}}
  {{- end -}}
{{- end -}}
{{- toPrettyJson . -}}
{{- end }}

{{/* Fails unless every outbox and inbox has a database and a broker. The relay's defaults are no use in a pod. */}}
{{- define "outbox-relay.requireServers" -}}
{{- $settings := .Values.settings -}}
{{- $outboxes := $settings.outboxes | default list -}}
{{- $inboxes := $settings.inboxes | default list -}}
{{- if not (or .Values.secrets.databaseUrl.name ($settings.database).url) -}}
  {{- range concat $outboxes $inboxes | default (list dict) -}}
    {{- if not .url -}}
      {{- fail "no database is set, and there is no default; set secrets.databaseUrl.name, or settings.database.url, or a url for every outbox and inbox" -}}
    {{- end -}}
  {{- end -}}
{{- end -}}
{{- if not (or .Values.secrets.brokerUrl.name ($settings.broker).url) -}}
  {{- range concat $outboxes $inboxes | default (list dict) -}}
    {{- if not .broker_url -}}
      {{- fail "no broker is set; set secrets.brokerUrl.name or settings.broker.url" -}}
    {{- end -}}
  {{- end -}}
{{- end -}}
{{- end }}
