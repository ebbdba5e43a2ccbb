"""Starting a server or a worker, and signing in to it."""

import asyncio
import gc
import signal
import socket
import sys
import threading
import webbrowser
from contextlib import nullcontext
from types import FrameType
from typing import Annotated

import typer

from retinue.core.problems import Code, refusal
from retinue.core.settings import Settings, load_settings

HOST = "127.0.0.1"
PORT = 8420
# Nearly all that a request makes is freed by its end, so looking for garbage after each 700 objects finds little.
YOUNG_OBJECTS = 20_000
# A database thread waits this long for a busy event loop after each call to its driver. Python's default is 0.005.
SWITCH_SECONDS = 0.001


def serve(
    host: Annotated[str, typer.Option(help="The address to listen on.")] = HOST,
    port: Annotated[int, typer.Option(min=0, max=65535, help="The port. 0 takes a free one.")] = PORT,
    open_browser: Annotated[bool, typer.Option("--open/--no-open", help="Open the sign-in link.")] = True,
    runs: Annotated[bool, typer.Option(help="Carry out runs, or leave them all to workers.")] = True,
) -> None:
    """Serve the pages and the API, and carry out runs."""
    gc.disable()  # Until it serves. What is imported stays, so looking for garbage in it is wasted time.
    import uvicorn

    from retinue import wiring
    from retinue.auth import sign_in, users
    from retinue.cli.stopping import Stop
    from retinue.main import create_app
    from retinue.web.framework.guard import MAX_BODY
    from retinue.web.framework.websockets import GuardedWebSocket

    settings = _begin()
    stop = Stop()
    with _listen(host, port) as listener, wiring.open_database(settings) as database:
        shown_host = HOST if host in ("0.0.0.0", "::") else f"[{host}]" if ":" in host else host
        url = _base_url(settings, f"http://{shown_host}:{listener.getsockname()[1]}")
        with database.writing() as session:
            actor = wiring.operator(session)
            has_password = users.get_user(session, actor, actor.user_id).password_hash
            # Such a server's output is collected, and its first admin may never get a password.
            is_deployed = settings.log_format == "json" or settings.oidc_issuer
            link = None if has_password or is_deployed else url + sign_in.create_link(session, actor, actor.user_id)

        class Server(uvicorn.Server):
            async def startup(self, sockets: list[socket.socket] | None = None) -> None:
                await super().startup(sockets)
                if not self.started:
                    return
                _collect_again()
                print(f"Retinue is at {url}", flush=True)
                if link:
                    print(f"Sign in with this link, which works once: {link}", flush=True)
                    if open_browser:
                        threading.Thread(target=webbrowser.open, args=[link], daemon=True).start()
                elif not has_password:
                    print("To sign in as the first admin, run `retinue login-link`.", flush=True)

            def handle_exit(self, sig: int, frame: FrameType | None) -> None:
                stop.signal()

            async def main_loop(self) -> None:
                """Requests are answered all through the drain, so that a load balancer can learn of it."""
                ticking = asyncio.create_task(super().main_loop())
                await stop.wait_and_drain(self.lifespan.state["installation"])
                self.should_exit = True
                await ticking

        # Not uvicorn's access log, which has paths, and a sign-in link is one.
        config = uvicorn.Config(
            create_app(settings, database, url, runs),
            log_config=None,
            access_log=False,
            proxy_headers=False,  # The app reads them, by its own setting.
            lifespan="on",
            ws=GuardedWebSocket,
            ws_max_size=MAX_BODY,
            ws_per_message_deflate=False,
            timeout_graceful_shutdown=2,
        )
        server = Server(config)
        server.run([listener])
        if not server.started or stop.is_outdated:
            raise typer.Exit(1)


def worker(
    host: Annotated[str, typer.Option(help="The address to listen on, with --port.")] = HOST,
    port: Annotated[
        int | None, typer.Option(min=1, max=65535, help="A port for /healthz, /readyz and /metrics. By default none.")
    ] = None,
) -> None:
    """Carry out runs and background work, and serve no pages."""
    gc.disable()
    from retinue import wiring
    from retinue.cli.probing import answering_probes
    from retinue.cli.stopping import Stop
    from retinue.monitoring.watching import watching

    settings = _begin()
    stop = Stop()

    async def work() -> None:
        async with (
            wiring.as_server(database, None) as installation,
            answering_probes(listener, installation=installation, metrics=metrics) if listener else nullcontext(),
        ):
            _collect_again()
            print("The worker is ready.", flush=True)
            await stop.wait_and_drain(installation)

    with (
        nullcontext() if port is None else _listen(host, port) as listener,
        wiring.open_database(settings) as database,
        watching(settings) as metrics,
    ):
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, lambda *_: stop.signal())
        asyncio.run(work())
    if stop.is_outdated:
        raise typer.Exit(1)


def login_link() -> None:
    """Print a link that signs the first admin in, once."""
    from retinue import wiring
    from retinue.auth import sign_in
    from retinue.jobs.presence import living_processes

    settings = load_settings()
    with wiring.open_database(settings) as database, database.writing() as session:
        actor = wiring.operator(session)
        serving = next((p.url for p in living_processes(session) if p.url), f"http://{HOST}:{PORT}")
        link = _base_url(settings, serving) + sign_in.create_link(session, actor, actor.user_id)
    print(link)


def _begin() -> Settings:
    from retinue.monitoring.logs import configure_logging

    settings = load_settings()
    configure_logging(settings)
    return settings


def _collect_again() -> None:
    gc.freeze()
    gc.set_threshold(YOUNG_OBJECTS)
    sys.setswitchinterval(SWITCH_SECONDS)
    gc.enable()


def _base_url(settings: Settings, listening_at: str) -> str:
    return str(settings.public_url or listening_at).rstrip("/")


def _listen(host: str, port: int) -> socket.socket:
    try:
        listener = socket.create_server(
            (host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET, backlog=2048
        )
    except OSError as error:
        raise refusal(
            Code.UNAVAILABLE, f"Can't listen on {host}:{port}: {error.strerror}. Try another --port."
        ) from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener
