"""Who may call what. No test listens beyond loopback."""

import pytest
from starlette.exceptions import HTTPException
from starlette.requests import Request

from serving.access import Access
from serving.operations import OPERATIONS
from warmrank_core.errors import WarmrankError
from warmrank_core.settings import ServingSettings

BOTH = {"token": "client-secret", "admin_token": "admin-secret"}


def answer(settings, level, **headers):
    headers = {"host": "127.0.0.1:8080"} | headers
    encoded = [(name.replace("_", "-").encode(), value.encode()) for name, value in headers.items()]
    try:
        Access(ServingSettings(**settings)).check(Request({"type": "http", "headers": encoded}), level)
    except HTTPException as refusal:
        return refusal.status_code
    return 200


@pytest.mark.parametrize("host", ["0.0.0.0", "::", "192.0.2.1", "ranker.example"])
def test_beyond_loopback_needs_a_token_or_an_opt_out(host):
    for settings in ({}, {"admin_token": "admin-secret"}):
        with pytest.raises(WarmrankError, match=r"set serving\.token"):
            Access(ServingSettings(host=host, **settings))
    assert answer({"host": host, "token": "client-secret"}, "client") == 401
    assert answer({"host": host, "allow_no_token": True}, "admin") == 200


@pytest.mark.parametrize("host", ["127.0.0.1", "::1", "localhost"])
def test_loopback_needs_no_token(host):
    assert answer({"host": host}, "admin") == 200


@pytest.mark.parametrize(
    ("settings", "given", "statuses"),
    [
        (BOTH, "", (200, 401, 401)),
        (BOTH, "Bearer wröng", (200, 401, 401)),
        (BOTH, "Bearer client-secret", (200, 200, 403)),
        (BOTH, "bearer admin-secret", (200, 200, 200)),
        ({"token": "client-secret"}, "Bearer client-secret", (200, 200, 403)),
        ({"token": "client-secret"}, "Bearer ", (200, 401, 401)),
        ({"admin_token": "admin-secret"}, "", (200, 200, 401)),
    ],
)
def test_each_token_opens_only_its_level(settings, given, statuses):
    assert (
        tuple(answer(settings, level, authorization=given) for level in ("open", "client", "admin"))
        == statuses
    )


@pytest.mark.parametrize("settings", [{"token": "secret", "admin_token": "secret"}, {"token": "secret\n"}])
def test_an_unusable_token_is_refused_without_being_shown(settings):
    with pytest.raises(WarmrankError, match="token must") as refusal:
        Access(ServingSettings(**settings))
    assert "secret" not in str(refusal.value)


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"origin": "http://127.0.0.1:8080"}, 200),
        ({"origin": "http://localhost:8080", "host": "localhost:8080"}, 200),
        ({"origin": "https://other.example"}, 403),
        ({"origin": "http://127.0.0.1:3000"}, 403),
        ({"origin": "null"}, 403),
        ({"origin": "http://rebound.example:8080", "host": "rebound.example:8080"}, 403),
        ({"user_agent": "Mozilla/5.0", "host": "rebound.example:8080"}, 403),
        ({"user_agent": "curl/8", "host": "ranker.example:8080"}, 200),
    ],
)
def test_only_the_servers_own_page_may_call_from_a_browser(headers, status):
    assert answer({}, "client", **headers) == status


def test_a_running_server_guards_every_route_and_its_commands_send_the_right_token(trained_site):
    site, client = trained_site, {"Authorization": "Bearer client-secret"}
    site.set(serving__token="client-secret", serving__admin_token="admin-secret")
    server = site.up("serve", monitoring__log_level="debug")
    routes = [(it.method, f"/v1/{name}", it.level) for name, it in OPERATIONS.items()]
    routes += [("POST", path, "client") for path in ("/v1/rank", "/v1/events", "/feedback", "/rank/model")]
    for method, path, level in [
        *routes,
        ("GET", "/v1/examples", "admin"),
        ("GET", "/v1/versions/1", "client"),
    ]:
        assert site.http.request(method, path).status_code == 401
        from_a_page = {"Authorization": "Bearer admin-secret", "Origin": "https://other.example"}
        assert site.http.request(method, path, headers=from_a_page).status_code == 403
        assert (site.http.request(method, path, headers=client).status_code == 403) == (level == "admin")
    assert OPERATIONS["promote"].level == OPERATIONS["rollback"].level == "admin"

    said = site.run("pin") + site.run("status", "--json") + site.run("show", 1, "--json")
    said += site.run("unpin", exits=1, serving__admin_token="")
    said += site.run("unpin", exits=1, serving__admin_token="admin-secret\n")
    assert "needs serving.admin_token" in said and "HTTP forbids" in said
    assert "-secret" not in said + server.log
