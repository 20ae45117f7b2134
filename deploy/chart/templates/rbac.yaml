apiVersion: v1
kind: ServiceAccount
{{ include "cudavision.metadata" . }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
{{ include "cudavision.metadata" . }}
rules:
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [list, create, patch, delete]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
{{ include "cudavision.metadata" . }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ include "cudavision.name" . }}}
subjects:
  - {kind: ServiceAccount, name: {{ include "cudavision.name" . }}, namespace: {{ .Release.Namespace | quote }}}
