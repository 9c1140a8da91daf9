from django.urls import path

from triage.alerts.views import alerts, settings

urlpatterns = [
    path("metrics", alerts.metrics_page),
    path("alerts/", alerts.alert_list),
    path("alerts/banner/", alerts.banner),
    path("alerts/<int:alert_id>/", alerts.alert_page),
    path("alerts/<int:alert_id>/panel/", alerts.panel),
    path("alerts/<int:alert_id>/acknowledge/", alerts.acknowledge),
    path("alerts/<int:alert_id>/do/<str:button>/", alerts.follow_button),
    path("rules/", settings.rule_list),
    path("rules/new/", settings.edit_rule),
    path("rules/<int:rule_id>/", settings.edit_rule),
    path("rules/<int:rule_id>/delete/", settings.delete_rule),
    path("channels/", settings.channel_list),
    path("channels/new/", settings.edit_channel),
    path("channels/<int:channel_id>/", settings.edit_channel),
    path("channels/<int:channel_id>/test/", settings.send_test),
    path("channels/<int:channel_id>/delete/", settings.delete_channel),
    path("silences/", settings.silence_list),
    path("silences/<int:silence_id>/end/", settings.end_silence),
]
