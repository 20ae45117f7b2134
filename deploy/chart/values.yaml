# The site file's text, as with --set-file site=site.toml. Its `listen` and `folder` are overridden.
site: "version = 1"
# The variables that the site file names, such as GATE_PASSWORD. They go into a Secret.
secrets: {}
# A Secret of your own with more of them.
existingSecret: ""
# What clients and pods must show, in place of the site file's. Empty, one is made at the first install.
token: ""
# Or a Secret of your own that has it as CUDAVISION_TOKEN. Use this where the chart is only rendered,
# as by Argo CD, since each rendering would make a new token.
tokenSecret: ""

replicas: 2
# Of each pod. With 0 it runs on the CPU.
gpus: 1
# The load that a pod takes. A camera's is 1, unless the site file gives it a `load`.
capacity: 150

image:
  repository: cudavision
  # Empty, the chart's appVersion.
  tag: ""
  pullPolicy: IfNotPresent
imagePullSecrets: []

storage:
  size: 100Gi
  className: ""

# For models, and the like.
volumes: []
volumeMounts: []

resources:
  requests: {cpu: "2", memory: 4Gi}
runtimeClassName: ""
nodeSelector: {}
tolerations:
  - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}

service:
  type: ClusterIP
  port: 8470

# A PodMonitor, for the Prometheus operator.
monitoring:
  enabled: false
  labels: {}

# It needs an adapter that serves the pods' metric cudavision_capacity_used_percent.
autoscaling:
  enabled: false
  maxReplicas: 10
  targetPercent: 60
