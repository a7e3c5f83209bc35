from django.db import models


class Order(models.Model):
    id = models.AutoField(primary_key=True)
    customer = models.TextField()
    total_cents = models.IntegerField()

    class Meta:
        db_table = "orders"
        managed = False  # The examples share schema.sql.


class OutboxMessage(models.Model):
    """The columns that an application writes, in each of which NULL means "not set".

    Django names every field in its INSERT and UPDATE. The relay's columns are left out, so that
    they get their defaults and a later save() cannot overwrite the state of a delivery.
    """

    id = models.BigAutoField(primary_key=True)
    exchange = models.CharField(max_length=255, null=True)
    routing_key = models.CharField(max_length=255, null=True)
    ordering_key = models.CharField(max_length=255, null=True)
    message_id = models.CharField(max_length=255, null=True)
    content = models.TextField(null=True)
    # Without null=True Django would write b"", which wins over content.
    content_bytes = models.BinaryField(null=True)
    headers = models.TextField(null=True)
    properties = models.TextField(null=True)
    deliver_at = models.DateTimeField(null=True)

    class Meta:
        db_table = "rabbitmq_send_record"
        managed = False  # `outbox-relay migrate` owns the table.
