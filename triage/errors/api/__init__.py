from ninja import Router

from triage.errors.api import events, groups, rules

router = Router()
for part in (events, groups, rules):
    router.add_router("", part.router)
