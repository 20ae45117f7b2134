{{- if .Values.monitoring.enabled }}
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: {{ include "cudavision.name" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{ toJson .Values.monitoring.labels }}
spec:
  selector:
    matchLabels: {{ include "cudavision.labels" . }}
  podMetricsEndpoints:
    - port: http
      authorization:
        credentials: {{ include "cudavision.token" . }}
{{- end }}
