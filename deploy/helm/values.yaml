image:
  # Required. Where your cluster can pull a release's image, or one built from deploy/Dockerfile.
  repository: ""
  # The default is the chart's appVersion.
  tag: ""
  pullPolicy: IfNotPresent
imagePullSecrets: []

# For each outbox one replica leads, and the others stand by.
replicas: 2

rollout:
  # A new pod must reach its servers before an old one goes, so a wrong URL or password replaces nothing.
  # Set it to false to roll out during an outage that the rollout does not end.
  waitForHealth: true

# Secrets that exist already. The chart makes none.
secrets:
  databaseUrl: { name: "", key: database-url }
  brokerUrl: { name: "", key: broker-url }
  # For the dashboard and the API. Without one, each pod makes its own, which `outbox-relay dashboard` prints in that pod.
  token: { name: "", key: token }
  # Names of Secrets to mount at /etc/outbox-relay/secrets/NAME/, for password_file, ca_file and the like.
  files: []

# The relay's settings, with the keys of deploy/outbox-relay.toml: outboxes, inboxes, topology, routes and
# the rest. They go into a ConfigMap, so a password or token is refused here, also within a URL or libpq's `host=… password=…`.
settings: {}

# Sets relay.shutdown_timeout. The pod's grace period is 10 s longer.
shutdownSeconds: 10
# "[::]" on an IPv6 cluster. The port is 9672.
listenAddress: 0.0.0.0

# Runs `migrate` before each install and upgrade.
migration:
  enabled: true
  # The table's owner, if the relay's user may not alter tables.
  databaseUrl: { name: "", key: database-url }
  # Merged over `settings` for the job, such as outboxes with their owners' URLs. A list replaces a list.
  settings: {}

service:
  type: ClusterIP
  port: 9672
  annotations: {}

disruptionBudget:
  enabled: true
  maxUnavailable: 1

# These two need the Prometheus Operator. The labels are those that your Prometheus selects by.
serviceMonitor:
  enabled: false
  interval: 30s
  labels: {}
prometheusRule:
  enabled: false
  labels: {}

resources:
  requests: { cpu: 100m, memory: 128Mi }

podSecurityContext:
  runAsNonRoot: true
  runAsUser: 65534
  runAsGroup: 65534
  seccompProfile: { type: RuntimeDefault }
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: { drop: [ALL] }

# These apply to the migration job too.
serviceAccountName: ""
podLabels: {}
podAnnotations: {}
extraEnv: []
extraVolumes: []
extraVolumeMounts: []
nodeSelector: {}
tolerations: []
affinity: {}
