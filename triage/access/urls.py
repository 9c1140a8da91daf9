from django.urls import path

from triage.access.views import login, passwords

urlpatterns = [
    path("login/", login.login, name="login"),
    path("logout/", login.logout, name="logout"),
    path("setup/<slug:secret>/", passwords.first_admin, name="setup"),
    path("password/forgot/", passwords.forgot, name="forgot-password"),
    path("password/set/<slug:secret>/", passwords.set_password, name="set-password"),
    path("account/", passwords.account, name="account"),
]
