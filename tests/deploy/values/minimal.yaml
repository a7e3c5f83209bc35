image: { repository: outbox-relay }
secrets:
  databaseUrl: { name: relay }
  brokerUrl: { name: relay }
  token: { name: relay }
