# For `promtool test rules`. Each test has a series that fires, and near misses that must stay quiet.
rule_files: [../../deploy/helm/alerts.yaml]
evaluation_interval: 1m

tests:
  - name: a resend backlog fires if it keeps growing, also across a failover
    interval: 1m
    input_series:
      - { series: 'outbox_resend_backlog_rows{job="outbox-relay", outbox="growing", instance="a"}', values: 0+10x19 stale }
      - { series: 'outbox_resend_backlog_rows{job="outbox-relay", outbox="growing", instance="b"}', values: _x21 210+10x9 }
      - { series: 'outbox_resend_backlog_rows{job="outbox-relay", outbox="steady"}', values: 500x30 }
      - { series: 'outbox_resend_backlog_rows{job="outbox-relay", outbox="draining"}', values: 500-10x30 }
      - { series: 'outbox_resend_backlog_rows{job="outbox-relay", outbox="jumped"}', values: 0x21 500x8 }
    alert_rule_test:
      - { alertname: OutboxResendBacklogGrowing, eval_time: 20m }
      - alertname: OutboxResendBacklogGrowing
        eval_time: 30m
        exp_alerts:
          - exp_labels: { severity: warning, job: outbox-relay, outbox: growing }
            exp_annotations:
              summary: "Outbox growing: 300 rows await another try, and their number keeps growing."
              command: outbox-relay doctor --outbox growing

  - name: an old row fires if it stays
    interval: 1m
    input_series:
      - { series: 'outbox_oldest_pending_seconds{job="outbox-relay", outbox="stuck"}', values: 0+60x10 }
      - { series: 'outbox_oldest_pending_seconds{job="outbox-relay", outbox="busy"}', values: 290x10 }
      - { series: 'outbox_oldest_pending_seconds{job="outbox-relay", outbox="replayed"}', values: 0x9 9000 }
    alert_rule_test:
      - { alertname: OutboxOldestRowTooOld, eval_time: 8m }
      - alertname: OutboxOldestRowTooOld
        eval_time: 10m
        exp_alerts:
          - exp_labels: { severity: critical, job: outbox-relay, outbox: stuck }
            exp_annotations:
              summary: "Outbox stuck: a row has waited for 10m 0s."
              command: outbox-relay doctor --outbox stuck

  - name: a stall fires if it stays, also as the lease changes hands
    interval: 1m
    input_series:
      - { series: 'outbox_stalled{job="outbox-relay", outbox="stuck", instance="a"}', values: 0 0 1 0 0 }
      - { series: 'outbox_stalled{job="outbox-relay", outbox="stuck", instance="b"}', values: 0 0 0 1 1 }
      - { series: 'outbox_stalled{job="outbox-relay", outbox="recovered"}', values: 0 0 1 0 0 }
    alert_rule_test:
      - { alertname: OutboxStalled, eval_time: 2m }
      - alertname: OutboxStalled
        eval_time: 3m
        exp_alerts:
          - exp_labels: { severity: critical, job: outbox-relay, outbox: stuck }
            exp_annotations:
              summary: "Outbox stuck: rows are due, and nothing moves."
              command: outbox-relay doctor --outbox stuck

  - name: a leader without backlog gauges fires, but not a standby or a slow first count
    interval: 1m
    input_series:
      - { series: 'outbox_leader{job="outbox-relay", outbox="blind"}', values: 1x10 }
      - { series: 'outbox_backlog_rows{job="outbox-relay", outbox="blind", state="unsent"}', values: 5 5 stale }
      - { series: 'outbox_leader{job="outbox-relay", outbox="slow"}', values: 0 0 0 1x7 }
      - { series: 'outbox_backlog_rows{job="outbox-relay", outbox="slow", state="unsent"}', values: _x5 9x5 }
      - { series: 'outbox_leader{job="outbox-relay", outbox="unled"}', values: 0x10 }
    alert_rule_test:
      - { alertname: OutboxBacklogUnknown, eval_time: 4m }
      - alertname: OutboxBacklogUnknown
        eval_time: 5m
        exp_alerts:
          - exp_labels: { severity: critical, job: outbox-relay, outbox: blind }
            exp_annotations:
              summary: "Outbox blind: the leader cannot count the backlog."
              command: outbox-relay doctor --outbox blind

  - name: unwritable rows fire if they stay
    interval: 1m
    input_series:
      - { series: 'outbox_unwritable_rows{job="outbox-relay", outbox="frozen"}', values: 2x10 }
      - { series: 'outbox_unwritable_rows{job="outbox-relay", outbox="locked"}', values: 1 1 0x8 }
    alert_rule_test:
      - { alertname: OutboxUnwritableRows, eval_time: 4m }
      - alertname: OutboxUnwritableRows
        eval_time: 5m
        exp_alerts:
          - exp_labels: { severity: warning, job: outbox-relay, outbox: frozen }
            exp_annotations:
              summary: "Outbox frozen: the database does not let the relay change 2 row(s)."
              command: outbox-relay doctor --outbox frozen

  - name: dead rows fire until they are replayed, also in the gap of a failover
    interval: 1m
    input_series:
      - { series: 'outbox_backlog_rows{job="outbox-relay", outbox="eu", state="dead"}', values: 0 2 2 stale 2 0 }
      - { series: 'outbox_backlog_rows{job="outbox-relay", outbox="us", state="dead"}', values: 0x5 }
      - { series: 'outbox_backlog_rows{job="outbox-relay", outbox="us", state="unsent"}', values: 900x5 }
    alert_rule_test:
      - alertname: OutboxDeadRows
        eval_time: 3m
        exp_alerts:
          - exp_labels: { severity: warning, job: outbox-relay, outbox: eu }
            exp_annotations:
              summary: "Outbox eu: 2 dead row(s) wait for a replay or a discard."
              command: outbox-relay list --state dead --outbox eu
      - { alertname: OutboxDeadRows, eval_time: 5m }

  - name: an overdue receipt fires for its queue, also across a failover, but not for a loss that is repaired
    interval: 1m
    input_series:
      - { series: 'outbox_oldest_awaited_seconds{job="outbox-relay", outbox="eu", queue="billing", instance="a"}', values: 0+60x7 stale }
      - { series: 'outbox_oldest_awaited_seconds{job="outbox-relay", outbox="eu", queue="billing", instance="b"}', values: _x9 540 600 }
      - { series: 'outbox_oldest_awaited_seconds{job="outbox-relay", outbox="eu", queue="busy"}', values: 290x10 }
      - { series: 'outbox_oldest_awaited_seconds{job="outbox-relay", outbox="eu", queue="repaired"}', values: 0x2 60+60x6 0 }
    alert_rule_test:
      - { alertname: OutboxReceiptOverdue, eval_time: 8m }
      - alertname: OutboxReceiptOverdue
        eval_time: 10m
        exp_alerts:
          - exp_labels: { severity: critical, job: outbox-relay, outbox: eu, queue: billing }
            exp_annotations:
              summary: "Outbox eu: queue billing has owed a receipt for 10m 0s."
              command: outbox-relay doctor --outbox eu

  - name: unrepaired rows fire until they are settled, also in the gap of a failover
    interval: 1m
    input_series:
      - { series: 'outbox_unrepaired_rows{job="outbox-relay", outbox="eu", queue="billing"}', values: 0 2 2 stale 2 0 }
      - { series: 'outbox_unrepaired_rows{job="outbox-relay", outbox="eu", queue="slow"}', values: 0x5 }
      - { series: 'outbox_awaiting_receipt_rows{job="outbox-relay", outbox="eu", queue="slow"}', values: 900x5 }
    alert_rule_test:
      - alertname: OutboxUnrepairedRows
        eval_time: 3m
        exp_alerts:
          - exp_labels: { severity: critical, job: outbox-relay, outbox: eu, queue: billing }
            exp_annotations:
              summary: "Outbox eu: 2 row(s) have no receipt from queue billing, and their repairs have ended."
              command: outbox-relay list --unrepaired billing --outbox eu
      - { alertname: OutboxUnrepairedRows, eval_time: 5m }

  - name: failing receipts fire on either side if they last, and no other task does
    interval: 1m
    input_series:
      - { series: 'outbox_task_failing{job="outbox-relay", outbox="eu", task="receipts", instance="a"}', values: 1x5 }
      - { series: 'outbox_task_failing{job="outbox-relay", outbox="eu", task="receipts", instance="b"}', values: 0x5 }
      - { series: 'outbox_task_failing{job="outbox-relay", outbox="us", task="receipts"}', values: 1 1 0 1 1 1 }
      - { series: 'outbox_task_failing{job="outbox-relay", outbox="us", task="retention"}', values: 1x5 }
      - { series: 'outbox_inbox_task_failing{job="outbox-relay", queue="bad", task="receipts"}', values: 1x5 }
      - { series: 'outbox_inbox_task_failing{job="outbox-relay", queue="good", task="receipts"}', values: 1 1 0 1 1 1 }
      - { series: 'outbox_inbox_task_failing{job="outbox-relay", queue="good", task="retention"}', values: 1x5 }
    alert_rule_test:
      - { alertname: OutboxReceiptsFailing, eval_time: 4m }
      - { alertname: InboxReceiptsFailing, eval_time: 4m }
      - alertname: OutboxReceiptsFailing
        eval_time: 5m
        exp_alerts:
          - exp_labels: { severity: warning, job: outbox-relay, outbox: eu }
            exp_annotations:
              summary: "Outbox eu: the leader cannot read receipts, or cannot send repairs or replays."
              command: outbox-relay doctor --outbox eu
      - alertname: InboxReceiptsFailing
        eval_time: 5m
        exp_alerts:
          - exp_labels: { severity: warning, job: outbox-relay, queue: bad }
            exp_annotations:
              summary: "Inbox bad: an instance cannot send receipts, so its senders will repeat messages. Its log has the cause."
              command: outbox-relay doctor

  - name: no leader fires if all stand by or all are gone, but not for a failover or a removed outbox
    interval: 1m
    input_series:
      - { series: 'outbox_leader{job="outbox-relay", outbox="idle", instance="a"}', values: 0x20 }
      - { series: 'outbox_leader{job="outbox-relay", outbox="idle", instance="b"}', values: 0x20 }
      - { series: 'outbox_leader{job="another", outbox="idle"}', values: 1x20 }
      - { series: 'outbox_leader{job="outbox-relay", outbox="gone"}', values: 1 stale }
      - { series: 'outbox_leader{job="outbox-relay", outbox="removed", instance="a"}', values: 1 stale }
      - { series: 'outbox_reload_failed{job="outbox-relay", instance="a"}', values: 0x20 }
      - { series: 'outbox_leader{job="outbox-relay", outbox="led", instance="a"}', values: 1x20 }
      - { series: 'outbox_leader{job="outbox-relay", outbox="led", instance="b"}', values: 0x20 }
      - { series: 'outbox_leader{job="outbox-relay", outbox="failing-over"}', values: 1x19 0 }
    alert_rule_test:
      - alertname: OutboxNoLeader
        eval_time: 20m
        exp_alerts:
          - exp_labels: { severity: critical, job: outbox-relay, outbox: idle }
            exp_annotations:
              summary: "Outbox idle: no instance leads, so nothing is published."
              command: outbox-relay doctor --outbox idle
          - exp_labels: { severity: critical, job: outbox-relay, outbox: gone }
            exp_annotations:
              summary: "Outbox gone: no instance leads, so nothing is published."
              command: outbox-relay doctor --outbox gone
      - { alertname: OutboxRelayAbsent, eval_time: 20m }

  - name: a relay that was never scraped fires
    interval: 1m
    input_series:
      - { series: 'outbox_leader{job="another", outbox="default"}', values: 1x10 }
    alert_rule_test:
      - { alertname: OutboxRelayAbsent, eval_time: 4m }
      - alertname: OutboxRelayAbsent
        eval_time: 10m
        exp_alerts:
          - exp_labels: { severity: critical, job: outbox-relay }
            exp_annotations:
              summary: "Job outbox-relay: no relay is running, or none is scraped."
              command: outbox-relay doctor

  - name: trouble with a server fires if it lasts
    interval: 1m
    input_series:
      - { series: 'outbox_broker_blocked{job="outbox-relay", outbox="eu", instance="a"}', values: 1x5 }
      - { series: 'outbox_broker_blocked{job="outbox-relay", outbox="eu", instance="b"}', values: 0x5 }
      - { series: 'outbox_broker_blocked{job="outbox-relay", outbox="us"}', values: 0x4 1 }
      - { series: 'outbox_broker_up{job="outbox-relay", outbox="eu"}', values: 0x5 }
      - { series: 'outbox_broker_up{job="outbox-relay", outbox="us", instance="a"}', values: 0x5 }
      - { series: 'outbox_broker_up{job="outbox-relay", outbox="us", instance="b"}', values: 1x4 0 }
      - { series: 'outbox_database_up{job="outbox-relay", outbox="eu", instance="a"}', values: 0x5 }
      - { series: 'outbox_database_up{job="outbox-relay", outbox="eu", instance="b"}', values: 1x5 }
      - { series: 'outbox_database_up{job="outbox-relay", outbox="us"}', values: 1x4 0 }
    alert_rule_test:
      - alertname: OutboxBrokerBlocked
        eval_time: 5m
        exp_alerts:
          - exp_labels: { severity: critical, job: outbox-relay, outbox: eu }
            exp_annotations:
              summary: "Outbox eu: a memory or disk alarm in RabbitMQ blocks publishing."
              command: outbox-relay doctor --outbox eu
      - alertname: OutboxBrokerDown
        eval_time: 5m
        exp_alerts:
          - exp_labels: { severity: critical, job: outbox-relay, outbox: eu }
            exp_annotations:
              summary: "Outbox eu: no instance is connected to RabbitMQ."
              command: outbox-relay doctor --outbox eu
      - alertname: OutboxDatabaseDown
        eval_time: 5m
        exp_alerts:
          - exp_labels: { severity: critical, job: outbox-relay, outbox: eu }
            exp_annotations:
              summary: "Outbox eu: an instance cannot use the database."
              command: outbox-relay doctor --outbox eu

  - name: inbox trouble fires, and a relay with only inboxes is not absent
    interval: 1m
    input_series:
      - { series: 'outbox_inbox_subscribed{job="outbox-relay", queue="bad"}', values: 0x4 1x25 }
      - { series: 'outbox_inbox_database_up{job="outbox-relay", queue="bad"}', values: 1x4 0x25 }
      - { series: 'outbox_inbox_subscribed{job="outbox-relay", queue="good", instance="a"}', values: 0x30 }
      - { series: 'outbox_inbox_database_up{job="outbox-relay", queue="good", instance="a"}', values: 1x30 }
      - { series: 'outbox_inbox_subscribed{job="outbox-relay", queue="good", instance="b"}', values: 1x30 }
      - { series: 'outbox_inbox_database_up{job="outbox-relay", queue="good", instance="b"}', values: 1x30 }
      - { series: 'outbox_inbox_held_messages{job="outbox-relay", queue="bad"}', values: 3x7 }
      - { series: 'outbox_inbox_held_messages{job="outbox-relay", queue="good"}', values: 0x6 1 }
      - { series: 'outbox_inbox_dead_letters{job="outbox-relay", queue="bad"}', values: 0x4 51x20 0x5 }
      - { series: 'outbox_inbox_dead_letters{job="outbox-relay", queue="good"}', values: 0x30 }
    alert_rule_test:
      - alertname: InboxNotConsuming
        eval_time: 7m
        exp_alerts:
          - exp_labels: { severity: critical, job: outbox-relay, queue: bad }
            exp_annotations:
              summary: "Inbox bad: no instance is storing its messages."
              command: outbox-relay doctor
      - alertname: InboxMessagesHeld
        eval_time: 7m
        exp_alerts:
          - exp_labels: { severity: warning, job: outbox-relay, queue: bad }
            exp_annotations:
              summary: "Inbox bad: 3 message(s) can be neither stored nor dead-lettered."
              command: outbox-relay doctor
      - alertname: InboxDeadLetters
        eval_time: 7m
        exp_alerts:
          - exp_labels: { severity: warning, job: outbox-relay, queue: bad }
            exp_annotations:
              summary: "Inbox bad: 51 message(s) are in its dead-letter queue."
              command: outbox-relay dlq list bad
      - { alertname: InboxDeadLetters, eval_time: 30m }
      - { alertname: OutboxRelayAbsent, eval_time: 30m }

  - name: an inbox's stall fires if it stays on any instance
    interval: 1m
    input_series:
      - { series: 'outbox_inbox_stalled{job="outbox-relay", queue="stuck", instance="a"}', values: 0 0 1 1 }
      - { series: 'outbox_inbox_stalled{job="outbox-relay", queue="stuck", instance="b"}', values: 0x3 }
      - { series: 'outbox_inbox_stalled{job="outbox-relay", queue="recovered"}', values: 0 0 1 0 }
    alert_rule_test:
      - { alertname: InboxStalled, eval_time: 2m }
      - alertname: InboxStalled
        eval_time: 3m
        exp_alerts:
          - exp_labels: { severity: critical, job: outbox-relay, queue: stuck }
            exp_annotations:
              summary: "Inbox stuck: an instance cannot get messages into the table."
              command: outbox-relay doctor

  - name: an old unprocessed row fires if it stays, also as another instance takes over the count
    interval: 1m
    input_series:
      - { series: 'outbox_inbox_oldest_unprocessed_seconds{job="outbox-relay", queue="stuck", instance="a"}', values: 0+60x7 stale }
      - { series: 'outbox_inbox_oldest_unprocessed_seconds{job="outbox-relay", queue="stuck", instance="b"}', values: _x9 540 600 }
      - { series: 'outbox_inbox_oldest_unprocessed_seconds{job="outbox-relay", queue="busy", instance="a"}', values: 290x10 }
      - { series: 'outbox_inbox_oldest_unprocessed_seconds{job="outbox-relay", queue="busy", instance="b"}', values: 290x10 }
      - { series: 'outbox_inbox_oldest_unprocessed_seconds{job="outbox-relay", queue="retried"}', values: 0x9 9000 }
    alert_rule_test:
      - { alertname: InboxBacklogOld, eval_time: 8m }
      - alertname: InboxBacklogOld
        eval_time: 10m
        exp_alerts:
          - exp_labels: { severity: critical, job: outbox-relay, queue: stuck }
            exp_annotations:
              summary: "Inbox stuck: a row has been unprocessed for 10m 0s."
              command: outbox-relay inbox list --queue stuck

  - name: an inbox without backlog gauges fires, but not if another instance counts or the database is down
    interval: 1m
    input_series:
      - { series: 'outbox_inbox_database_up{job="outbox-relay", queue="blind"}', values: 1x10 }
      - { series: 'outbox_inbox_backlog_rows{job="outbox-relay", queue="blind", state="ready"}', values: 5 5 stale }
      - { series: 'outbox_inbox_database_up{job="outbox-relay", queue="shared", instance="a"}', values: 1x10 }
      - { series: 'outbox_inbox_database_up{job="outbox-relay", queue="shared", instance="b"}', values: 1x10 }
      - { series: 'outbox_inbox_backlog_rows{job="outbox-relay", queue="shared", instance="b", state="ready"}', values: 0x10 }
      - { series: 'outbox_inbox_database_up{job="outbox-relay", queue="down"}', values: 0x10 }
    alert_rule_test:
      - { alertname: InboxBacklogUnknown, eval_time: 4m }
      - alertname: InboxBacklogUnknown
        eval_time: 5m
        exp_alerts:
          - exp_labels: { severity: critical, job: outbox-relay, queue: blind }
            exp_annotations:
              summary: "Inbox blind: no instance can count the backlog."
              command: outbox-relay doctor

  - name: an inbox's dead rows fire until they are cured, and count once though two instances export them
    interval: 1m
    input_series:
      - { series: 'outbox_inbox_backlog_rows{job="outbox-relay", queue="bad", instance="a", state="dead"}', values: 0 2 2 stale 2 0 }
      - { series: 'outbox_inbox_backlog_rows{job="outbox-relay", queue="bad", instance="b", state="dead"}', values: 0 2 2 stale }
      - { series: 'outbox_inbox_backlog_rows{job="outbox-relay", queue="good", state="dead"}', values: 0x5 }
      - { series: 'outbox_inbox_backlog_rows{job="outbox-relay", queue="good", state="retrying"}', values: 900x5 }
    alert_rule_test:
      - alertname: InboxDeadRows
        eval_time: 3m
        exp_alerts:
          - exp_labels: { severity: warning, job: outbox-relay, queue: bad }
            exp_annotations:
              summary: "Inbox bad: 2 dead row(s) wait for a retry or a skip."
              command: outbox-relay inbox list --state dead --queue bad
      - { alertname: InboxDeadRows, eval_time: 5m }

  - name: lost messages fire at once and for an hour, and a restart does not
    interval: 1m
    input_series:
      - { series: 'outbox_inbox_lost_total{job="outbox-relay", queue="restored", instance="a"}', values: 0 0 7x70 }
      - { series: 'outbox_inbox_lost_total{job="outbox-relay", queue="restored", instance="b"}', values: 0x72 }
      - { series: 'outbox_inbox_lost_total{job="outbox-relay", queue="restarted"}', values: 7 7 0x70 }
    alert_rule_test:
      - { alertname: InboxMessagesLost, eval_time: 1m }
      - alertname: InboxMessagesLost
        eval_time: 2m
        exp_alerts: &lost
          - exp_labels: { severity: critical, job: outbox-relay, queue: restored }
            exp_annotations:
              summary: "Inbox restored: the database has lost messages that were stored and acked. Have the senders replay them."
              command: outbox-relay doctor
      - { alertname: InboxMessagesLost, eval_time: 60m, exp_alerts: *lost }
      - { alertname: InboxMessagesLost, eval_time: 63m }

  - name: a topology gap fires for an hour, for the instance that noticed it
    interval: 1m
    input_series:
      - { series: 'outbox_topology_gaps_total{job="outbox-relay", instance="a"}', values: 0 0 1x70 }
      - { series: 'outbox_topology_gaps_total{job="outbox-relay", instance="b"}', values: 0x72 }
      - { series: 'outbox_topology_gaps_total{job="outbox-relay", instance="restarted"}', values: 3 3 0x70 }
    alert_rule_test:
      - { alertname: OutboxTopologyGap, eval_time: 1m }
      - alertname: OutboxTopologyGap
        eval_time: 2m
        exp_alerts: &gap
          - exp_labels: { severity: critical, job: outbox-relay, instance: a }
            exp_annotations:
              summary: "Instance a: a declared queue or exchange was deleted. For a queue without receipts, replay the messages of that time, which its log and its dashboard give."
              command: outbox-relay dashboard
      - { alertname: OutboxTopologyGap, eval_time: 60m, exp_alerts: *gap }
      - { alertname: OutboxTopologyGap, eval_time: 63m }

  - name: missing topology fires if it stays, and counts once though two instances see it
    interval: 1m
    input_series:
      - { series: 'outbox_topology_missing{job="outbox-relay", namespace="bad", instance="a"}', values: 0 2 2 2 0 }
      - { series: 'outbox_topology_missing{job="outbox-relay", namespace="bad", instance="b"}', values: 0 2 2 2 0 }
      - { series: 'outbox_topology_missing{job="outbox-relay", namespace="mended"}', values: 0 1 1 0 0 }
    alert_rule_test:
      - { alertname: OutboxTopologyMissing, eval_time: 2m }
      - alertname: OutboxTopologyMissing
        eval_time: 3m
        exp_alerts:
          - exp_labels: { severity: critical, job: outbox-relay, namespace: bad }
            exp_annotations:
              summary: "Job outbox-relay: 2 queue(s) or exchange(s) of the topology are missing, and the relay cannot declare them."
              command: outbox-relay doctor
      - { alertname: OutboxTopologyMissing, eval_time: 4m }

  - name: a stale primary fires if it stays on any instance
    interval: 1m
    input_series:
      - { series: 'outbox_stale_primaries{job="outbox-relay", outbox="split", instance="a"}', values: 0 1 1 }
      - { series: 'outbox_stale_primaries{job="outbox-relay", outbox="split", instance="b"}', values: 0x2 }
      - { series: 'outbox_stale_primaries{job="outbox-relay", outbox="switched"}', values: 0 1 0 }
      - { series: 'outbox_inbox_stale_primaries{job="outbox-relay", queue="split", instance="a"}', values: 0 1 1 }
      - { series: 'outbox_inbox_stale_primaries{job="outbox-relay", queue="split", instance="b"}', values: 0 1 1 }
      - { series: 'outbox_inbox_stale_primaries{job="outbox-relay", queue="switched"}', values: 0 1 0 }
    alert_rule_test:
      - { alertname: OutboxStalePrimary, eval_time: 1m }
      - { alertname: InboxStalePrimary, eval_time: 1m }
      - alertname: OutboxStalePrimary
        eval_time: 2m
        exp_alerts:
          - exp_labels: { severity: critical, job: outbox-relay, outbox: split }
            exp_annotations:
              summary: "Outbox split: 1 old primary host(s) still take writes, and rows written there are not sent."
              command: outbox-relay doctor --outbox split
      - alertname: InboxStalePrimary
        eval_time: 2m
        exp_alerts:
          - exp_labels: { severity: critical, job: outbox-relay, queue: split }
            exp_annotations:
              summary: "Inbox split: 1 old primary host(s) still take writes, and workers there get no new messages."
              command: outbox-relay doctor

  - name: a refused reload fires for its own instance, unless it is mended soon
    interval: 1m
    input_series:
      - { series: 'outbox_reload_failed{job="outbox-relay", instance="refused"}', values: 0 1x5 0 }
      - { series: 'outbox_reload_failed{job="outbox-relay", instance="mended"}', values: 0 1x3 0x2 }
      - { series: 'outbox_reload_failed{job="outbox-relay", instance="fine"}', values: 0x7 }
    alert_rule_test:
      - { alertname: OutboxReloadFailed, eval_time: 5m }
      - alertname: OutboxReloadFailed
        eval_time: 6m
        exp_alerts:
          - exp_labels: { severity: warning, job: outbox-relay, instance: refused }
            exp_annotations:
              summary: "Instance refused: its last reload was refused, so it runs on older settings, and may not start with the new ones. Its log and its dashboard have the cause."
              command: outbox-relay doctor
      - { alertname: OutboxReloadFailed, eval_time: 7m }

  - name: a needed restart fires for an instance that a rolling restart leaves out
    interval: 1m
    input_series:
      - { series: 'outbox_restart_needed{job="outbox-relay", instance="forgotten"}', values: 0 1x15 }
      - { series: 'outbox_restart_needed{job="outbox-relay", instance="restarted"}', values: 0 1x10 0x4 }
    alert_rule_test:
      - { alertname: OutboxRestartNeeded, eval_time: 15m }
      - alertname: OutboxRestartNeeded
        eval_time: 16m
        exp_alerts:
          - exp_labels: { severity: warning, job: outbox-relay, instance: forgotten }
            exp_annotations:
              summary: "Instance forgotten: a setting has changed that only a restart applies. Its log and its dashboard name it."
              command: outbox-relay dashboard
