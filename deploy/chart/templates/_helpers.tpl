{{/* A StatefulSet's name has at most 52 characters. */}}
{{- define "cudavision.name" -}}
{{ ternary .Release.Name (printf "%s-cudavision" .Release.Name) (contains "cudavision" .Release.Name) | trunc 52 | trimSuffix "-" }}
{{- end }}

{{- define "cudavision.labels" -}}
{app.kubernetes.io/name: cudavision, app.kubernetes.io/instance: {{ .Release.Name | quote }}}
{{- end }}

{{- define "cudavision.metadata" -}}
metadata:
  name: {{ include "cudavision.name" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{ include "cudavision.labels" . }}
{{- end }}

{{- define "cudavision.tokenSecret" -}}
{{ .Values.tokenSecret | default (include "cudavision.name" .) }}
{{- end }}

{{- define "cudavision.token" -}}
{{ dict "name" (include "cudavision.tokenSecret" .) "key" "CUDAVISION_TOKEN" | toJson }}
{{- end }}
