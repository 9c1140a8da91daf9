from decimal import ROUND_FLOOR, Decimal

from django import template

register = template.Library()


@register.filter
def percent(value: float, places: int = 3) -> str:
    """Rounded down, so that 100% means no failure at all and a missed target never looks met."""
    floored = Decimal(str(value)).quantize(Decimal(10) ** -places, ROUND_FLOOR)
    return f"{floored.normalize():,f}%"
