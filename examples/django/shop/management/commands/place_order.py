import json
from typing import Any

from django.core.management.base import BaseCommand, CommandParser
from django.db import transaction
from django.forms import model_to_dict

from shop.models import Order, OutboxMessage


@transaction.atomic
def place_order(customer: str, total_cents: int) -> None:
    order = Order.objects.create(customer=customer, total_cents=total_cents)
    OutboxMessage.objects.create(
        exchange="orders",
        routing_key="order.placed",
        ordering_key=customer,
        content=json.dumps(model_to_dict(order)),
    )


class Command(BaseCommand):
    help = "Stores an order and its message in one transaction."

    def add_arguments(self, parser: CommandParser) -> None:
        parser.add_argument("customer")
        parser.add_argument("total_cents", type=int)

    def handle(self, *args: Any, **options: Any) -> None:
        place_order(options["customer"], options["total_cents"])
