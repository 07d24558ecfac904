"""The review's server: who may reach it, what it refuses, and what survives it."""

import json
import signal
import socket
import subprocess
import sys
import threading
from pathlib import Path
from urllib.parse import urlsplit

import psutil
import pytest

import pipeline
from pipeline import InputError
from pipeline.reviewing import guard
from tests.reviews import Client
from tests.runs import import_collection

ROUTES = ("/", "/api/report", "/api/changes", "/api/labels.csv", "/media/file", "/nothing")
SPAN = ("v0", "a", 1.0, 2.0)


@pytest.fixture
def review():
    import_collection()
    with pipeline.review(port=0, browser=False) as running:
        yield running


@pytest.fixture
def client(review):
    return Client(review.address)


def test_it_listens_on_loopback_alone(client):
    listening = [each for each in psutil.Process().net_connections() if each.status == "LISTEN"]
    assert [each.laddr.ip for each in listening if each.laddr.port == client.port] == ["127.0.0.1"]


@pytest.mark.parametrize("token", [None, "", "wrong", "é"])
def test_nothing_is_served_or_saved_without_the_token(client, token):
    for path in ROUTES:
        assert client.request(path, token=token).status == 403
    assert client.request("/api/edit", {"id": "x", "add_class": "c"}, token=token).status == 403
    assert client.api("changes")["revision"] == 0


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"Host": "localhost:9000", "Origin": "http://localhost:9000"}, 200),  # a tunnel's own port
        ({"Host": "[::1]:9000"}, 200),
        ({"Host": "example.test"}, 403),
        ({"Host": "localhost.example.test"}, 403),
        ({"Host": "localhost:9000", "Origin": "http://localhost:9001"}, 403),
        ({"Origin": "http://example.test"}, 403),
        ({"Origin": "null"}, 403),
    ],
)
def test_only_loopback_names_and_the_pages_own_origin_are_answered(client, headers, status):
    assert client.request("/", headers=headers).status == status
    assert client.request("/api/edit", {"id": "x", "add_class": "c"}, headers).status == status
    assert client.api("changes")["classes"] == (["c"] if status == 200 else [])


def test_the_page_cannot_be_framed_and_does_not_hold_the_token(client):
    response = client.request("/")
    assert response.getheader("X-Frame-Options") == "DENY"
    assert response.getheader("Cache-Control") == "no-store"
    assert client.token.encode() not in response.content


def test_the_browser_is_started_with_a_ticket_that_serves_once(review, client, monkeypatch):
    opened, has_opened = [], threading.Event()
    monkeypatch.setenv("DISPLAY", ":0")
    monkeypatch.setattr("webbrowser.open", lambda url: (opened.append(url), has_opened.set()))
    review.open_browser()
    assert has_opened.wait(10)
    assert client.token not in opened[0]
    ticket = urlsplit(opened[0]).query.removeprefix("ticket=")
    first, second = (client.request("/", token=None, ticket=ticket) for _ in range(2))
    assert first.getheader("Location") == f"/?token={client.token}"
    assert second.status == 403


def test_without_a_screen_it_says_how_to_tunnel(review, client, monkeypatch, capsys):
    for name in ("BROWSER", "DISPLAY", "WAYLAND_DISPLAY"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setattr(sys, "platform", "linux")
    review.open_browser()
    assert f"ssh -L {client.port}:127.0.0.1:{client.port}" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("path", "body", "parameters", "cause"),
    [
        ("edit", b"{", {}, "not saved"),
        ("edit", {"id": "x", "video": "v9", "marks": {"m": None}}, {}, "no video 'v9'"),
        ("undo", {"id": "x"}, {}, "nothing to undo"),
        ("undo", [], {}, "not understood"),
        ("changes", None, {"since": "-1"}, "since"),
        ("queue", None, {"kind": "other"}, "kind"),
        ("video", None, {"video": "../v0"}, "no video '../v0'"),
    ],
)
def test_a_bad_request_gets_one_line_and_changes_nothing(client, path, body, parameters, cause):
    response = client.request(f"/api/{path}", body, **parameters)
    assert response.status == 400
    assert cause in json.loads(response.content)["error"]
    assert client.api("changes")["revision"] == 0


def test_a_huge_request_is_refused_unread(client):
    length = {"Content-Length": str(guard.MOST_BODY_BYTES + 1)}
    assert client.request("/api/edit", b"", length).status == 413


def test_a_full_disk_is_an_answer_that_the_page_tries_again(client, monkeypatch):
    def full(_descriptor):
        raise OSError(28, "No space left on device")

    client.decide(SPAN, "accepted")
    edit = {"id": "x", "add_class": "c"}
    with monkeypatch.context() as patch:
        patch.setattr("os.fsync", full)
        response = client.request("/api/edit", edit)
    assert (response.status, b"free some space" in response.content) == (507, True)
    assert client.api("changes")["classes"] == ["a"]
    assert client.api("edit", edit)["classes"] == ["a", "c"]


def test_two_tabs_lose_nothing_and_each_hears_of_the_other(client):
    def decide(video):
        for second in range(10):
            client.decide((video, "a", second, second + 0.5), "accepted")

    tabs = [threading.Thread(target=decide, args=(video,)) for video in ("v0", "v1")]
    for tab in tabs:
        tab.start()
    for tab in tabs:
        tab.join()
    assert [len(each["marks"]) for each in client.api("changes")["videos"].values()] == [10, 10]
    client.decide(("v2", *SPAN[1:]), "rejected")
    assert list(client.api("changes", since=20)["videos"]) == ["v2"]


def test_a_second_server_and_a_taken_port_are_refused(review, client):
    with pytest.raises(InputError, match="is being reviewed already"):
        pipeline.review(port=0, browser=False)
    with pytest.raises(InputError, match=f"port {client.port} cannot be used"):
        pipeline.review(port=client.port, browser=False)
    review.close()
    with pipeline.review(port=client.port, browser=False) as again:
        assert Client(again.address).token != client.token
        assert client.request("/").status == 403


def test_another_port_serves_if_the_usual_one_is_taken(monkeypatch):
    import_collection()
    with socket.create_server(("127.0.0.1", 0)) as other:
        monkeypatch.setattr("pipeline.reviewing.server._USUAL_PORT", other.getsockname()[1])
        with pipeline.review(browser=False) as review:
            assert Client(review.address).request("/").status == 200


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("review", "give --videos DIR"),
        ("review missing", "there is no run 'missing'"),
        ("review missing.csv", "missing.csv"),
        ("review --port 70000", "--port takes a number"),
    ],
)
def test_with_nothing_to_show_it_says_so_and_makes_no_workspace(command, line, cause):
    status, printed, message = command(line)
    assert (status, printed, cause in message) == (2, "", True)
    assert not Path("workspace").exists()


@pytest.mark.slow
def test_a_killed_server_loses_nothing_and_takes_its_job_along():
    def start():
        line = [sys.executable, "-m", "pipeline", "review", "--no-browser", "--port", "0"]
        server = subprocess.Popen([*line, "--set", "iterations=100000"], stdout=subprocess.PIPE)
        return server, Client(server.stdout.readline().decode().strip())

    import_collection()
    server, client = start()
    with server:
        try:
            for video in ("v0", "v1", "v2", "v3", "v4", "v5"):
                saved = client.decide((video, "a", 3, 6), "accepted")
            client.api("retrain", {})
            children = psutil.Process(server.pid).children()  # the job, and the player's decoder
        finally:
            server.kill()
    assert children
    remaining = psutil.wait_procs(children, timeout=60)[1]
    assert all(child.status() == psutil.STATUS_ZOMBIE for child in remaining)

    server, client = start()
    with server:
        try:
            assert client.api("changes")["videos"] == saved["videos"]
            for _ in range(6):
                changes = client.step("undo")
            assert (changes["undo"], changes["touched"]["video"]) == (None, "v0")
        finally:
            server.send_signal(signal.SIGINT)
        assert server.stdout.read() == b""
    assert server.returncode == 0


def test_ctrl_c_waits_for_the_server_before_closing_what_it_uses(review):
    (serving,) = [thread for thread in threading.enumerate() if thread.name == "review"]
    handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    threading.Timer(0.2, signal.pthread_kill, (threading.get_ident(), signal.SIGINT)).start()
    try:
        review.wait()
    finally:
        signal.signal(signal.SIGINT, handler)
    assert serving not in threading.enumerate()
