# Prometheus alert rules, for a scrape job named outbox-relay. The Helm chart ships this same file.
#
# Only one instance exports the backlog gauges. last_over_time bridges the gap of a failover, which
# would otherwise resolve an alert and restart its clock. An inbox whose table is not yet migrated
# has them from every instance, so they are never summed.
groups:
  - name: outbox-relay
    rules:
      - alert: OutboxResendBacklogGrowing
        # A single jump shows for ten minutes only, and so stays quiet.
        expr: |
          max by (namespace, job, outbox) (last_over_time(outbox_resend_backlog_rows{job="outbox-relay"}[2m]))
          > max by (namespace, job, outbox) (last_over_time(outbox_resend_backlog_rows{job="outbox-relay"}[2m] offset 10m))
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "Outbox {{ $labels.outbox }}: {{ $value }} rows await another try, and their number keeps growing."
          command: outbox-relay doctor --outbox {{ $labels.outbox }}

      - alert: OutboxOldestRowTooOld
        expr: max by (namespace, job, outbox) (last_over_time(outbox_oldest_pending_seconds{job="outbox-relay"}[2m])) > 300
        for: 3m
        labels: { severity: critical }
        annotations:
          summary: "Outbox {{ $labels.outbox }}: a row has waited for {{ $value | humanizeDuration }}."
          command: outbox-relay doctor --outbox {{ $labels.outbox }}

      - alert: OutboxStalled
        expr: max by (namespace, job, outbox) (outbox_stalled{job="outbox-relay"}) == 1
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: "Outbox {{ $labels.outbox }}: rows are due, and nothing moves."
          command: outbox-relay doctor --outbox {{ $labels.outbox }}

      - alert: OutboxBacklogUnknown
        # Without the gauges, the alerts on age, dead rows and resends are blind.
        expr: |
          max by (namespace, job, outbox) (outbox_leader{job="outbox-relay"}) == 1
          unless on (namespace, job, outbox) outbox_backlog_rows{job="outbox-relay"}
        for: 3m
        labels: { severity: critical }
        annotations:
          summary: "Outbox {{ $labels.outbox }}: the leader cannot count the backlog."
          command: outbox-relay doctor --outbox {{ $labels.outbox }}

      - alert: OutboxUnwritableRows
        expr: max by (namespace, job, outbox) (outbox_unwritable_rows{job="outbox-relay"}) > 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "Outbox {{ $labels.outbox }}: the database does not let the relay change {{ $value }} row(s)."
          command: outbox-relay doctor --outbox {{ $labels.outbox }}

      - alert: OutboxDeadRows
        expr: max by (namespace, job, outbox) (last_over_time(outbox_backlog_rows{job="outbox-relay", state="dead"}[2m])) > 0
        labels: { severity: warning }
        annotations:
          summary: "Outbox {{ $labels.outbox }}: {{ $value }} dead row(s) wait for a replay or a discard."
          command: outbox-relay list --state dead --outbox {{ $labels.outbox }}

      - alert: OutboxReceiptOverdue
        # Five times the default relay.receipt_timeout, so that a loss which is repaired stays quiet.
        expr: max by (namespace, job, outbox, queue) (last_over_time(outbox_oldest_awaited_seconds{job="outbox-relay"}[2m])) > 300
        for: 3m
        labels: { severity: critical }
        annotations:
          summary: "Outbox {{ $labels.outbox }}: queue {{ $labels.queue }} has owed a receipt for {{ $value | humanizeDuration }}."
          command: outbox-relay doctor --outbox {{ $labels.outbox }}

      - alert: OutboxUnrepairedRows
        expr: max by (namespace, job, outbox, queue) (last_over_time(outbox_unrepaired_rows{job="outbox-relay"}[2m])) > 0
        labels: { severity: critical }
        annotations:
          summary: "Outbox {{ $labels.outbox }}: {{ $value }} row(s) have no receipt from queue {{ $labels.queue }}, and their repairs have ended."
          command: outbox-relay list --unrepaired {{ $labels.queue }} --outbox {{ $labels.outbox }}

      - alert: OutboxReceiptsFailing
        expr: max by (namespace, job, outbox) (outbox_task_failing{job="outbox-relay", task="receipts"}) == 1
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "Outbox {{ $labels.outbox }}: the leader cannot read receipts, or cannot send repairs or replays."
          command: outbox-relay doctor --outbox {{ $labels.outbox }}

      - alert: OutboxNoLeader
        # Looks back, so that an outbox whose instances have all gone is still named. An instance that still runs
        # has not gone, but has dropped the outbox in a reload.
        expr: |
          group by (namespace, job, outbox) (
            outbox_leader{job="outbox-relay"}
            or (
              last_over_time(outbox_leader{job="outbox-relay"}[1h])
              unless on (namespace, job, instance) outbox_reload_failed{job="outbox-relay"}
            )
          )
          unless on (namespace, job, outbox) outbox_leader{job="outbox-relay"} == 1
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: "Outbox {{ $labels.outbox }}: no instance leads, so nothing is published."
          command: outbox-relay doctor --outbox {{ $labels.outbox }}

      - alert: OutboxRelayAbsent
        expr: absent(outbox_leader{job="outbox-relay"}) and absent(outbox_inbox_subscribed{job="outbox-relay"})
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: "Job {{ $labels.job }}: no relay is running, or none is scraped."
          command: outbox-relay doctor

      - alert: OutboxBrokerBlocked
        expr: max by (namespace, job, outbox) (outbox_broker_blocked{job="outbox-relay"}) == 1
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: "Outbox {{ $labels.outbox }}: a memory or disk alarm in RabbitMQ blocks publishing."
          command: outbox-relay doctor --outbox {{ $labels.outbox }}

      - alert: OutboxBrokerDown
        expr: max by (namespace, job, outbox) (outbox_broker_up{job="outbox-relay"}) == 0
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: "Outbox {{ $labels.outbox }}: no instance is connected to RabbitMQ."
          command: outbox-relay doctor --outbox {{ $labels.outbox }}

      - alert: OutboxDatabaseDown
        # Any instance: a standby reads only the lease, and does not notice a failing outbox table.
        expr: min by (namespace, job, outbox) (outbox_database_up{job="outbox-relay"}) == 0
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: "Outbox {{ $labels.outbox }}: an instance cannot use the database."
          command: outbox-relay doctor --outbox {{ $labels.outbox }}

      - alert: OutboxStalePrimary
        # The old primary may take writes for a moment during a planned switchover.
        expr: max by (namespace, job, outbox) (outbox_stale_primaries{job="outbox-relay"}) > 0
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: "Outbox {{ $labels.outbox }}: {{ $value }} old primary host(s) still take writes, and rows written there are not sent."
          command: outbox-relay doctor --outbox {{ $labels.outbox }}

      - alert: OutboxTopologyGap
        # Only the instance that noticed the gap knows its span, so the alert names that instance.
        expr: increase(outbox_topology_gaps_total{job="outbox-relay"}[1h]) > 0
        labels: { severity: critical }
        annotations:
          summary: "Instance {{ $labels.instance }}: a declared queue or exchange was deleted. For a queue without receipts, replay the messages of that time, which its log and its dashboard give."
          command: outbox-relay dashboard

      - alert: OutboxTopologyMissing
        expr: max by (namespace, job) (outbox_topology_missing{job="outbox-relay"}) > 0
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: "Job {{ $labels.job }}: {{ $value }} queue(s) or exchange(s) of the topology are missing, and the relay cannot declare them."
          command: outbox-relay doctor

      - alert: OutboxReloadFailed
        # Each instance reloads on its own. The wait lets whoever reloads mend a typo.
        expr: outbox_reload_failed{job="outbox-relay"} == 1
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "Instance {{ $labels.instance }}: its last reload was refused, so it runs on older settings, and may not start with the new ones. Its log and its dashboard have the cause."
          command: outbox-relay doctor

      - alert: OutboxRestartNeeded
        # The wait leaves time for a rolling restart.
        expr: outbox_restart_needed{job="outbox-relay"} == 1
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "Instance {{ $labels.instance }}: a setting has changed that only a restart applies. Its log and its dashboard name it."
          command: outbox-relay dashboard

      - alert: InboxNotConsuming
        expr: |
          max by (namespace, job, queue) (
            outbox_inbox_subscribed{job="outbox-relay"} * outbox_inbox_database_up{job="outbox-relay"}
          ) == 0
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: "Inbox {{ $labels.queue }}: no instance is storing its messages."
          command: outbox-relay doctor

      - alert: InboxStalled
        # Any instance: the one that stalls may hold messages that no other gets.
        expr: max by (namespace, job, queue) (outbox_inbox_stalled{job="outbox-relay"}) == 1
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: "Inbox {{ $labels.queue }}: an instance cannot get messages into the table."
          command: outbox-relay doctor

      - alert: InboxStalePrimary
        expr: max by (namespace, job, queue) (outbox_inbox_stale_primaries{job="outbox-relay"}) > 0
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: "Inbox {{ $labels.queue }}: {{ $value }} old primary host(s) still take writes, and workers there get no new messages."
          command: outbox-relay doctor

      - alert: InboxMessagesLost
        expr: sum by (namespace, job, queue) (increase(outbox_inbox_lost_total{job="outbox-relay"}[1h])) > 0
        labels: { severity: critical }
        annotations:
          summary: "Inbox {{ $labels.queue }}: the database has lost messages that were stored and acked. Have the senders replay them."
          command: outbox-relay doctor

      - alert: InboxReceiptsFailing
        expr: max by (namespace, job, queue) (outbox_inbox_task_failing{job="outbox-relay", task="receipts"}) == 1
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "Inbox {{ $labels.queue }}: an instance cannot send receipts, so its senders will repeat messages. Its log has the cause."
          command: outbox-relay doctor

      - alert: InboxBacklogOld
        expr: max by (namespace, job, queue) (last_over_time(outbox_inbox_oldest_unprocessed_seconds{job="outbox-relay"}[2m])) > 300
        for: 3m
        labels: { severity: critical }
        annotations:
          summary: "Inbox {{ $labels.queue }}: a row has been unprocessed for {{ $value | humanizeDuration }}."
          command: outbox-relay inbox list --queue {{ $labels.queue }}

      - alert: InboxBacklogUnknown
        # Without the gauges, the alerts on age and dead rows are blind.
        expr: |
          max by (namespace, job, queue) (outbox_inbox_database_up{job="outbox-relay"}) == 1
          unless on (namespace, job, queue) outbox_inbox_backlog_rows{job="outbox-relay"}
        for: 3m
        labels: { severity: critical }
        annotations:
          summary: "Inbox {{ $labels.queue }}: no instance can count the backlog."
          command: outbox-relay doctor

      - alert: InboxDeadRows
        expr: max by (namespace, job, queue) (last_over_time(outbox_inbox_backlog_rows{job="outbox-relay", state="dead"}[2m])) > 0
        labels: { severity: warning }
        annotations:
          summary: "Inbox {{ $labels.queue }}: {{ $value }} dead row(s) wait for a retry or a skip."
          command: outbox-relay inbox list --state dead --queue {{ $labels.queue }}

      - alert: InboxMessagesHeld
        expr: sum by (namespace, job, queue) (outbox_inbox_held_messages{job="outbox-relay"}) > 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "Inbox {{ $labels.queue }}: {{ $value }} message(s) can be neither stored nor dead-lettered."
          command: outbox-relay doctor

      - alert: InboxDeadLetters
        expr: max by (namespace, job, queue) (last_over_time(outbox_inbox_dead_letters{job="outbox-relay"}[2m])) > 0
        labels: { severity: warning }
        annotations:
          summary: "Inbox {{ $labels.queue }}: {{ $value }} message(s) are in its dead-letter queue."
          command: outbox-relay dlq list {{ $labels.queue }}
