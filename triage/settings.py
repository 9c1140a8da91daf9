"""Django settings. What a deployment may change comes from the environment: see docs/reference/settings.md."""

from pathlib import Path
from urllib.parse import urlsplit

import environ

from triage.access.settings import *  # noqa: F403
from triage.core import logs
from triage.core.postgresql import database_settings
from triage.stack import locate

env = environ.Env()

SECRET_KEY = locate.secret_key()
BASE_URL = locate.base_url().rstrip("/")
REDIS_URL = locate.redis_url()
HEARTBEAT_URL = env.str("TRIAGE_HEARTBEAT_URL", default="").strip()
PROGRESS_FILE = env.str("TRIAGE_PROGRESS_FILE", default="").strip()
DATABASE_DISK_GB = float(env.str("TRIAGE_DATABASE_DISK_GB", default="").strip() or 0)
DEBUG = False
DEMO = env.bool("_TRIAGE_DEMO", default=False)  # set by `triage up --demo`, and not by people

_base = urlsplit(BASE_URL)
BASE_PATH = _base.path
ALLOWED_HOSTS = [
    _base.hostname,
    "localhost",
    "127.0.0.1",
    "[::1]",
    *env.list("TRIAGE_ALLOWED_HOSTS", default=[]),
]
CSRF_TRUSTED_ORIGINS = [f"{_base.scheme}://{_base.netloc}"]
if _base.scheme == "https":
    SESSION_COOKIE_SECURE = CSRF_COOKIE_SECURE = SECURE_SSL_REDIRECT = True
    SECURE_PROXY_SSL_HEADER = ("HTTP_X_FORWARDED_PROTO", "https")
    SECURE_REDIRECT_EXEMPT = ["^healthz$", "^readyz$"]
    if BASE_PATH:  # The host is shared, so its HSTS policy is not ours to set.
        SECURE_SSL_HOST = _base.netloc + BASE_PATH
        SILENCED_SYSTEM_CHECKS = ["security.W004"]
    else:
        SECURE_HSTS_SECONDS = 365 * 24 * 3600
        SECURE_HSTS_INCLUDE_SUBDOMAINS = SECURE_HSTS_PRELOAD = True
if BASE_PATH:  # A browser also sends the cookies of an installation at the top of the same host.
    SESSION_COOKIE_NAME = "triage_session" + BASE_PATH.replace("/", "_")
    CSRF_COOKIE_NAME = "triage_csrf" + BASE_PATH.replace("/", "_")

INSTALLED_APPS = [
    "django.contrib.auth",
    "django.contrib.contenttypes",
    "django.contrib.humanize",
    "django.contrib.messages",
    "django.contrib.postgres",
    "django.contrib.sessions",
    "django.contrib.staticfiles",
    "django_htmx",
    "django_tables2",
    "ninja",
    "runbooks",
    "triage.core",
    "triage.ui",
    "triage.access",
    "triage.alerts",
    "triage.budgets",
    "triage.errors",
    "triage.stack",
    "dlq",
    "dlq.search",
    "dlq.handover",
]

MIDDLEWARE = [
    "triage.core.base_path.BasePathMiddleware",
    "triage.core.middleware.Boundary",
    "django.middleware.security.SecurityMiddleware",
    "django.middleware.clickjacking.XFrameOptionsMiddleware",
    "django.middleware.csrf.CsrfViewMiddleware",
    "triage.core.middleware.BrowserMiddleware",
    "triage.stack.middleware.RefuseIntakeWhileInert",
]
BROWSER_MIDDLEWARE = [
    "whitenoise.middleware.WhiteNoiseMiddleware",
    "csp.middleware.CSPMiddleware",
    "django.contrib.sessions.middleware.SessionMiddleware",
    "django.middleware.common.CommonMiddleware",
    "django.contrib.auth.middleware.AuthenticationMiddleware",
    "django.contrib.messages.middleware.MessageMiddleware",
    "triage.ui.middleware.OldForms",
    "triage.access.submissions.SubmitOnce",
]

ROOT_URLCONF = "triage.urls"
WSGI_APPLICATION = "triage.wsgi.application"
API_ROUTERS = [
    "dlq.sources.api.router",
    "dlq.sources.connections_api.router",
    "dlq.sources.discovery.api.router",
    "dlq.sources.permissions.api.router",
    "dlq.files.api.router",
    "dlq.files.import_api.router",
    "dlq.configuration.api.router",
    "dlq.proof.api.router",
    "dlq.entries.api.router",
    "dlq.shapes.api.router",
    "dlq.repairs.api.router",
    "dlq.actions.api.router",
    "dlq.policies.api.router",
    "triage.errors.api.router",
    "triage.alerts.api.router",
    "triage.budgets.api.router",
    "triage.access.api.router",
]
SQL_AFTER_RESTORE = "dlq.actions.restoring.PAUSE_ACTIONS"

TEMPLATES = [
    {
        "BACKEND": "django.template.backends.django.DjangoTemplates",
        # The wheel carries this folder inside the `triage.ui` app, where APP_DIRS finds it.
        "DIRS": [Path(__file__).resolve().parent.parent / "templates"],
        "APP_DIRS": True,
        "OPTIONS": {
            "builtins": ["triage.core.base_path", "triage.ui.openings"],
            "context_processors": [
                "django.template.context_processors.request",
                "django.contrib.auth.context_processors.auth",
                "django.contrib.messages.context_processors.messages",
                *(["dlq.demo.views.context"] if DEMO else []),
            ],
        },
    }
]
STATIC_URL = f"{BASE_PATH}/static/"
WHITENOISE_STATIC_PREFIX = "/static/"
WHITENOISE_USE_FINDERS = True

DATABASES = {"default": database_settings(locate.database_url())}
_direct_url = env.str("TRIAGE_DIRECT_DATABASE_URL", default="").strip()
DIRECT_DATABASE = database_settings(_direct_url) if _direct_url and not locate.embeds_postgres() else None
# An answer must mean that it is on disk. Our queries are short and go by index, so they are not compiled.
DATABASE_SESSION = {
    "statement_timeout": "60s",
    "synchronous_commit": "on",
    "jit": "off",
    "random_page_cost": "1.1",
    "parallel_setup_cost": "20000",  # Starting workers takes longer than a page's query does.
}
DEFAULT_AUTO_FIELD = "django.db.models.BigAutoField"

CELERY_BROKER_URL = locate.celery_url()
CELERY_TASK_DEFAULT_QUEUE = "dlq-triage"
CELERY_TASK_IGNORE_RESULT = True
# A lost wake-up is covered by the sweep, so nobody waits for a Redis that is down.
CELERY_TASK_PUBLISH_RETRY = False
CELERY_BROKER_TRANSPORT_OPTIONS = {"socket_timeout": 5, "max_retries": 0}
CELERY_BROKER_CONNECTION_MAX_RETRIES = None
CELERY_BROKER_CONNECTION_RETRY_ON_STARTUP = True
# This cancels only tasks that acknowledge late, and we have none. Left unset, each loss of Redis logs a warning.
CELERY_WORKER_CANCEL_LONG_RUNNING_TASKS_ON_CONNECTION_LOSS = True
CELERY_WORKER_ENABLE_REMOTE_CONTROL = False
CELERY_WORKER_HIJACK_ROOT_LOGGER = False
CELERY_WORKER_PREFETCH_MULTIPLIER = 1

MAX_MESSAGE_BYTES = 32 * 2**20
DATA_UPLOAD_MAX_MEMORY_SIZE = 64 * 2**20
MAX_FILE_BYTES = 16 * 2**30  # of a file to import, which waits in the temporary folder
DATA_UPLOAD_MAX_NUMBER_FIELDS = 2_000

# How long a worker may be silent before another takes over its action. It must outlast one send.
LEASE_SECONDS = env.float("TRIAGE_LEASE_SECONDS", default=25)
# How long past its watch time a wave may wait for its consumer and its collector before it halts.
WATCH_PATIENCE_SECONDS = env.float("TRIAGE_WATCH_PATIENCE_SECONDS", default=300)

USE_I18N = False
USE_TZ = True
TIME_ZONE = "UTC"

LOGGING = logs.configure(env.str("TRIAGE_LOG_LEVEL", default="INFO"))
