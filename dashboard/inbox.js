// What is particular to an inbox's page.

import { Throughput } from './backlog.js';
import { DeadLetters } from './dead-letters.js';
import { inboxEntry } from './entries.js';
import { count } from './format.js';
import { h } from './html.js';
import { inboxActions } from './inbox-actions.js';
import { INBOX_STATES } from './states.js';
import { StatusWatch } from './status.js';
import { Table } from './table.js';
import { tablePage } from './table-page.js';
import { View } from './view.js';

/**
 * @import { Inbox, InboxStatus } from './api.js'
 * @import { PageProps } from './table.js'
 * @import { Light } from './verdict.js'
 */

/** @extends {View<PageProps<Inbox>>} */
export class InboxPage extends View {
  /** @type {Table} */
  #table = new Table(this, INBOX_STATES);
  #throughput = new Throughput('Stored by this instance');
  /** @type {StatusWatch<InboxStatus>} */
  #status = new StatusWatch(this, this.#table, {
    oldestSeconds: (status) => status.oldest_unprocessed_seconds,
    // Ready rows change all the time.
    listedFigures: ({ dead, retrying, held }) => [dead, retrying, held],
  });

  componentDidMount() {
    this.#chartStored();
  }

  /** @param {PageProps<Inbox>} before */
  componentDidUpdate(before) {
    this.#status.followOverview();
    if (before.listed !== this.props.listed) this.#chartStored();
  }

  #chartStored() {
    this.#throughput.add({ by: null, total: this.props.listed.stored, at: performance.now() / 1000 });
    this.redraw();
  }

  render() {
    const { relay, listed } = this.props;
    const table = this.#table;
    const status = this.#status;
    const own = status.freshen(listed);
    const isStale = Boolean(relay.outage) || own.error !== null;
    return tablePage({
      relay,
      table,
      status,
      entry: inboxEntry(own, relay.overview.topology_gaps),
      lights: connections(own),
      throughput: this.#throughput,
      actions: inboxActions(table),
      removalNote: 'It may have been processed and removed, since this inbox does not keep processed rows.',
      extra: h(DeadLetters, { table, status: own.status ?? status.last, isStale }),
    });
  }
}

/**
 * @param {Inbox} own
 * @returns {Record<string, Light>}
 */
function connections({ error, database_up, database_error, subscribed, broker_refused, status }) {
  const instances = status?.instances ?? null;
  return {
    Database: error === null && database_up && !database_error ? ['good', 'Connected'] : ['bad', 'Not usable'],
    Queue: subscribed ? ['good', 'Subscribed'] : ['bad', broker_refused ? 'Login refused' : 'Not subscribed'],
    Instances: instances === null ? ['unknown', 'Unknown'] : [instances > 0 ? 'good' : 'bad', count(instances)],
  };
}
