import re
import shutil
import subprocess
from pathlib import Path
from urllib.parse import urlsplit

import msgspec
import pytest
from msgspec.structs import replace
from playwright.sync_api import expect, sync_playwright

from registry import decisions
from registry.checks import Check
from registry.records import Rule
from tests.pipeline import DAY, START_US, Pipeline, action, impression, query
from tests.serving.role_processes import role, server
from trainer.tensorflow_setup import load_tensorflow
from warmrank_core.clock import SECOND_US, now_us
from warmrank_core.events.times import parse_time
from warmrank_core.settings import Settings

HOSTILE = "<img src=x onerror=alert(1)>"
SAMPLE = Path(__file__).parents[2] / "examples" / "events.jsonl"
QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]
expect.set_options(timeout=30_000)


@pytest.fixture(scope="module")
def browser(chromium):
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=[*QUIET, "--no-first-run"])


@pytest.fixture
def page(browser):
    """Fails its test on a script error, an outside request, or markup that the page did not make itself."""
    with browser.new_context() as context:
        page, faults, requests = context.new_page(), [], []
        page.errors = []
        page.on("pageerror", lambda error: faults.append(error))
        page.on("dialog", lambda dialog: faults.append(dialog.dismiss() or dialog.message))
        page.on("console", lambda message: page.errors.append(message.text))
        page.on("request", lambda request: requests.append(request.url))
        yield page
        assert page.locator("main img, main script").count() == 0
        assert {urlsplit(url).netloc for url in requests} == {urlsplit(page.url).netloc}
    assert faults == []
    # Chromium logs every refused call, and the calls that come after a test's server has stopped.
    assert [it for it in page.errors if not re.search(r"status of 40[013]|net::ERR_(CONN|EMPTY)", it)] == []


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    """A real version 1, learned from hostile text; then copies of it, 2 promoted and 3 rejected."""
    load_tensorflow(1)
    from warmrank.backtest.replay import Replay

    home, log = tmp_path_factory.mktemp("home"), tmp_path_factory.mktemp("log") / "events.jsonl"
    log.write_text(SAMPLE.read_text().replace('"app1"', f'"{HOSTILE}"').replace('"price"', f'"{HOSTILE}"'))
    settings = msgspec.convert({"gate": {"min_requests": 100, "min_positives": 100}}, Settings)
    replay = Replay([str(log)], settings, str(home), lambda *_: None)
    replay.split_at(parse_time("2026-12-01T23:00:00Z"))
    registry, first = replay.registry, replay.registry.version(1)
    assert first.status == "promoted"
    for number in (2, 3):
        shutil.copytree(home / registry.state().folders[1], home / f"versions/{number}")
    second = replace(first, version=2, parent=1, baseline_quality=first.quality, rules=(Rule(HOSTILE, -1.5),))
    failed = Check(f"slice: {HOSTILE}", False, explanation=f"on {HOSTILE} it is clearly worse")
    third = replace(
        second, version=3, parent=2, status="rejected", reason=HOSTILE, checks=(*first.checks, failed)
    )
    registry.decide(lambda state: decisions.promoted(state, second, "versions/2", settings, now_us()))
    registry.decide(lambda it: decisions.rejected(it, third, "versions/3", it.lineage(), settings, now_us()))
    return home


@pytest.fixture
def home(trained, tmp_path):
    return shutil.copytree(trained, tmp_path / "home")


def test_an_empty_system_gives_a_command_that_works_and_then_says_what_it_waits_for(page, tmp_path):
    with server(tmp_path, join__settle_s=0) as client, role(tmp_path, "ingest", join__settle_s=0):
        page.goto(str(client.base_url))
        command = page.locator("#start pre").first.inner_text()
        sent = subprocess.run(command, shell=True, capture_output=True, check=True)
        assert msgspec.json.decode(sent.stdout) == {"accepted": 2, "refused": []}
        expect(page.locator("#waiting")).to_contain_text(re.compile(r"2 examples are pending.* in \d+ min"))
        expect(page.locator("#start")).to_be_hidden()
        expect(page.locator("#notices")).to_contain_text("no trainer is running")

        client.post("/v1/events", json={"event": HOSTILE})
        expect(page.locator("#events .feed pre")).to_contain_text(HOSTILE)
        expect(page.locator("#events tr", has_text="refused").locator("td").nth(1)).to_have_text("1")
        assert page.errors == []
    expect(page.locator("#health")).to_have_text("Out of touch")


def test_versions_are_explained_and_users_text_stays_text(page, home):
    with server(home) as client:
        page.goto(str(client.base_url))
        version = page.locator("#version")
        expect(version.locator("header")).to_have_text("Version 2promotedlive")
        expect(version.locator("tr", has_text="1.50")).to_contain_text(HOSTILE)
        expect(version).to_contain_text(f"item.{HOSTILE}")
        for check in client.get("/v1/versions/2").json()["checks"]:
            expect(version).to_contain_text(check["explanation"])

        page.get_by_role("button", name="Version 3, rejected").click()
        expect(version.locator(".check").first).to_contain_text(f"on {HOSTILE} it is clearly worse")
        page.get_by_role("button", name="Log loss", exact=True).click()
        loss = client.get("/v1/versions/1").json()["quality"]["log_loss"]["value"]
        expect(page.locator("[data-version='1']")).to_contain_text(f"Log loss {loss:.3f}")

        call = {"user_id": HOSTILE, "items": ["app2", HOSTILE, "app3"], "log": False}
        page.get_by_label("User").fill(HOSTILE)
        page.get_by_label("Items").fill(", ".join(call["items"]))
        with page.expect_request("**/v1/rank") as sent:
            page.get_by_role("button", name="Rank", exact=True).click()
        assert sent.value.post_data_json["log"] is False
        ranked = [item["item_id"] for item in client.post("/v1/rank", json=call).json()["items"]]
        expect(page.locator("#ranking td:nth-child(2)")).to_have_text(ranked)
        expect(page.locator("#tiles")).to_contain_text("over 2 calls")

        page.set_viewport_size({"width": 10, "height": 700})
        expect(page.locator("#chart .column")).to_have_count(1)
        page.set_viewport_size({"width": 360, "height": 700})
        expect(page.locator("#chart > svg")).to_have_attribute("width", re.compile(r"^[23]\d\d$"))
        expect(page.locator("html")).to_have_js_property("scrollWidth", 360)
        page.get_by_label("Features").fill("{device")
        page.get_by_role("button", name="Rank", exact=True).click()
        expect(page.locator("#ranking")).to_contain_text("The features are not JSON")
        assert page.errors == []


def test_records_are_fetched_again_only_after_a_decision(page, home):
    with server(home) as client:
        fetched = []
        page.on("request", lambda request: "/v1/versions" in request.url and fetched.append(request))
        page.goto(str(client.base_url))
        page.locator("#version summary").first.click()
        for _ in range(2):
            page.wait_for_event("requestfinished", lambda request: request.url.endswith("/v1/status"))
        assert len(fetched) == 1
        expect(page.locator("#version details[open]")).to_have_count(1)
        client.post("/v1/promote", json={"version": 3})
        expect(page.locator("#version header")).to_have_text("Version 3promotedlive")


def test_rollback_needs_a_confirmation_and_the_admin_token(page, home):
    with server(home, serving__token="reads", serving__admin_token="changes") as client:
        client.headers["Authorization"] = "Bearer reads"
        page.goto(str(client.base_url))
        token, dialog = page.locator("#sign-in input"), page.get_by_role("dialog")
        for given, outcome in (("wrong", "That token was refused"), ("reads", "Live version")):
            token.fill(given)
            token.press("Enter")
            expect(page.get_by_text(outcome).first).to_be_visible()
        page.reload()

        page.get_by_role("button", name="Roll back…").click()
        expect(dialog).to_contain_text("Roll back to version 1?")
        dialog.get_by_role("button", name="Cancel").click()
        page.get_by_role("button", name="Roll back…").click()
        dialog.get_by_role("button", name="Roll back").click()
        expect(dialog).to_contain_text("needs serving.admin_token")
        assert client.get("/v1/status").json()["live_version"] == 2
        dialog.get_by_label("Admin token").fill("changes")
        dialog.get_by_role("button", name="Roll back").click()
        expect(page.locator("#version header")).to_have_text("Version 1promotedlive")
        expect(page.get_by_role("button", name="Version 2, rolled back")).to_be_visible()
        assert client.get("/v1/status").json()["live_version"] == 1
        assert page.evaluate("localStorage.length + document.cookie.length") == 0


def test_an_experiment_shows_each_arm_with_its_lift_and_warns_of_an_uneven_split(page, home):
    with server(home) as client:
        client.post("/v1/experiment_start", json={"name": "older", "arms": {"1": 0.25}}).raise_for_status()
        page.goto(str(client.base_url))
        control, arm = (page.locator("#experiment tbody tr").nth(place).locator("td") for place in (0, 1))
        expect(arm).to_have_text(["1", "25%", "0", "\N{EN DASH}", "", "", "undecided"])

        # Each side gets as many users. The control's act on 1 or 2 of 10 items, and the arm's on 2 or 4.
        now, events = (now_us() - START_US) / SECOND_US, []
        for name, times in (("control", 1), ("1", 2)):
            for user in range(1000):
                request, acted_on = f"{name}-{user}", "abcd"[: times * (1 + user % 2)]
                events += [
                    query(request, now, user_id=request, arm=name),
                    impression(request, now, "abcdefghij"),
                ]
                events += [action(request, now, item_id) for item_id in acted_on]
        Pipeline(home).land(events, now).drain(now + DAY)

        expect(control).to_have_text(["control v2", "75%", "1,000", "15%", "", "", ""])
        lift = re.compile(r"^\+100% \(\+\d\d(\.\d)?% to \+1\d\d(\.\d)?%\)$")
        expect(arm).to_have_text(["1", "25%", "1,000", "30%", lift, "", "better"])
        expect(page.locator("#experiment .notice")).to_contain_text("1 has 50.0% (set: 25.0%)")
        client.post("/v1/experiment_stop").raise_for_status()
        expect(page.locator("#experiment")).to_be_hidden()
        assert page.errors == []


def test_the_reference_lists_every_route_and_pages_cannot_be_framed_or_given_markup(page, tmp_path):
    with server(tmp_path) as client:
        page.goto(f"{client.base_url}/docs")
        paths = client.get("/openapi.json").json()["paths"]
        expect(page.locator("#routes h2")).to_have_text([path for path in paths for _ in paths[path]])
        links = page.locator("main a").evaluate_all("links => links.map((link) => link.hash.slice(1))")
        assert {"Ranking", "RankedItem"} < set(links) <= set(page.locator("#types h2").all_inner_texts())
        assert page.errors == []
        for path in ("/", "/docs"):
            policy = client.get(path).headers["Content-Security-Policy"]
            assert "frame-ancestors 'none'" in policy and "unsafe" not in policy
            assert "require-trusted-types-for 'script'" in policy
        assert client.get("/static/..%2Fapp.py").status_code == client.get("/static/no.js").status_code == 404
