<?php

// Usage: php place_order.php CUSTOMER TOTAL_CENTS

declare(strict_types=1);

$placeOrder = function (PDO $database, string $customer, int $totalCents): void {
    $database->beginTransaction();
    try {
        $order = $database->prepare(
            'INSERT INTO orders (customer, total_cents) VALUES (?, ?) RETURNING id, customer, total_cents'
        );
        $order->execute([$customer, $totalCents]);
        $message = $database->prepare(
            "INSERT INTO rabbitmq_send_record (exchange, routing_key, ordering_key, content)
             VALUES ('orders', 'order.placed', ?, ?)"
        );
        $message->execute([$customer, json_encode($order->fetch(PDO::FETCH_ASSOC), JSON_THROW_ON_ERROR)]);
        $database->commit();
    } catch (Throwable $error) {
        // A failed commit has already ended the transaction.
        if ($database->inTransaction()) {
            $database->rollBack();
        }
        throw $error;
    }
};

$placeOrder(new PDO((string) getenv('PDO_DSN')), $argv[1], (int) $argv[2]);
