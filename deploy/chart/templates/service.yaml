apiVersion: v1
kind: Service
{{ include "cudavision.metadata" . }}
spec:
  type: {{ .Values.service.type }}
  selector: {{ include "cudavision.labels" . }}
  ports:
    - {name: http, port: {{ .Values.service.port }}, targetPort: http}
