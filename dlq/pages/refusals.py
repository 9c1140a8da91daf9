"""Showing a use case's refusal in a form, beside the field that it names."""

from django.forms import Form

from triage.problems import Problem


def refuse(form: Form, problem: Problem) -> None:
    name = problem.extra.get("field")
    if name in form.fields and not form[name].is_hidden:
        form.add_error(name, problem.detail.removeprefix(f"{name}: "))
    else:
        form.add_error(None, problem.detail)
