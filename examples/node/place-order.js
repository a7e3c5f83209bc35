// Usage: node place-order.js CUSTOMER TOTAL_CENTS
import process from "node:process";
import pg from "pg";

/**
 * @param {pg.Pool} pool
 * @param {string} customer
 * @param {number} totalCents
 * @returns {Promise<void>}
 */
async function placeOrder(pool, customer, totalCents) {
  // Not pool.query, which may run each statement on another connection.
  const client = await pool.connect();
  try {
    await client.query("BEGIN");
    const { rows } = await client.query(
      "INSERT INTO orders (customer, total_cents) VALUES ($1, $2) RETURNING id, customer, total_cents",
      [customer, totalCents],
    );
    await client.query(
      `INSERT INTO rabbitmq_send_record (exchange, routing_key, ordering_key, content)
       VALUES ('orders', 'order.placed', $1, $2)`,
      [customer, JSON.stringify(rows[0])],
    );
    await client.query("COMMIT");
  } catch (error) {
    await client.query("ROLLBACK");
    throw error;
  } finally {
    client.release();
  }
}

const pool = new pg.Pool({ connectionString: process.env.DATABASE_URL });
try {
  await placeOrder(pool, process.argv[2], Number(process.argv[3]));
} finally {
  await pool.end();
}
