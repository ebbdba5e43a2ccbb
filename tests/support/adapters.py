"""An adapter of each type. All take the same words: `hang`, `fail`, or anything else to succeed."""

import base64
import json
import os
import sys
import threading
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from types import SimpleNamespace

from standardwebhooks import Webhook

from tests.support.installation import eventually

SHELL = r"""
sleep 600 &
cat /proc/$$/environ > env
cp -r "$RETINUE_FILES" files
echo $$ $! >> pids
case "$(cat)" in
hang) printf Working.; wait;;
fail) echo "No luck with $SERVICE_KEY" >&2; exit 3;;
esac
echo 'retinue-usage: {"input_tokens": 20, "output_tokens": 10, "cost": 0.25}' >&2
echo "Done with $SERVICE_KEY"
"""
ACP = {"type": "ACP", "config": {"command": sys.executable, "args": [str(Path(__file__).with_name("acp_agent.py"))]}}


def shell(script=SHELL, **extras):
    return {"type": "PROCESS", "config": {"command": "sh", "args": ["-c", script], **extras}}


def with_adapter(api, adapter, **changes):
    """Without the skills that other tests have left on the server."""
    return api.create(adapter=adapter, **{"skills": {"mode": "NONE"}} | changes)


def starts(folder):
    """For each start of an adapter in the folder, the ids of its processes."""
    file = folder / "pids"
    return [line.split() for line in file.read_text().splitlines()] if file.exists() else []


def variables(folder):
    return dict(entry.split("=", 1) for entry in (folder / "env").read_text().split("\0") if entry)


def is_alive(pid):
    with suppress(OSError):
        return Path("/proc", pid, "stat").read_text().rpartition(")")[2].split()[0] != "Z"
    return False


def expect_nothing_left(folder):
    pids = [pid for start in starts(folder) for pid in start]
    assert pids
    eventually(lambda: not any(map(is_alive, pids)) and not Path(variables(folder)["RETINUE_FILES"]).exists())


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        service, body = self.server.service, self.rfile.read(int(self.headers["content-length"]))
        event = Webhook(service.secret).verify(body, dict(self.headers))
        service.events.append(event | {"authorization": self.headers["authorization"]})
        message, key = event["data"].get("message"), event["data"].get("env", {}).get("SERVICE_KEY")
        if message == "hang":
            service.closing.wait()
            return
        usage = {"input_tokens": 20, "output_tokens": 10, "cost": 0.25}
        status, reply = (503, f"No luck with {key}") if message == "fail" else (200, f"Done with {key}")
        content = json.dumps({"output": reply, "usage": usage} if message != "babble" else {"text": 1}).encode()
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", len(content))
        self.end_headers()
        self.wfile.write(content)

    def log_message(self, *_):
        pass


@contextmanager
def http_service():
    """It records the requests whose signature is right, and answers no others."""
    with ThreadingHTTPServer(("127.0.0.1", 0), _Handler) as server:
        secret = f"whsec_{base64.b64encode(os.urandom(32)).decode()}"
        config = {"url": f"http://127.0.0.1:{server.server_port}/runs", "secret": secret, "allow_private": True}
        adapter = {"type": "HTTP", "config": config}
        server.service = SimpleNamespace(secret=secret, events=[], closing=threading.Event(), adapter=adapter)
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield server.service
        finally:
            server.service.closing.set()
            server.shutdown()
