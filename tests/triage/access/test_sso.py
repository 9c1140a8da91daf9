"""Single sign-on against an OpenID provider on loopback."""

import socket

import pytest
import requests
from django.contrib.sessions.models import Session
from django.test import Client
from django.utils import timezone
from joserfc import jwt

from tests.servers.forms import form_in
from tests.triage.access.provider import CLIENT_ID, CLIENT_SECRET, Provider, new_key
from triage.access import tokens
from triage.access.models import AuditRecord, User
from triage.access.roles import Role

pytestmark = pytest.mark.django_db


@pytest.fixture(scope="module")
def provider():
    provider = Provider()
    yield provider
    provider.server.shutdown()


@pytest.fixture(autouse=True)
def configured(settings, provider):
    settings.OIDC_ISSUER = provider.url
    settings.OIDC_CLIENT_ID, settings.OIDC_CLIENT_SECRET = CLIENT_ID, CLIENT_SECRET
    settings.OIDC_GROUPS = {"admin": ["sre"], "operator": ["on-call"], "viewer": ["staff"]}


@pytest.fixture
def authorize(provider):
    """Go to the provider as the person with these claims, and return where it sends them back to."""

    def visit(client, page="/runbooks/", **claims):
        provider.claims = {"sub": "1", "preferred_username": "kim", "groups": ["staff"]} | claims
        there = client.get("/login/sso/", {"next": page}).url
        return requests.get(there, allow_redirects=False, timeout=5).headers["Location"]

    return visit


def logged_in(client):
    return client.get("/account/").status_code == 200


def test_the_code_flow_logs_in_with_pkce(client, authorize, trail):
    assert client.get(authorize(client, groups=["staff", "on-call"])).url == "/runbooks/"
    assert "kim, with the operator role" in client.get("/account/").text
    assert client.session.get_expiry_age() == pytest.approx(12 * 3600, abs=600)
    assert trail() == [("single sign-on", "user.create", "user:kim"), ("kim", "login", "user:kim")]


@pytest.mark.parametrize("base_path", ["", "/ops/dlq"])
def test_a_half_written_form_outlives_its_login_a_failed_try_and_another_tab(authorize, settings, base_path):
    settings.BASE_PATH = base_path
    client, page = Client(enforce_csrf_checks=True), f"{base_path}/runbooks/new/?title=x"
    client.get(authorize(client, groups=["sre"]))
    form = form_in(client.get(page), "body")
    Session.objects.update(expire_date=timezone.now())
    login = client.get(form.send(title="Failover", body="Half a thought").url)
    assert "Log in to return to what you typed" in login.text
    refusal = authorize(client, form_in(login, "next").values["next"][0]).replace("code=", "error=")
    again = form_in(client.get(refusal), "next").values["next"][0]
    this_tab, other_tab = (authorize(client, each, groups=["sre"]) for each in (again, "/sources/"))
    assert [client.get(each).url for each in (other_tab, this_tab)] == [f"{base_path}/sources/", page]
    assert "Half a thought" in client.get(page).text


def test_groups_are_read_at_each_login_and_no_group_means_no_entry(client, authorize, trail):
    for group, role in [("sre", "admin"), ("staff", "viewer")]:
        client.get(authorize(client, groups=[group], preferred_username=f"kim-{group}"))
        assert list(User.objects.values_list("username", "role")) == [("kim-sre", role)]
    later = Client()
    assert later.get(authorize(later, groups=["sales"])).status_code == 403
    assert not logged_in(later)
    assert not logged_in(client)
    assert trail()[-1][1] == "login.refused"


def test_a_stranger_in_no_group_gets_no_account(client, authorize):
    assert client.get(authorize(client, groups=None)).status_code == 403
    assert not User.objects.exists()


def test_groups_may_be_nested_in_the_claims(client, authorize, settings):
    settings.OIDC_GROUPS_CLAIM = "realm_access.roles"
    client.get(authorize(client, realm_access={"roles": ["sre"]}))
    assert User.objects.get().role == "admin"


def test_the_same_name_and_address_never_take_over_a_local_account(client, authorize, dana):
    client.get(authorize(client, preferred_username="Dana", email=dana.email))
    assert client.session["_auth_user_id"] != str(dana.pk)
    assert User.objects.get(subject="1").username.startswith("Dana+")
    assert User.objects.get(pk=dana.pk).issuer == ""


def test_a_disabled_person_stays_out_and_nobody_gets_a_password(client, authorize, admin):
    client.get(authorize(client))
    kim = User.objects.get(username="kim")
    assert admin.post(f"/users/{kim.pk}/link/").status_code == 409
    admin.post(f"/users/{kim.pk}/", {})
    assert client.get(authorize(client)).status_code == 403
    assert not logged_in(client)


def test_a_callback_works_only_once_and_only_in_the_browser_that_began_it(client, authorize):
    callback, other = authorize(client), Client()
    assert other.get(callback).status_code == 401
    assert not logged_in(other)
    assert [client.get(callback).status_code for _ in range(2)] == [302, 401]


@pytest.mark.parametrize(
    "wrong",
    [
        {"nonce": "other"},
        {"aud": "other"},
        {"aud": "other", "azp": CLIENT_ID},
        {"iss": "http://127.0.0.1/other"},
        {"exp": 1},
        {"sub": ""},
    ],
    ids=str,
)
def test_an_id_token_that_was_not_made_for_this_login_is_refused(client, authorize, wrong):
    assert client.get(authorize(client, **wrong)).status_code == 401
    assert not User.objects.exists()


def test_an_id_token_signed_with_another_key_is_refused(client, authorize, provider, monkeypatch):
    monkeypatch.setattr(provider, "signing_key", new_key())
    assert "bad_signature" in client.get(authorize(client)).text
    assert not User.objects.exists()


def test_groups_are_fetched_when_the_id_token_has_none(client, authorize, provider, monkeypatch):
    monkeypatch.setattr(provider, "details", {"groups": ["on-call"]})
    client.get(authorize(client, groups=None))
    assert User.objects.get().role == "operator"


def test_a_wrong_client_secret_is_named(client, authorize, settings):
    settings.OIDC_CLIENT_SECRET = "old"
    assert "invalid_client" in client.get(authorize(client)).text


def test_a_provider_that_is_down_leaves_the_local_login(client, settings):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        settings.OIDC_ISSUER = f"http://127.0.0.1:{deaf.getsockname()[1]}"
        response = client.get("/login/sso/")
    assert response.status_code == 503
    assert "did not answer" in response.text
    assert 'name="password"' in response.text


def test_a_provider_under_another_name_is_refused(client, provider, monkeypatch):
    monkeypatch.setattr(provider, "issuer", f"{provider.url}/other")
    assert "mismatching_issuer" in client.get("/login/sso/").text


@pytest.fixture
def kim(client, authorize):
    """An admin who is logged in, and has made a token."""
    client.get(authorize(client, groups=["sre"]))
    user = User.objects.get()
    user.token = tokens.issue("ci", Role.ADMIN, actor=user.actor)
    return user


@pytest.mark.parametrize(
    ("claims", "cause"),
    [
        ({}, "sent no “groups” claim"),
        ({"_claim_names": {"groups": "src1"}, "_claim_sources": {"src1": {}}}, "group overage"),
        ({"hasgroups": True}, "group overage"),
        ({"realm_access": {"roles": ["sre"]}}, "It did send “realm_access.roles”"),
        ({"groups": [{"name": "sre"}]}, "is not a list of names"),
    ],
)
def test_groups_that_are_not_stated_change_nothing_and_the_cause_is_named(
    client, authorize, kim, claims, cause
):
    later = Client()
    assert cause in later.get(authorize(later, **{"groups": None} | claims)).text
    assert cause in AuditRecord.objects.latest("pk").reason
    assert User.objects.get().role == "admin" and tokens.identify(kim.token)
    assert logged_in(client) and not logged_in(later)


def test_a_server_that_maps_no_groups_demotes_nobody(client, authorize, kim, settings):
    settings.OIDC_GROUPS = {"admin": [], "operator": [], "viewer": []}
    assert "TRIAGE_OIDC_ADMIN_GROUPS" in client.get(authorize(client, groups=["sre"])).text
    assert User.objects.get().role == "admin"


@pytest.mark.parametrize("groups", [[], ["staff"]])
def test_stated_groups_demote_and_revoke_the_admins_tokens(client, authorize, kim, groups):
    client.get(authorize(client, groups=groups))
    assert User.objects.get().role == ("viewer" if "staff" in str(groups) else "") and not tokens.identify(
        kim.token
    )


def test_a_refusal_lists_the_groups_that_came(client, authorize):
    assert "(/sre)" in client.get(authorize(client, groups=["/sre"])).text


@pytest.mark.parametrize(
    ("path", "claims"),
    [
        ("https://example.com/groups", {"https://example.com/groups": "sre"}),
        ("resource_access.triage.example.roles", {"resource_access": {"triage.example": {"roles": ["sre"]}}}),
        ("roles", {"roles": {"sre": {"1": "example.com"}}}),
    ],
)
def test_other_forms_of_the_claim_are_read(client, authorize, settings, path, claims):
    settings.OIDC_GROUPS_CLAIM = path
    client.get(authorize(client, **claims))
    assert User.objects.get().role == "admin"


@pytest.mark.parametrize("fault", [None, "key", "sub", "iss"])
def test_roles_are_read_from_the_providers_own_access_token(
    client, authorize, provider, settings, monkeypatch, fault
):
    settings.OIDC_GROUPS_CLAIM = "realm_access.roles"
    claims = {"iss": provider.url, "sub": "1", "realm_access": {"roles": ["sre"]}, fault or "other": "wrong"}
    signed = jwt.encode({"alg": "RS256", "kid": "1"}, claims, new_key() if fault == "key" else provider.key)
    monkeypatch.setattr(provider, "access_token", signed)
    client.get(authorize(client, realm_access={}))
    assert logged_in(client) == (fault is None)


def test_starting_another_login_does_not_prolong_this_one(client, kim):
    ends = Session.objects.get().expire_date
    client.get("/login/sso/")
    assert Session.objects.get().expire_date == ends


def test_groups_give_roles_in_teams_which_go_when_the_group_does(client, authorize, api, settings):
    settings.OIDC_GROUPS = {"admin": [], "operator": [], "viewer": []}
    shop = api("POST", "teams", {"name": "shop", "admin_groups": ["leads"], "viewer_groups": ["devs"]}).json()
    client.get(authorize(client, groups=["devs", "leads"]))
    assert (User.objects.get().role, User.objects.get().actor.teams) == ("", {shop["id"]: "admin"})
    client.post("/tokens/", {"name": "ci", "role": "operator", "team": "shop"})
    assert tokens.made_by("kim")
    assert api("PUT", "teams/shop/members/kim", {"role": "viewer"}).status_code == 409
    client.get(authorize(client, groups=["devs"]))
    assert (User.objects.get().actor.teams, tokens.made_by("kim")) == ({shop["id"]: "viewer"}, [])
    api("PATCH", "teams/shop", {"admin_groups": [], "viewer_groups": []})
    assert not logged_in(client)


def test_a_role_given_by_hand_lasts_until_no_group_lets_the_person_in(client, authorize, api):
    client.get(authorize(client))
    shop = api("POST", "teams", {"name": "shop", "members": {"kim": "operator"}}).json()
    client.get(authorize(client))
    assert User.objects.get().actor.teams == {shop["id"]: "operator"}
    assert client.get(authorize(client, groups=["sales"])).status_code == 403
    assert User.objects.get().actor.teams == {}
