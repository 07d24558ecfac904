"""Talks to a running review as its page does, and stands in for its jobs' processes."""

import http.client
import json
import threading
import time
import uuid
from urllib.parse import parse_qs, urlencode, urlsplit

import pytest

from pipeline.core.errors import InputError
from pipeline.core.progress import ProgressUpdate


class JobInThisProcess:
    """Stands in for a job's process, which would not know the tiny features."""

    progress, error = ProgressUpdate("", 0, 0, "", None), None

    def __init__(self, title, work, on_result):
        def follow():
            try:
                on_result(work())
            except InputError as error:
                self.error = str(error)

        self.title, self._thread = title, threading.Thread(target=follow)
        self.cancel = self._thread.join
        self._thread.start()

    @property
    def is_running(self):
        return self._thread.is_alive()


class Client:
    def __init__(self, address):
        parts = urlsplit(address)
        self.port, (self.token,) = parts.port, parse_qs(parts.query)["token"]

    def request(self, path, body=None, headers=None, **parameters):
        """Return the response, with its `content`. With a body it is a POST."""
        given = {key: v for key, v in ({"token": self.token} | parameters).items() if v is not None}
        connection = http.client.HTTPConnection("127.0.0.1", self.port, timeout=60)
        try:
            text = body if body is None or isinstance(body, bytes) else json.dumps(body)
            method = "GET" if body is None else "POST"
            connection.request(method, f"{path}?{urlencode(given)}", text, headers or {})
            response = connection.getresponse()
            response.content = response.read()
            return response
        finally:
            connection.close()

    def api(self, route, body=None, **parameters):
        response = self.request(f"/api/{route}", body, **parameters)
        assert response.status == 200, response.content
        return json.loads(response.content)

    def edit(self, video=None, marks=None, **fields):
        edit = {"id": uuid.uuid4().hex, "text": "Edit", "video": video, "marks": marks or {}}
        return self.api("edit", edit | fields)

    def step(self, action):
        return self.api(action, {"id": uuid.uuid4().hex})

    def decide(self, segment, verdict):
        video, label, start, end = segment
        mark = {"verdict": verdict, "label": label, "start": start, "end": end}
        return self.edit(video, {f"{label}@{start}-{end}": mark | {"candidate": segment[1:]}})

    def mark_watched(self, video, classes, start=0, end=None):
        mark = {"verdict": "watched", "start": start, "end": end, "classes": list(classes)}
        return self.edit(video, {uuid.uuid4().hex: mark})

    def queue(self, kind="learn", **parameters):
        """Return the queue's candidates, each as its video, class, start and end."""
        segments = {video["name"]: video["segments"] for video in self.api("report")["videos"]}
        items = self.api("queue", kind=kind, **parameters)["items"]
        return [(item["video"], *segments[item["video"]][item["index"]][:3]) for item in items]

    def finished_job(self):
        """Wait until no job runs, and return the changes."""
        for _ in range(3000):
            if not (changes := self.api("changes"))["job"]:
                return changes
            time.sleep(0.05)
        pytest.fail("the job does not end")
