"""A model on loopback that streams one long answer at a steady pace, for next to no CPU."""

import asyncio
import json
import re
import threading
import time

import uvloop

from tests.support import wire_formats
from tests.support.model_server import Reply

TOKENS = 500
TOKENS_A_SECOND = 50
WORDS = [f"Word{number:03}" for number in range(TOKENS)]

_HEAD = b"HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\nTransfer-Encoding: chunked\r\n\r\n"


def _answer():
    """Sentences of 12 words, in paragraphs of 5 sentences."""
    sentences = [" ".join(WORDS[first : first + 12]) + "." for first in range(0, TOKENS, 12)]
    return "\n\n".join(" ".join(sentences[first : first + 5]) for first in range(0, len(sentences), 5))


def _chunks():
    """One for each token, and then those that end the answer."""
    reply = Reply(_answer(), usage=(500, TOKENS))
    for event in wire_formats.stream("/chat/completions", {"model": "scripted"}, reply, 0):
        if event is not wire_formats.AFTER_FIRST_WORD:
            data = f"data: {event if isinstance(event, str) else json.dumps(event)}\n\n".encode()
            yield b"%x\r\n%s\r\n" % (len(data), data)
    yield b"0\r\n\r\n"


class PacedModel:
    """It speaks Chat Completions. `durations` has the seconds that each answer took it."""

    def __init__(self):
        self.is_paced = True
        self.durations = []
        self._chunks = list(_chunks())
        self._writers = set()
        self._loop = uvloop.new_event_loop()
        self._server = self._loop.run_until_complete(asyncio.start_server(self._serve, "127.0.0.1", 0, backlog=2048))
        self.url = f"http://127.0.0.1:{self._server.sockets[0].getsockname()[1]}"
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)
        self._thread.start()

    def close(self):
        asyncio.run_coroutine_threadsafe(self._hang_up(), self._loop).result()
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    async def _hang_up(self):
        self._server.close()
        for writer in self._writers:
            writer.transport.abort()
        await asyncio.gather(*asyncio.all_tasks() - {asyncio.current_task()})

    async def _serve(self, reader, writer):
        self._writers.add(writer)
        try:
            while True:
                head = await reader.readuntil(b"\r\n\r\n")
                await reader.readexactly(int(re.search(rb"(?i)content-length: *(\d+)", head)[1]))
                await self._stream(writer)
        except (asyncio.IncompleteReadError, ConnectionError):
            pass  # The client has hung up.
        finally:
            self._writers.remove(writer)
            writer.close()

    async def _stream(self, writer):
        """Each token is due at its own time, however late the one before it was or however slow the reader is."""
        start = time.perf_counter()
        writer.write(_HEAD)
        for number, chunk in enumerate(self._chunks, 1):
            if self.is_paced and number <= TOKENS:
                await asyncio.sleep(start + number / TOKENS_A_SECOND - time.perf_counter())
            if writer.is_closing():
                raise ConnectionResetError
            writer.write(chunk)
        self.durations.append(time.perf_counter() - start)
