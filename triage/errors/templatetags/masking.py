from django import template

from triage.errors import policy

register = template.Library()


@register.filter
def masked(text: str) -> str:
    """For a sender's text that is stored as it came because it is also used, such as a release or an origin."""
    return policy.masker().text(text)
