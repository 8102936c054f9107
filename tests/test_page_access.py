"""Who may read and review, directly and through a real reverse proxy."""

import shutil
import socket
import subprocess
from contextlib import ExitStack

import pytest
import requests
from playwright.sync_api import expect

from echowatch.simulate.loopback import Reply, loopback_server
from tests.spread_f.files import night
from tests.support.daemon import COMMAND, wait_for
from tests.support.files import write
from tests.support.gestures import press

pytest_plugins = ["tests.support.observatory", "tests.support.pages"]
TOKEN = "a-token-of-some-length"
NGINX = """daemon off; master_process off; pid nginx.pid; events {{}}
http {{
    access_log off;
    client_body_temp_path t; proxy_temp_path t; fastcgi_temp_path t; uwsgi_temp_path t; scgi_temp_path t;
    server {{ listen 127.0.0.1:{port}; location / {{ proxy_pass {url}; {lines} }} }}
}}"""
USUAL_LINES = """proxy_http_version 1.1; proxy_set_header Host $http_host;
    proxy_set_header X-Forwarded-For $remote_addr;"""


@pytest.fixture
def proxy(tmp_path):
    if not (nginx := shutil.which("nginx")):
        pytest.skip("nginx is not installed")
    with ExitStack() as stack:

        def start(url, lines):
            with socket.create_server(("127.0.0.1", 0)) as free:
                port = free.getsockname()[1]
            (tmp_path / "nginx.conf").write_text(NGINX.format(port=port, url=url, lines=lines))
            server = stack.enter_context(subprocess.Popen([nginx, "-p", tmp_path, "-c", "nginx.conf", "-e", "stderr"]))
            stack.callback(server.kill)
            wait_for((tmp_path / "nginx.pid").exists, 10)
            return f"http://127.0.0.1:{port}"

        yield start


@pytest.mark.parametrize("lines", ["", USUAL_LINES], ids=["bare", "usual"])
def test_behind_nginx_a_review_needs_the_token(page, serve, proxy, catalogue, lines):
    page.goto(f"{proxy(serve(review_token=TOKEN), lines)}/events/1")
    answers = ["a wrong token", None, TOKEN]
    page.on("dialog", lambda dialog: dialog.accept(answer) if (answer := answers.pop(0)) else dialog.dismiss())
    page.keyboard.press("c")
    expect(page.locator("#status")).to_contain_text("Not saved: To review, you need the review_token")
    assert catalogue.event(1).review is None
    press(page, "c")
    assert catalogue.event(1).review == "confirmed" and TOKEN not in page.content()
    press(page, "u")
    assert (catalogue.event(1).review, answers) == (None, [])


@pytest.mark.parametrize("lines", ["", USUAL_LINES], ids=["bare", "usual"])
def test_behind_nginx_without_a_token_nobody_can_review(page, url, proxy, catalogue, lines):
    outside = proxy(url, lines)
    assert page.goto(f"{outside}/events/1").ok
    expect(page.locator("#status")).to_contain_text("set review_token")
    expect(page.get_by_role("button", name="Confirm")).to_have_count(0)
    reply = requests.post(f"{outside}/reviews", json={"action": "reject", "event": 1})
    assert (reply.status_code, catalogue.event(1).review) == (403, None)


def test_another_site_cannot_make_a_browser_write(page, catalogue):
    page.goto("/")
    script = """async url => {
        const body = JSON.stringify({action: "reject", event: 1}), headers = {"Content-Type": "application/json"};
        await fetch(url, {method: "POST", body, mode: "no-cors"}).catch(() => {});
        await fetch(url, {method: "POST", body, headers}).catch(() => {});
    }"""
    target = f"{page.url}reviews"
    with loopback_server(lambda path, query: Reply(b"<html>elsewhere</html>")) as elsewhere:
        page.goto(elsewhere)
        page.evaluate(script, target)
    assert catalogue.event(1).review is None
    page.goto(target.removesuffix("reviews"))
    page.evaluate(script, target)
    assert catalogue.event(1).review == "rejected"


@pytest.mark.parametrize(
    ("settings", "headers", "statuses"),
    [
        ({}, {}, (200, 200)),
        ({}, {"Origin": "http://elsewhere.example"}, (200, 403)),
        ({}, {"Host": "rebound.example"}, (403, 403)),
        *(
            ({}, {name: "192.0.2.1"}, (200, 403))
            for name in ("X-Forwarded-For", "Forwarded", "X-Forwarded-Host", "X-Real-IP", "Via", "CF-Connecting-IP")
        ),
        ({}, {"Content-Type": "text/plain"}, (200, 415)),
        ({"listen": "0.0.0.0:1"}, {}, (200, 403)),
        ({"listen": "0.0.0.0:1", "review_token": TOKEN}, {"Authorization": "Bearer wrong"}, (200, 401)),
        ({"review_token": TOKEN}, {"Authorization": f"Bearer {TOKEN}", "Host": "proxy.example"}, (200, 200)),
    ],
)
def test_who_may_read_and_write(serve, settings, headers, statuses):
    url, review = serve(**settings), {"action": "confirm", "event": 1}
    replies = requests.get(url, headers=headers), requests.post(f"{url}/reviews", json=review, headers=headers)
    assert tuple(reply.status_code for reply in replies) == statuses


def test_the_daemon_and_the_serve_command_both_take_reviews(start_daemon):
    daemon = start_daemon()
    write(daemon.home.inbox("spread-f"), night("SNSN"))
    daemon.wait_for_inputs(4)
    arguments = [*COMMAND, "serve", "--home", daemon.home.root, "--listen", "127.0.0.1:0"]
    with subprocess.Popen(arguments, stdout=subprocess.PIPE, text=True) as server:
        try:
            for event, url in enumerate((f"{daemon.url}/", server.stdout.readline().split()[-1]), 1):
                assert "JI91J" in requests.get(url).text
                requests.post(f"{url}reviews", json={"action": "reject", "event": event}).raise_for_status()
        finally:
            server.kill()
    assert daemon.events() == []
