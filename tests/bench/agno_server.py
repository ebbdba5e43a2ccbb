"""Agno's AgentOS, run by the Python of its own environment: agno_server.py DATABASE_URL MODEL_URL SOCKET."""

import socket
import sys

import uvicorn
from agno.db.postgres import PostgresDb
from agno.db.sqlite import SqliteDb
from agno.models.openai import OpenAIChat
from agno.os import AgentOS
from agno.registry import Registry

database_url, model_url, descriptor = sys.argv[1:]
database = (SqliteDb if database_url.startswith("sqlite") else PostgresDb)(id="bench", db_url=database_url)
# A registered model keeps its client between runs, as ours does.
registry = Registry(models=[OpenAIChat(id="scripted", base_url=model_url, api_key="bench")], dbs=[database])
app = AgentOS(db=database, registry=registry, telemetry=False).get_app()
listener = socket.socket(fileno=int(descriptor))
listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
uvicorn.Server(uvicorn.Config(app, access_log=False, log_level="warning", timeout_keep_alive=3600)).run([listener])
