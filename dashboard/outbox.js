// What is particular to an outbox's page.

import { Throughput } from './backlog.js';
import { outboxEntry } from './entries.js';
import { h, html } from './html.js';
import { outboxActions, pauseButton } from './outbox-actions.js';
import { receiversCard } from './receivers.js';
import { Replays } from './replays.js';
import { OUTBOX_STATES } from './states.js';
import { StatusWatch } from './status.js';
import { Table } from './table.js';
import { tablePage } from './table-page.js';
import { View } from './view.js';

/**
 * @import { BrokerState, Outbox, OutboxStatus } from './api.js'
 * @import { Light } from './verdict.js'
 */

/** @extends {View<import('./table.js').PageProps<Outbox>>} */
export class OutboxPage extends View {
  /** @type {Table} */
  #table = new Table(this, OUTBOX_STATES);
  #throughput = new Throughput('Delivered');
  /** @type {StatusWatch<OutboxStatus>} */
  #status = new StatusWatch(this, this.#table, {
    oldestSeconds: (status) => status.oldest_pending_seconds,
    // Unsent and awaited rows change all the time.
    listedFigures: ({ dead, resend, held, paused, to_replay, receivers = [] }) => {
      const missing = receivers.flatMap(({ lost, unrepaired }) => [lost, unrepaired]);
      return [dead, resend, held, paused, to_replay > 0, ...missing];
    },
    onReading: (status) => {
      const report = status?.leader_report;
      this.#throughput.add(report ? { by: status.leader, total: report.delivered, at: report.at } : null);
    },
  });

  componentDidUpdate() {
    this.#status.followOverview();
  }

  render() {
    const { relay, listed } = this.props;
    const table = this.#table;
    const status = this.#status;
    const own = status.freshen(listed);
    const known = own.status ?? status.last;
    const receivers = known?.receivers?.map(({ queue }) => queue) ?? [];
    const isStale = Boolean(relay.outage) || own.error !== null;
    const extra = html`
      ${receiversCard(table, known, isStale)}
      ${h(Replays, { table, isPaused: known?.paused ?? false })}`;
    return tablePage({
      relay,
      table,
      status,
      entry: outboxEntry(own, relay.overview.topology_gaps),
      lights: connections(own, status.current),
      throughput: this.#throughput,
      actions: outboxActions(table, receivers),
      hasReceivers: receivers.length > 0,
      removalNote: 'It may have been delivered and removed, since this outbox does not keep delivered rows.',
      control: table.canAct && known && pauseButton(table, known.paused),
      extra,
    });
  }
}

/**
 * @param {Outbox} own
 * @param {OutboxStatus | null} status
 * @returns {Record<string, Light>}
 */
function connections(own, status) {
  const isUsable = own.error === null && own.database_up && !own.database_error;
  /** @type {Light} */
  const leader = status?.leader ? ['good', own.leads ? 'This instance' : status.leader] : ['bad', 'None'];
  return {
    Database: isUsable ? ['good', 'Connected'] : ['bad', 'Not usable'],
    // It is the leader's connection that moves rows.
    Broker: brokerLight(own.status?.leader_report ?? own),
    Leader: status ? leader : ['unknown', 'Unknown'],
  };
}

/**
 * @param {BrokerState} broker
 * @returns {Light}
 */
function brokerLight({ broker_up, broker_blocked, broker_refused }) {
  if (!broker_up) return ['bad', broker_refused ? 'Login refused' : 'Unreachable'];
  return broker_blocked ? ['bad', 'Blocking'] : ['good', 'Connected'];
}
