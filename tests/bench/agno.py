"""Agno's AgentOS, installed in an environment of its own, as a server to compare with."""

import json
import os
import socket
import subprocess
import sys
from functools import cache
from pathlib import Path

from tests.bench.timing import Connection

ENVIRONMENT = Path(sys.prefix, "agno")
PACKAGES = ("agno[os,sqlite]==3.1.10", "openai", "psycopg[binary]", "uvicorn[standard]")
FORM = {"Content-Type": "application/x-www-form-urlencoded"}


@cache
def _python():
    python = ENVIRONMENT / "bin" / "python"
    stamp = ENVIRONMENT / ".installed"
    if not (stamp.exists() and stamp.read_text() == str(PACKAGES)):
        uv = [sys.executable, "-m", "uv", "--quiet"]
        subprocess.run([*uv, "venv", "--allow-existing", "--python", sys.executable, ENVIRONMENT], check=True)
        subprocess.run([*uv, "pip", "install", "--compile-bytecode", "--python", python, *PACKAGES], check=True)
        stamp.write_text(str(PACKAGES))
    return python


def _config(agent_id, prompt):
    model = {"id": "scripted", "name": "OpenAIChat", "provider": "OpenAI"}
    return {"id": agent_id, "name": agent_id, "instructions": prompt, "model": model, "db": {"id": "bench"}}


class Agno:
    """It runs on the rig's kind of database, and ends with the rig."""

    def __init__(self, rig, model_server):
        folder = rig.folder()
        url = rig.database_url() or f"sqlite:///{folder}/agno.db"
        self.database_url = url.replace("postgresql://", "postgresql+psycopg://")
        environment = {"PATH": os.environ["PATH"], "HOME": str(folder), "AGNO_TELEMETRY": "false"}
        with socket.create_server(("127.0.0.1", 0), backlog=2048) as listener:
            script = Path(__file__).with_name("agno_server.py")
            command = [_python(), "-P", script, self.database_url, f"{model_server.url}/v1", str(listener.fileno())]
            process = subprocess.Popen(command, env=environment, pass_fds=[listener.fileno()], stdout=sys.stderr)
            self.process = rig.enter_context(process)
            rig.callback(process.kill)
            self.port = listener.getsockname()[1]
        self.connection = Connection(self.port)

    def _post(self, path, **body):
        return self.connection.request("POST", path, json.dumps(body))

    def create(self, agent_id, prompt):
        fields = {"component_id": agent_id, "component_type": "agent", "description": "Answers questions"}
        self._post("/components", name=agent_id, stage="published", config=_config(agent_id, prompt), **fields)

    def save(self, agent_id, prompt):
        self._post(f"/components/{agent_id}/configs", stage="published", config=_config(agent_id, prompt))

    def has_conversations(self):
        return bool(json.loads(self.connection.get("/sessions?type=agent"))["data"])
