import http.client
import json
import statistics
import time

WARM_UP = 10
SAMPLES = 100


class Connection:
    """The standard library's client, which adds the least of its own to what is measured."""

    def __init__(self, port, token=None):
        self._headers = {"Content-Type": "application/json"} | ({"Authorization": f"Bearer {token}"} if token else {})
        self._http = http.client.HTTPConnection("127.0.0.1", port)

    @classmethod
    def to(cls, server):
        return cls(server.port, server.api.token)

    def request(self, method, path, body=None, headers=None):
        self._http.request(method, path, body, self._headers | (headers or {}))
        response = self._http.getresponse()
        content = response.read()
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


def compare(headings, sides, warm_up=WARM_UP, samples=SAMPLES):
    """Each side maps a name to a function of the sample's number. Sides take turns, so noise falls on both."""
    print(f"\n| Median, ms | {' | '.join(headings)} | Ratio |\n| --- | --- | --- | --- |")
    for name in sides[0]:
        times = [[] for _ in sides]
        for number in range(warm_up + samples):
            for side, taken in zip(sides, times, strict=True):
                start = time.perf_counter()
                side[name](number)
                taken.append((time.perf_counter() - start) * 1000)
        small, large = (statistics.median(taken[warm_up:]) for taken in times)
        print(f"| {name} | {small:.2f} | {large:.2f} | {large / small:.2f} |", flush=True)
