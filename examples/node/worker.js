// Usage: node worker.js QUEUE
//
// Works an inbox on MySQL or MariaDB: adds each order to its customer's balance, once and in order.
import console from "node:console";
import process from "node:process";
import { setTimeout as sleep } from "node:timers/promises";
import mysql from "mysql2/promise";

const PAUSE_MS = 200;

/** @typedef {mysql.RowDataPacket & {id: string, content: string}} Row */

/**
 * @param {mysql.Connection} database
 * @param {string} content
 * @returns {Promise<void>}
 */
async function charge(database, content) {
  const order = JSON.parse(content);
  await database.execute(
    "INSERT INTO balances (customer, owed_cents) VALUES (?, ?) ON DUPLICATE KEY UPDATE owed_cents = owed_cents + ?",
    [order.customer, order.total_cents, order.total_cents],
  );
}

/**
 * @param {mysql.Connection} database
 * @param {string} queue
 * @returns {Promise<Row | undefined>}
 */
async function take(database, queue) {
  // A procedure answers with a list of results, of which the first has the row.
  const [results] = await database.query("CALL rabbitmq_receive_record_take(?)", [queue]);
  return /** @type {Row[][]} */ (results)[0][0];
}

/**
 * Tells whether there was one. It commits either way, since `take` may have parked or skipped others.
 * @param {mysql.Connection} database
 * @param {string} queue
 * @returns {Promise<boolean>}
 */
async function workOneRow(database, queue) {
  await database.beginTransaction();
  const row = await take(database, queue);
  if (row) {
    await database.query("SAVEPOINT before_work");
    try {
      await charge(database, row.content);
      await database.query("CALL rabbitmq_receive_record_finish(?)", [row.id]);
    } catch (error) {
      console.error(`row ${row.id} failed:`, error);
      // A deadlock has ended the whole transaction, so then this throws too, and no attempt is counted.
      await database.query("ROLLBACK TO SAVEPOINT before_work");
      await database.query("CALL rabbitmq_receive_record_fail(?, ?)", [row.id, String(error)]);
    }
  }
  await database.commit();
  return row !== undefined;
}

// An id can be larger than a JavaScript number holds exactly.
const database = await mysql.createConnection({
  uri: process.env.MYSQL_URL,
  supportBigNumbers: true,
  bigNumberStrings: true,
});
// Under the default, a worker also locks the gaps between rows, and so can hold up the inbox.
await database.query("SET SESSION TRANSACTION ISOLATION LEVEL READ COMMITTED");
while (true) {
  try {
    if (await workOneRow(database, process.argv[2])) continue;
  } catch (error) {
    // Such as a deadlock; the row comes again. Without a connection the rollback throws, and ends the worker.
    console.error("rolling back:", error);
    await database.rollback();
  }
  await sleep(PAUSE_MS);
}
