"""A reverse proxy on loopback that serves one prefix, and answers 404 elsewhere as the rest of a site would."""

import socket
import threading
from contextlib import suppress
from http.client import parse_headers
from socketserver import StreamRequestHandler, ThreadingTCPServer


class _Handler(StreamRequestHandler):
    def handle(self):
        proxy, line = self.server, self.rfile.readline().decode()
        if not line:
            return
        (method, target, version), headers = line.split(), parse_headers(self.rfile)
        if not f"{target.partition('?')[0]}/".startswith(f"{proxy.prefix}/"):
            proxy.strays.append(target)
            self.wfile.write(b"HTTP/1.1 404 Not Found\r\nContent-Length: 0\r\nConnection: close\r\n\r\n")
            return
        # As nginx does unless it is told otherwise, it names the server by its address.
        changed = {"Host": f"127.0.0.1:{proxy.upstream}", "X-Forwarded-For": self.client_address[0]} | proxy.headers
        changed["Connection"] = "upgrade" if headers["Upgrade"] else "close"
        for name, value in changed.items():
            del headers[name]
            headers[name] = value
        if proxy.strips:
            target = "/" + target.removeprefix(proxy.prefix).removeprefix("/")
        head = "".join(f"{name}: {value}\r\n" for name, value in headers.items())
        with socket.create_connection(("127.0.0.1", proxy.upstream)) as upstream, suppress(OSError):
            upstream.sendall(f"{method} {target} {version}\r\n{head}\r\n".encode("latin-1"))
            sender = threading.Thread(target=self._send_on, args=[upstream], daemon=True)
            sender.start()
            try:
                while data := upstream.recv(65536):
                    self.wfile.write(data)
            finally:
                self.connection.shutdown(socket.SHUT_RDWR)
                sender.join()

    def _send_on(self, upstream):
        with suppress(OSError, ValueError):
            while data := self.rfile.read1(65536):
                upstream.sendall(data)
            upstream.shutdown(socket.SHUT_RDWR)


class Proxy(ThreadingTCPServer):
    """`strays` are the requests that missed the prefix. `strips` and `headers` may be changed while it runs."""

    daemon_threads, request_queue_size = True, 128

    def __init__(self, prefix, upstream):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.prefix, self.upstream, self.strips, self.headers, self.strays = prefix, upstream, False, {}, []
        self.origin = f"http://127.0.0.1:{self.server_address[1]}"
        self.url = self.origin + prefix
        threading.Thread(target=self.serve_forever, args=[0.02], daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()
