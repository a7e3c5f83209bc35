-- One statement is one transaction, so this needs no BEGIN.
WITH placed AS (
    INSERT INTO orders (customer, total_cents)
    VALUES (:'customer', :'total_cents')
    RETURNING id, customer, total_cents
)

INSERT INTO rabbitmq_send_record (exchange, routing_key, ordering_key, content)
SELECT
    'orders' AS exchange,
    'order.placed' AS routing_key,
    placed.customer AS ordering_key,
    to_json(placed.*) AS content
FROM placed;
