// A test's own corner of the shared broker and of the shared PostgreSQL server.

import { randomUUID } from 'node:crypto';

import amqp from 'amqplib';
import postgres from 'postgres';

import { DEADLINE_MS, until } from './wait.js';

export const { TEST_AMQP_URL: brokerUrl, TEST_POSTGRES_URL: postgresUrl } = process.env;

export const uniqueName = () => `browser-${randomUUID().slice(0, 8)}`;

/** The queue is exclusive, so the broker deletes it however the test ends. */
export async function declareQueue(t, name) {
  const connection = await amqp.connect(brokerUrl);
  t.after(() => connection.close());
  const channel = await connection.createChannel();
  await channel.assertQueue(name, { exclusive: true, durable: false });
  const messages = [];
  await channel.consume(name, (message) => messages.push(message), { noAck: true });
  return {
    messages,
    received: (count) => until(`${count} messages in ${name}`, () => messages.length >= count && messages.map(({ content }) => String(content))),
  };
}

/** For an inbox to consume, so it cannot be exclusive. The broker deletes it once it is no longer used. */
export async function sharedQueue(t, name) {
  const connection = await amqp.connect(brokerUrl);
  t.after(() => connection.close());
  const channel = await connection.createChannel();
  await channel.assertQueue(name, { durable: true, expires: 2 * DEADLINE_MS });
  return { publish: (body, options) => channel.sendToQueue(name, Buffer.from(body), options) };
}

/**
 * A receiver, which consumes all and sends a receipt only when told to. The relay looks at its queue, so that cannot be
 * exclusive. Call `cleanUp` once the relay has ended, or it would declare its queue for receipts again.
 */
export async function startReceiver(queue) {
  const connection = await amqp.connect(brokerUrl);
  const channel = await connection.createChannel();
  await channel.assertQueue(queue, { durable: true, expires: 2 * DEADLINE_MS });
  const messages = [];
  await channel.consume(queue, (message) => messages.push(message), { noAck: true });
  const bodies = () => messages.map(({ content }) => String(content));
  const receiptQueue = ({ properties }) => properties.headers?.['x-outbox-receipt-to'];
  return {
    bodies,
    async sendReceipt(body) {
      const message = await until(`${body} in ${queue}`, () => messages[bodies().lastIndexOf(body)]);
      const receipt = { queue, received: [message.properties.headers['x-outbox-receipt']] };
      channel.sendToQueue(receiptQueue(message), Buffer.from(JSON.stringify(receipt)));
    },
    async cleanUp() {
      const names = new Set([queue, ...messages.map(receiptQueue).filter(Boolean)]);
      for (const name of names) await channel.deleteQueue(name);
      await connection.close();
    },
  };
}

/** A queue with a dead-letter queue, as the relay's topology would declare them. Both go once they are no longer used. */
export async function queueWithDeadLetters(t, name) {
  const connection = await amqp.connect(brokerUrl);
  t.after(() => connection.close());
  const channel = await connection.createChannel();
  const deadLetters = `${name}.dlq`;
  const expires = 3 * DEADLINE_MS;
  await channel.assertQueue(deadLetters, { expires, arguments: { 'x-queue-type': 'quorum' } });
  await channel.assertQueue(name, { expires, deadLetterExchange: '', deadLetterRoutingKey: deadLetters });
  return {
    publish: (body, options) => channel.sendToQueue(name, Buffer.from(body), options),
    depth: async () => (await channel.checkQueue(deadLetters)).messageCount,
  };
}

export async function deleteQueue(name) {
  const connection = await amqp.connect(brokerUrl);
  const channel = await connection.createChannel();
  await channel.deleteQueue(name).finally(() => connection.close());
}

/** Gives a table's name in a new schema, and what drops the schema. */
export async function postgresTable() {
  if (!postgresUrl) throw new Error("set TEST_POSTGRES_URL to a PostgreSQL server's URL");
  const sql = postgres(postgresUrl, { max: 1, onnotice: () => {} });
  const schema = uniqueName().replace('-', '_');
  await sql`CREATE SCHEMA ${sql(schema)}`;
  return { table: `${schema}.outbox`, drop: () => sql`DROP SCHEMA ${sql(schema)} CASCADE`.finally(() => sql.end()) };
}
