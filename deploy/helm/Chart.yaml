apiVersion: v2
name: outbox-relay
description: A transactional outbox relay from PostgreSQL, MySQL and MariaDB to RabbitMQ
version: 0.3.0
appVersion: 0.3.0
# For the disruption budget's unhealthyPodEvictionPolicy.
kubeVersion: ">=1.27.0-0"
