"""The console: over HTTP for its rules, and in a real browser for an admin's whole round."""

import os
import re
import shutil
from contextlib import contextmanager

import httpx2
import pytest
from playwright.sync_api import expect, sync_playwright

from knowtrace.console.site import ROUTES
from tests.courses import SMALL, answer, fill
from tests.files import saved
from tests.waiting import until

NASTY = "<img src=x onerror=alert(1)>'\"&{{7*7}}"


@contextmanager
def signed_in(server, key=None):
    with httpx2.Client(base_url=server.url, trust_env=False) as browser:
        browser.signing = browser.post("/sign-in", data={"key": key or server.key})
        browser.csrf = re.search(r'name="csrf" value="(\w+)"', browser.get("/").text)[1]
        yield browser


def addresses(course):
    for route in ROUTES:
        method = "POST" if "POST" in route.methods else "GET"
        if route.path != "/sign-in":
            yield method, re.sub(r"\{\w+\}", "1", route.path.replace("{course}", course).replace("{action}", "pin"))


def test_no_page_opens_without_a_session_and_the_api_takes_no_cookie(server, course, path):
    for method, address in addresses(course.name):
        reply = server.http.request(method, address)
        assert (reply.status_code, reply.headers["location"].partition("?")[0]) == (303, "/sign-in"), address
    assert server.http.post("/sign-in", data={"key": "wrong"}).status_code == 401
    assert (
        server.http.post("/sign-in", data={"key": server.client.create_key("lms", ["write"])["key"]}).status_code == 403
    )
    with signed_in(server) as browser:
        cookie = browser.signing.headers["set-cookie"]
        assert ("HttpOnly" in cookie, "SameSite=lax" in cookie, server.key in cookie) == (True, True, False)
        assert browser.get(path).status_code == 401
        for then, goes in (("//elsewhere.example", "/"), ("/keys", "/keys")):
            assert browser.post("/sign-in", data={"key": server.key, "then": then}).headers["location"] == goes


def test_a_session_ends_with_signing_out_and_with_its_key(server):
    made = server.client.create_key("reader", ["read"])
    with signed_in(server, made["key"]) as first, signed_in(server, made["key"]) as second:
        cookies = dict(first.cookies)
        first.post("/sign-out", data={"csrf": first.csrf})
        first.cookies = cookies
        assert (first.get("/").status_code, second.get("/").status_code) == (303, 200)
        server.client.revoke_key(made["id"])
        assert second.get("/").status_code == 303


def test_every_form_needs_its_token_and_its_scope(server, course):
    course.update()
    with signed_in(server) as admin, signed_in(server, server.client.create_key("reader", ["read"])["key"]) as reader:
        for address in (address for method, address in addresses(course.name) if method == "POST"):
            assert admin.post(address, data={"csrf": reader.csrf}).status_code == 403, address
            assert (
                admin.post(address, headers={"X-CSRF-Token": admin.csrf, "Sec-Fetch-Site": "cross-site"}).status_code
                == 403
            )
            if address != "/sign-out":
                assert reader.post(address, data={"csrf": reader.csrf}).status_code == 403, address
        assert reader.get("/keys").status_code == 403
        made = admin.post(
            "/keys",
            data={"csrf": admin.csrf, "name": NASTY, "scopes": "read", "courses": course.name, "groups": "a\r\nb"},
        )
        assert ("kt_" in made.text, "<img src=x" in made.text, server.client.keys()[-1]["groups"]) == (
            True,
            False,
            ["a", "b"],
        )
        assert "scopes" in admin.post("/keys", data={"csrf": admin.csrf, "name": "x", "scopes": "root"}).text


def crawl(browser, start):
    """A few pages of each kind that links lead to."""
    found, waiting = {}, [start]
    while waiting:
        address = waiting.pop()
        reply = found[address] = browser.get(address)
        for link in re.findall(rf'href="({start}[^"]*)"', reply.text):
            link = link.replace("&amp;", "&")
            alike = sum(each.partition("?")[0] == link.partition("?")[0] for each in (*found, *waiting))
            if link not in found and link not in waiting and (alike < 2 or "onerror" in link):
                waiting.append(link)
    return found


@pytest.mark.parametrize("stage", ["empty", "untrained", "tiny", "trained"])
def test_every_page_works_at_every_stage_and_keeps_ids_as_text(server, course, tmp_path, stage):
    course.update(description=NASTY)
    if stage != "empty":
        course.put_questions([{"question_id": NASTY, "skills": [NASTY], "path": [NASTY]}])
        course.put_students({"student_id": name, "groups": [NASTY]} for name in (NASTY, "student-1"))
        course.import_file(
            saved(
                tmp_path,
                f"user;item;correct;<img src=x>\nada;q;1;\n{NASTY};{NASTY};1;\na;q;<img src=x>;\n",
                "<img src=x>.csv",
            )
        )
    if stage in ("tiny", "trained"):
        (fill(course) if stage == "trained" else course).train()
        course.post_responses([answer(NASTY, NASTY)])
        until(lambda: not course.quality()["waiting"])
    with signed_in(server) as browser:
        pages = crawl(browser, f"/courses/{course.name}")
    assert {address: reply.status_code for address, reply in pages.items()} == dict.fromkeys(pages, 200)
    assert not [address for address, reply in pages.items() if "<img src=x" in reply.text]
    assert ("Bring in some responses" in pages[f"/courses/{course.name}"].text) == (stage == "empty")
    assert stage != "trained" or {"question", "student", "group", "report"} < {
        each.partition("?")[0].split("/")[-1] for each in pages
    }


def test_a_teacher_sees_only_their_own_students(server, course):
    fill(course).put_students(
        [{"student_id": "student-1", "groups": ["mine"]}, {"student_id": "student-2", "groups": ["other"]}]
    )
    course.train("bias")
    with signed_in(server, server.client.create_key("teacher", ["read"], [course.name], ["mine"])["key"]) as browser:
        pages = crawl(browser, base := f"/courses/{course.name}")
        assert {reply.status_code for reply in pages.values()} == {200}
        assert {name for reply in pages.values() for name in re.findall(r"student-\d+", reply.text)} == {"student-1"}
        for address in ("/student?student_id=student-2", "/group?group=other", "/models", "/import"):
            assert browser.get(base + address).status_code == 403


@pytest.fixture
def page():
    if not (chromium := shutil.which("chromium")):
        (pytest.fail if os.environ.get("KNOWTRACE_REQUIRE_CHROMIUM") else pytest.skip)("chromium is not installed")
    with sync_playwright() as playwright, playwright.chromium.launch(executable_path=chromium) as browser:
        page, faults = browser.new_page(), []
        page.on("pageerror", lambda error: faults.append(error))
        page.on("console", lambda message: message.type == "error" and faults.append(message.text))
        expect.set_options(timeout=60_000)
        yield page
        assert faults == []


def test_an_admin_signs_in_uploads_trains_reads_the_report_and_rolls_back(server, course, page, tmp_path):
    rows = "".join(f"s{s},q{q},{c}\n" for s, q, c in SMALL.log[["student", "question", "correct"]].tolist())
    hosts = set()
    page.on("request", lambda request: hosts.add(request.url.split("/")[2]))
    page.goto(server.url)
    expect(page.locator("input[name=key]")).to_be_focused()  # the browser gives it the focus after the page has loaded
    page.keyboard.type(server.key)
    page.keyboard.press("Enter")
    page.get_by_label("New course").fill(course.name)
    page.keyboard.press("Enter")

    page.get_by_role("link", name="Import a file").click()
    page.locator("[type=file]").set_input_files(saved(tmp_path, f"kid,item,correct\n{rows}s1,q1,maybe\n"))
    page.get_by_role("button", name="Preview").click()
    expect(page.get_by_role("alert")).to_contain_text("columns are 'kid'")
    page.get_by_text("Options, for when").click()
    page.get_by_label("The column of student_id").fill("kid")
    page.get_by_role("button", name="Preview").click()
    expect(page.get_by_role("row", name="1,502 'maybe'")).to_be_visible()
    assert course.summary()["responses"] == 0
    page.get_by_role("button", name="Import").click()
    page.get_by_role("link", name="Go to the overview").click()

    page.get_by_role("button", name="Train now").click()
    page.get_by_role("link", name="Read the report").click()
    expect(page.locator(".chart .scatterlayer")).to_have_count(3)
    expect(page.get_by_text("How auto chose version 1")).to_be_visible()
    page.get_by_role("link", name="Models").click()
    page.get_by_label("Model").select_option("irt")
    page.get_by_role("button", name="Train").click()
    expect(page.get_by_text("Version 2 (irt) is active")).to_be_visible()
    page.get_by_role("link", name="Models").click()
    page.get_by_role("button", name="Compare the ticked versions").click()
    expect(page.get_by_role("heading", name="Confusion matrix")).to_have_count(2)
    page.set_viewport_size({"width": 360, "height": 700})
    page.go_back()
    page.get_by_role("button", name="Roll back to version 1").click()
    expect(page.get_by_role("button", name="Activate version 2")).to_be_visible()
    assert page.evaluate("document.documentElement.scrollWidth") == 360
    assert (course.summary()["active_model"]["version"], hosts) == (1, {server.url.split("/")[2]})
