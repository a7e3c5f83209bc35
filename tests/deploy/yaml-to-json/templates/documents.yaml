{{- $documents := list -}}
{{- range regexSplit "(?m)^---$" .Values.text -1 -}}
  {{- $documents = append $documents (fromYaml .) -}}
{{- end -}}
{{ dict "documents" (compact $documents) | toJson }}
