import os

from django.core.wsgi import get_wsgi_application

from triage.errors.intake.shortcut import Shortcut

os.environ.setdefault("DJANGO_SETTINGS_MODULE", "triage.settings")
application = Shortcut(get_wsgi_application())
