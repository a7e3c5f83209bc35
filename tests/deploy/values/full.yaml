image: { repository: outbox-relay, tag: "1" }
imagePullSecrets: [{ name: pull }]
replicas: 3
secrets:
  token: { name: relay }
  files: [passwords]
shutdownSeconds: 45
settings:
  database:
    url: postgres://relay@db.invalid:5432/shop
    password_file: /etc/outbox-relay/secrets/passwords/database
  broker:
    url: amqp://relay@mq1.invalid:5672,amqp://relay@mq2.invalid:5672
    password_file: /etc/outbox-relay/secrets/passwords/broker
  relay: { max_message_bytes: 33554432 }
  outboxes:
    - { name: eu, table: outbox_eu }
    - name: us
      table: outbox_us
      url: mysql://relay@us.invalid/shop
      password_file: /etc/outbox-relay/secrets/passwords/database
  inboxes: [{ queue: shipping, table: inbox }]
  routes:
    - exchange: orders
      headers: { __TypeId__: com.example.Order, tenant: 12345678901 }
      properties: { expiration: 86400000 }
  topology:
    exchanges: [{ name: orders }]
    queues:
      - name: shipping
        max_length: 10000000
        bindings: [{ exchange: orders, routing_key: "order.#" }]
migration:
  databaseUrl: { name: owner }
  settings:
    database: { timeout: 1h }
service: { port: 80, annotations: { team: shop } }
disruptionBudget: { maxUnavailable: 34% }
serviceMonitor: { enabled: true, labels: { release: monitoring } }
prometheusRule: { enabled: true, labels: { release: monitoring } }
serviceAccountName: relay
podLabels: { team: shop }
podAnnotations: { team: shop }
extraEnv: [{ name: OUTBOX_LOG__FORMAT, value: json }]
extraVolumes: [{ name: sockets, emptyDir: {} }]
extraVolumeMounts: [{ name: sockets, mountPath: /sockets }]
nodeSelector: { pool: general }
tolerations: [{ key: spot, operator: Exists }]
affinity:
  nodeAffinity:
    preferredDuringSchedulingIgnoredDuringExecution:
      - { weight: 1, preference: { matchExpressions: [{ key: near-database, operator: Exists }] } }
