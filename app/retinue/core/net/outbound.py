"""Requests to addresses that came from a model, or from anyone but an admin: public addresses only."""

import asyncio
import socket
import ssl
import zlib
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from ipaddress import IPv4Address, IPv6Address, ip_address, ip_network

import httpx2

from retinue.core.problems import Code, Unanswered, refusal
from retinue.core.settings import Settings

MAX_BYTES = 2 * 1024 * 1024
MAX_REDIRECTS = 5

_PORTS = {"http": 80, "https": 443}
_NAT64 = ip_network("64:ff9b::/96")
_GLOBAL_UNICAST = ip_network("2000::/3")
# Some versions of Python take these for global. The last is Azure's host agent.
_SPECIAL = tuple(map(ip_network, ("192.0.0.0/24", "192.88.99.0/24", "2001::/23", "3fff::/20", "168.63.129.16/32")))


@dataclass(frozen=True)
class HttpResponse:
    url: str  # After redirects.
    status: int
    headers: httpx2.Headers
    body: bytes
    is_cut: bool  # The body went on past the limit.
    charset: str | None

    @property
    def media_type(self) -> str:
        return self.headers.get("content-type", "").partition(";")[0].strip().lower()

    @property
    def text(self) -> str:
        try:
            return self.body.decode(self.charset or "utf-8-sig", "replace")
        except (LookupError, UnicodeError):
            return self.body.decode(errors="replace")


def is_public(address: str) -> bool:
    """Tell whether an IP address is public. An IPv6 address that carries an IPv4 address is judged by that one."""
    ip = ip_address(address)
    if isinstance(ip, IPv6Address):
        carried = IPv4Address(int(ip) & 0xFFFF_FFFF) if ip in _NAT64 else ip.ipv4_mapped or ip.sixtofour
        if carried is None and ip not in _GLOBAL_UNICAST:
            return False
        ip = carried or ip
    return ip.is_global and not ip.is_multicast and not any(ip in network for network in _SPECIAL)


def parse_url(text: str) -> httpx2.URL:
    try:
        url = httpx2.URL(text.strip())
        is_valid = url.scheme in _PORTS and url.host and "%" not in url.host and 0 < _port(url) < 65_536
    except (httpx2.InvalidURL, ValueError):
        is_valid = False
    if not is_valid:
        raise refusal(Code.INVALID, "Give an address that starts with http:// or https://.")
    if url.userinfo:
        raise refusal(Code.INVALID, "Leave credentials out of the address.")
    return url


def is_listed(settings: Settings, url: httpx2.URL) -> bool:
    host = url.host.rstrip(".")
    bracketed = f"[{host}]" if ":" in host else host
    return not {host, bracketed, f"{bracketed}:{_port(url)}"}.isdisjoint(settings.outbound_allow)


async def allowed_addresses(settings: Settings, url: httpx2.URL) -> list[str]:
    """Return the addresses that the host resolves to, and refuse unless all are allowed.

    Connect to these, since a second look-up may differ.
    """
    addresses = await _resolve(url)
    if not is_listed(settings, url) and not all(map(is_public, addresses)):
        message = f"{url.host} is not a public address. An operator can list it in RETINUE_OUTBOUND_ALLOW."
        raise refusal(Code.FORBIDDEN, message)
    return addresses


async def fetch(
    settings: Settings,
    address: str,
    *,
    method: str = "GET",
    headers: Mapping[str, str] | None = None,
    content: bytes | None = None,
    seconds: float = 30,
    max_bytes: int = MAX_BYTES,
    set_by_admin: bool = False,
    follows: bool = True,
) -> HttpResponse:
    """Make a request under the outbound policy, and return the response.

    An address that was `set_by_admin` may be private. A request to such an address, or one with headers or content,
    never follows a redirect to another origin.
    """
    url = parse_url(address)
    stays = bool(set_by_admin or headers or content)
    try:
        async with asyncio.timeout(seconds):
            for _ in range(MAX_REDIRECTS + 1):
                addresses = await (_resolve(url) if set_by_admin else allowed_addresses(settings, url))
                answer = await _request(url, addresses, method, headers or {}, content, max_bytes)
                if not (follows and answer.status in (301, 302, 303, 307, 308) and "location" in answer.headers):
                    return answer
                target = parse_url(str(url.join(answer.headers["location"])))
                if stays and origin(target) != origin(url):
                    message = f"{url.host} redirects to another origin, {origin(target)}. That is not followed."
                    raise refusal(Code.FORBIDDEN, message)
                if answer.status == 303 or (answer.status < 303 and method == "POST"):
                    method = "GET"
                    content = None
                url = target
    except TimeoutError:
        raise Unanswered(f"{url.host} did not answer within {seconds:g} seconds.") from None
    except (httpx2.ReadError, httpx2.RemoteProtocolError) as error:
        raise Unanswered(f"The request to {url.host} failed: {str(error) or type(error).__name__}") from None
    except (httpx2.HTTPError, httpx2.InvalidURL, zlib.error) as error:
        cause = str(error) or type(error).__name__
        raise refusal(Code.UNAVAILABLE, f"The request to {url.host} failed: {cause}") from None
    raise refusal(Code.LIMIT_EXCEEDED, f"The limit is {MAX_REDIRECTS} redirects.")


def _port(url: httpx2.URL) -> int:
    return _PORTS[url.scheme] if url.port is None else url.port


def origin(url: httpx2.URL) -> str:
    return f"{url.scheme}://{url.host}:{_port(url)}"


async def _resolve(url: httpx2.URL) -> list[str]:
    try:
        found = await asyncio.get_running_loop().getaddrinfo(url.raw_host.decode(), _port(url), type=socket.SOCK_STREAM)
    except (OSError, UnicodeError):
        raise refusal(Code.UNAVAILABLE, f"The host {url.host} could not be found.") from None
    return list(dict.fromkeys(str(entry[4][0]) for entry in found))


@cache
def _tls() -> ssl.SSLContext:
    return httpx2.create_ssl_context()


async def _request(
    url: httpx2.URL,
    addresses: list[str],
    method: str,
    headers: Mapping[str, str],
    content: bytes | None,
    max_bytes: int,
) -> HttpResponse:
    sent = httpx2.Headers({"User-Agent": "Retinue", "Accept": "*/*", "Accept-Encoding": "gzip"})
    sent.update({**headers, "Host": url.netloc.decode()})
    extensions = {"sni_hostname": url.raw_host.decode(), "timeout": httpx2.Timeout(None, connect=10).as_dict()}
    # A bare transport uses no proxy, which would look the name up again, and keeps no cookies.
    async with httpx2.AsyncHTTPTransport(verify=_tls()) as transport:
        for address in addresses:
            pinned = url.copy_with(host=address)
            try:
                response = await transport.handle_async_request(
                    httpx2.Request(method, pinned, headers=sent, content=content, extensions=extensions)
                )
                break
            except (httpx2.ConnectError, httpx2.ConnectTimeout):
                if address == addresses[-1]:
                    raise
        try:
            body = await _read(response, max_bytes + 1)
        finally:
            await response.aclose()
    is_cut = len(body) > max_bytes
    return HttpResponse(
        str(url), response.status_code, response.headers, body[:max_bytes], is_cut, response.charset_encoding
    )


async def _read(response: httpx2.Response, limit: int) -> bytes:
    """Read the body until it reaches the limit.

    It is unpacked here, since the client would unpack a chunk to any size.
    """
    is_packed = response.headers.get("content-encoding", "").lower() in ("gzip", "deflate")
    unpacker = zlib.decompressobj(zlib.MAX_WBITS | 32)
    body = bytearray()
    assert isinstance(response.stream, httpx2.AsyncByteStream)
    async for chunk in response.stream:
        body += unpacker.decompress(chunk, limit - len(body)) if is_packed else chunk
        if len(body) >= limit or unpacker.eof:
            break
    return bytes(body)
