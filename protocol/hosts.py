"""Names and addresses of hosts, and which of them a sandbox may reach. No I/O."""

import ipaddress
import re
from collections.abc import Collection, Iterable
from typing import Literal
from urllib.parse import urlsplit

MOST_PORTS = 64

_NAME = re.compile(r"(?=.{1,253}\Z)[a-z0-9_-]{1,63}(\.[a-z0-9_-]{1,63})*")
#: IPv6 prefixes whose last 32 bits are an IPv4 address: mapped, and NAT64's.
_EMBEDDING = ipaddress.ip_network("::ffff:0:0/96"), ipaddress.ip_network("64:ff9b::/96")
_GLOBAL_IPV6 = ipaddress.ip_network("2000::/3")
#: Older Pythons count most of the first as public. The second is a cloud's service for its own machines.
_ALSO_PRIVATE = ipaddress.ip_network("192.0.0.0/24"), ipaddress.ip_network("168.63.129.16/32")


def split(authority: str) -> tuple[str, int | None]:
    """The host, in its one spelling, and the port of `HOST` or `HOST:PORT`. Raises `ValueError`."""
    match = re.fullmatch(r"(?:\[([0-9a-f:.]+)\]|([^:]+?)\.?)(?::([0-9]{1,5}))?", authority.lower())
    if not match or not (match[1] or _NAME.fullmatch(match[2])) or not 0 < int(match[3] or 1) < 65536:
        raise ValueError(authority)
    host = str(ipaddress.IPv6Address(match[1])) if match[1] else match[2]
    return host, int(match[3]) if match[3] else None


def joined(host: str, port: int | None = None) -> str:
    return (f"[{host}]" if ":" in host else host) + (f":{port}" if port else "")


def read_pattern(text: str) -> str:
    """The pattern in its one spelling. Raises `ValueError` with the end of a sentence."""
    if (text := text.strip()) == "*":
        return text
    wildcard = "*." if text.startswith("*.") else ""
    try:
        return wildcard + joined(*split(text.removeprefix(wildcard)))
    except ValueError:
        forms = "`example.com`, `*.example.com`, `example.com:8443` or `*`"
        raise ValueError(f"must name a host as in {forms}, not {text[:100]!r}") from None


def listing(patterns: Iterable[str], host: str, port: int) -> Literal["exact", "wildcard"] | None:
    """How the patterns list the host, if they do. Only an exact listing may lead to a private address."""
    names, listed = (joined(host), joined(host, port)), set(patterns)
    if listed.intersection(names):
        return "exact"
    endings = tuple(pattern[1:] for pattern in listed if pattern.startswith("*"))
    return "wildcard" if any(name.endswith(endings) for name in names) else None


def is_public(text: str) -> bool:
    """False for an address of this machine or its networks, in any of the forms that IPv6 has for it."""
    address = ipaddress.ip_address(text)
    if isinstance(address, ipaddress.IPv6Address):
        if any(address in prefix for prefix in _EMBEDDING):
            address = ipaddress.IPv4Address(address.packed[-4:])
        elif address not in _GLOBAL_IPV6 or address.sixtofour or address.teredo:
            return False
    return address.is_global and not address.is_multicast and not any(address in n for n in _ALSO_PRIVATE)


def is_loopback(host: str) -> bool:
    return host in ("localhost", "127.0.0.1", "::1")


def leads_to_this_machine(url: str) -> bool:
    """Whether the URL's host is on loopback, in any spelling. A proxy would take that for its own."""
    host = (urlsplit(url).hostname or "").removesuffix(".")
    try:
        return ipaddress.ip_address(host.removeprefix("::ffff:")).is_loopback
    except ValueError:
        return host.rpartition(".")[2] == "localhost"


def check_ports(ports: Collection[int]) -> None:
    """Raises `ValueError` with the end of a sentence. Nothing in a sandbox may listen on a lower port."""
    if len(ports) > MOST_PORTS or not all(1024 <= port <= 65535 for port in ports):
        raise ValueError(f"must have at most {MOST_PORTS} ports, each from 1024 to 65535")
