{{- $present := lookup "v1" "Secret" .Release.Namespace (include "cudavision.name" .) }}
{{- $token := .Values.token | default "" }}
{{- if not (kindIs "string" $token) }}{{ fail "token must be in quotes, or given with --set-string" }}{{ end }}
apiVersion: v1
kind: ConfigMap
{{ include "cudavision.metadata" . }}
data:
  site.toml: {{ .Values.site | toJson }}
---
apiVersion: v1
kind: Secret
{{ include "cudavision.metadata" . }}
data:
  CUDAVISION_TOKEN: {{ $token | b64enc | default (dig "data" "CUDAVISION_TOKEN" "" $present) | default (randAlphaNum 40 | b64enc) | quote }}
  {{- range $name, $value := .Values.secrets }}
  {{- if not (kindIs "string" $value) }}{{ fail (printf "secrets.%s must be in quotes, or given with --set-string" $name) }}{{ end }}
  {{ $name | quote }}: {{ $value | b64enc | quote }}
  {{- end }}
