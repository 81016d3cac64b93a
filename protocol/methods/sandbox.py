"""A session's sandbox, as clients see it and widen it."""

from attrs import Attribute, field, frozen

from .. import hosts
from ..convert import camel
from ..errors import BadParameters

MOST_HOSTS = 1000


@frozen
class Sandbox:
    """What a session's sandbox may reach, besides its provider's hosts and what `config.toml` allows."""

    hosts: list[str] = field(factory=list)
    ports: list[int] = field(factory=list)
    #: The hosts that its agent has been kept from.
    refused: list[str] = field(factory=list)

    def widened(self, more_hosts: list[str] | None, more_ports: list[int] | None) -> "Sandbox":
        patterns = dict.fromkeys([*self.hosts, *map(hosts.read_pattern, more_hosts or ())])
        return Sandbox(list(patterns), sorted({*self.ports, *(more_ports or ())}), self.refused)


def check_hosts(_: object, attribute: "Attribute[list[str] | None]", patterns: list[str] | None) -> None:
    try:
        if len([hosts.read_pattern(text) for text in patterns or ()]) > MOST_HOSTS:
            raise BadParameters(f"must have at most {MOST_HOSTS} hosts")
    except ValueError as exc:
        raise BadParameters(f"has an `{camel(attribute.name)}` that {exc}") from None


def check_ports(_: object, attribute: "Attribute[list[int] | None]", ports: list[int] | None) -> None:
    try:
        hosts.check_ports(ports or ())
    except ValueError as exc:
        raise BadParameters(f"has an `{camel(attribute.name)}` that {exc}") from None
