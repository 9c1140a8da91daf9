"""Panels about dead letters, for pages that other apps own."""

from typing import Any

from django import template

from dlq.models import KillSwitch

register = template.Library()


@register.inclusion_tag("dlq/switch_notice.html")
def kill_switch_notice() -> dict[str, Any]:
    return {"switch": KillSwitch.objects.first()}


@register.simple_tag
def group_entries(group: Any) -> str:
    return ""
