# A trial set-up, reachable from this machine only. Every password, and the dashboard's token, is "outbox".
#   docker compose up                    the relay on PostgreSQL, at http://localhost:9672
#   docker compose --profile mysql up    a second one on MySQL as well, at http://localhost:9673

x-relay: &relay
  build:
    context: .
    dockerfile: deploy/Dockerfile
  command: ["run", "--migrate"]
  restart: unless-stopped
  stop_grace_period: 15s
  read_only: true
  cap_drop: [ALL]

services:
  relay:
    <<: *relay
    environment:
      OUTBOX_DATABASE__URL: postgres://outbox:outbox@postgres/outbox
      OUTBOX_BROKER__URL: amqp://outbox:outbox@rabbitmq
      OUTBOX_HTTP__TOKEN: outbox
    ports: ["127.0.0.1:9672:9672"]
    # No health conditions: the relay waits for its servers by itself.
    depends_on: [postgres, rabbitmq]

  postgres:
    image: postgres:17
    environment:
      POSTGRES_USER: outbox
      POSTGRES_PASSWORD: outbox
    ports: ["127.0.0.1:5432:5432"]
    volumes: ["postgres:/var/lib/postgresql/data"]

  rabbitmq:
    image: rabbitmq:4.2-management
    # RabbitMQ finds its data by host name.
    hostname: rabbitmq
    environment:
      RABBITMQ_DEFAULT_USER: outbox
      RABBITMQ_DEFAULT_PASS: outbox
    ports: ["127.0.0.1:5672:5672", "127.0.0.1:15672:15672"]
    volumes: ["rabbitmq:/var/lib/rabbitmq"]

  relay-mysql:
    <<: *relay
    profiles: [mysql]
    environment:
      OUTBOX_DATABASE__URL: mysql://outbox:outbox@mysql/outbox
      OUTBOX_BROKER__URL: amqp://outbox:outbox@rabbitmq
      OUTBOX_HTTP__TOKEN: outbox
    ports: ["127.0.0.1:9673:9672"]
    depends_on: [mysql, rabbitmq]

  mysql:
    image: mysql:8.4
    profiles: [mysql]
    environment:
      MYSQL_DATABASE: outbox
      MYSQL_USER: outbox
      MYSQL_PASSWORD: outbox
      MYSQL_RANDOM_ROOT_PASSWORD: "yes"
    ports: ["127.0.0.1:3306:3306"]
    volumes: ["mysql:/var/lib/mysql"]

volumes:
  postgres:
  rabbitmq:
  mysql:
