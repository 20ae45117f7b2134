{{- $name := include "cudavision.name" . }}
{{- $gpus := ternary (dict "limits" (dict "nvidia.com/gpu" .Values.gpus)) dict (gt (int .Values.gpus) 0) }}
apiVersion: apps/v1
kind: StatefulSet
{{ include "cudavision.metadata" . }}
spec:
  {{- /* An upgrade leaves the autoscaler's number as it is. */}}
  {{- $present := ternary (lookup "apps/v1" "StatefulSet" .Release.Namespace $name) dict .Values.autoscaling.enabled }}
  replicas: {{ dig "spec" "replicas" .Values.replicas $present }}
  serviceName: {{ $name }}
  podManagementPolicy: Parallel
  # A pod that has just started gets its cameras back before the next one stops.
  minReadySeconds: 20
  selector:
    matchLabels: {{ include "cudavision.labels" . }}
  template:
    metadata:
      labels: {{ include "cudavision.labels" . }}
      annotations:
        # Variables are read only at the start.
        checksum/secrets: {{ list .Values.secrets .Values.token | toJson | sha256sum }}
    spec:
      serviceAccountName: {{ $name }}
      enableServiceLinks: false
      # 20 s to hand the cameras over, and 10 s to finish the clips.
      terminationGracePeriodSeconds: 35
      {{- with .Values.runtimeClassName }}
      runtimeClassName: {{ . | quote }}
      {{- end }}
      imagePullSecrets: {{ toJson .Values.imagePullSecrets }}
      nodeSelector: {{ toJson .Values.nodeSelector }}
      tolerations: {{ toJson .Values.tolerations }}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {{ include "cudavision.labels" . }}
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        fsGroup: 10001
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: cudavision
          image: "{{ .Values.image.repository }}:{{ .Values.image.tag | default .Chart.AppVersion }}"
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          command: [cudavision, run, /etc/cudavision/site.toml]
          args:
            - --listen=0.0.0.0:8470
            - --storage=/var/lib/cudavision/site
            - --cluster={{ $name }}
            - --capacity={{ int .Values.capacity }}
          env:
            - {name: POD_NAME, valueFrom: {fieldRef: {fieldPath: metadata.name}}}
            - {name: POD_IP, valueFrom: {fieldRef: {fieldPath: status.podIP}}}
            - {name: CUDAVISION_TOKEN, valueFrom: {secretKeyRef: {{ include "cudavision.token" . }}}}
            # Tuning and compiled kernels then outlast the pod.
            - {name: HOME, value: /var/lib/cudavision}
            # What GStreamer finds depends on the node's GPU.
            - {name: GST_REGISTRY, value: /tmp/registry.bin}
          envFrom:
            - secretRef: {name: {{ $name }}}
            {{- with .Values.existingSecret }}
            - secretRef: {name: {{ . | quote }}}
            {{- end }}
          ports:
            - {name: http, containerPort: 8470}
          startupProbe: {httpGet: {path: /healthz, port: http}, periodSeconds: 2, failureThreshold: 150}
          livenessProbe: {httpGet: {path: /healthz, port: http}, timeoutSeconds: 5}
          readinessProbe: {httpGet: {path: /readyz, port: http}, periodSeconds: 2, timeoutSeconds: 5}
          resources: {{ merge (deepCopy (.Values.resources | default dict)) $gpus | toJson }}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: site, mountPath: /etc/cudavision}
            - {name: storage, mountPath: /var/lib/cudavision}
            - {name: tmp, mountPath: /tmp}
            {{- range .Values.volumeMounts }}
            - {{ toJson . }}
            {{- end }}
      volumes:
        - {name: site, configMap: {name: {{ $name }}}}
        - {name: tmp, emptyDir: {}}
        {{- range .Values.volumes }}
        - {{ toJson . }}
        {{- end }}
  volumeClaimTemplates:
    - metadata: {name: storage}
      spec:
        accessModes: [ReadWriteOnce]
        {{- with .Values.storage.className }}
        storageClassName: {{ . | quote }}
        {{- end }}
        resources:
          requests: {storage: {{ .Values.storage.size | quote }}}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
{{ include "cudavision.metadata" . }}
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {{ include "cudavision.labels" . }}
