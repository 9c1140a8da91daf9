from django.apps import AppConfig


class DlqConfig(AppConfig):
    name = "dlq"

    def ready(self) -> None:
        from dlq import alerting
        from dlq.actions import restoring, services
        from dlq.alerting.runbook_subjects import RunbookSubjects
        from dlq.collecting.causes.scanning import rematched
        from dlq.entries import masking, merging, timeline
        from dlq.entries.queries import counts
        from dlq.policies import running
        from dlq.sources.discovery import patterns
        from dlq.sources.signals import entry_count_wanted, source_deleted
        from runbooks import subjects
        from triage.core import failovers
        from triage.errors.signals import attempts_handled, group_retitled, group_split, groups_merged
        from triage.stack import restores

        restores.going_live.connect(services.doubt_restored_entries)
        failovers.commits_in_doubt.connect(restoring.halt_after_failover)
        attempts_handled.connect(services.record_receipts)
        group_retitled.connect(services.retitle)
        groups_merged.connect(merging.move_merged)
        group_split.connect(merging.move_split)
        rematched.connect(running.judge_again)
        source_deleted.connect(patterns.remember_deleted)
        entry_count_wanted.connect(counts.of_any_state)
        alerting.register()
        subjects.provide(RunbookSubjects())
        masking.register()
        timeline.register()
