"""Timing requests."""

import http.client
import json
import statistics
import time
from concurrent.futures import ThreadPoolExecutor, wait

WARM_UP = 10
SAMPLES = 100
IDLE_SECONDS = 2  # A server closes a connection that has been idle for a little longer.


class Connection:
    """The standard library's client, which adds the least of its own to what is measured."""

    def __init__(self, port, token=None):
        self._headers = {"Content-Type": "application/json"} | ({"Authorization": f"Bearer {token}"} if token else {})
        self._http = http.client.HTTPConnection("127.0.0.1", port)
        self._last_used = 0

    @classmethod
    def to(cls, server):
        return cls(server.port, server.api.token)

    def request(self, method, path, body=None, headers=None):
        if time.monotonic() - self._last_used > IDLE_SECONDS:
            self._http.close()
        self._http.request(method, path, body, self._headers | (headers or {}))
        response = self._http.getresponse()
        content = response.read()
        self._last_used = time.monotonic()
        assert response.status in (200, 201), content
        return content

    def get(self, path):
        return self.request("GET", path)

    def query(self, query, **variables):
        return self.post(json.dumps({"query": query, "variables": variables}))

    def post(self, body):
        result = json.loads(self.request("POST", "/graphql", body))
        assert "errors" not in result, result
        (value,) = result["data"].values()
        assert not value.get("problems"), value
        return value


def medians(actions, warm_up=WARM_UP, samples=SAMPLES):
    """The milliseconds of each action, a function of the sample's number. They take turns, so noise falls on all."""
    times = [[] for _ in actions]
    for number in range(warm_up + samples):
        for action, taken in zip(actions, times, strict=True):
            start = time.perf_counter()
            action(number)
            taken.append((time.perf_counter() - start) * 1000)
    return [statistics.median(taken[warm_up:]) for taken in times]


def seconds(action):
    start = time.perf_counter()
    action()
    return time.perf_counter() - start


def beside_others(server, action):
    """Return the seconds of the action, and of the slowest request of a client that gets an agent meanwhile."""
    other = Connection.to(server)
    waits = []
    with ThreadPoolExecutor(1) as pool:
        taken = pool.submit(seconds, action)
        while True:
            waits.append(seconds(lambda: other.query('{ agent(id: "general") { id } }')))
            if wait([taken], 0.02).done:
                return taken.result(), max(waits)
