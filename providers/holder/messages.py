"""What a daemon and a holder say to each other. Two versions of Turnkeeper may share this format.

A frame is a 4-byte length, then a message: a `Batch` in MessagePack, or any other as JSON.
Raise `FORMAT` with any change that an older or newer peer could not ignore, here or in `interface`.
`Hello` and `Greeting` never change, so that any version can ask any holder what it is.
"""

import json
import struct
from typing import TYPE_CHECKING, Literal, TypeAlias

import msgspec
from attrs import field, frozen

from ...protocol.convert import make_converter, tag_union
from ...protocol.events import DetachedProcess
from ...protocol.text import dumps
from ..interface import Chunk, Command, Opening, Order, Report, ToolUpdate

if TYPE_CHECKING:
    from ...protocol.methods import Holder

FORMAT = 2
LENGTH = struct.Struct("!I")
#: Room for the longest prompt, even if each of its characters is escaped, and for the largest batch.
FRAME_BYTES = 256 * 1024 * 1024


class BadFrame(Exception):
    pass


# From the daemon. An `agent` is the name of its tree: "<session>:<generation>".


@frozen
class Hello:
    pass


@frozen
class Configure:
    """The first of these attaches the daemon, and is answered with `Attached`."""

    #: How long the agents run on once the daemon has gone, in seconds.
    lease: float
    #: The holder reads its providers from this text of `config.toml`, as if in this folder and environment.
    config: str = field(default="", repr=False)
    folder: str = "/"
    environment: dict[str, str] = field(factory=dict, repr=False)


@frozen
class Start:
    """Spawn an agent, and send its reports. This is answered with `Held`."""

    agent: str
    provider: str
    command: Command
    opening: Opening
    start_timeout: float


@frozen
class Acknowledge:
    """The batches up to this one are committed. For an adopted agent, this also asks for those after it."""

    agent: str
    batch: int


@frozen
class Forward:
    """An agent's orders are numbered from 1, as they arrive."""

    agent: str
    order: Order


Subject: TypeAlias = Literal["ping", "backlog", "stderr", "detached", "kill"]


@frozen
class Query:
    """This is answered with a `Result` that has the same id."""

    id: int
    subject: Subject
    agent: str = ""


@frozen
class Release:
    """The agent's end is committed, so the holder can forget it."""

    agent: str


# From the holder


@frozen
class Greeting:
    format: int
    version: str
    pid: int
    #: Tells one installation of Turnkeeper from another with the same version.
    installation: str
    agents: list[str]

    @property
    def is_compatible(self) -> bool:
        return self.format == FORMAT

    def describe(self, agents: int, *, current: bool) -> "Holder":
        """The holder's entry in `daemon.info`."""
        return {"pid": self.pid, "version": self.version, "agents": agents, "current": current}


@frozen
class Held:
    agent: str
    pid: int | None
    #: The tree's rlimit mark, with which the daemon can kill the tree itself.
    mark: int
    #: How many orders have arrived.
    orders: int
    #: The last batch that was acknowledged, and the last that was sent.
    acknowledged: int
    sent: int
    #: A kill has been asked for, so no more reports will come.
    killing: bool


@frozen
class Attached:
    agents: list[Held]
    #: How long the holder was without a daemon, in seconds.
    away: float


class Batch(msgspec.Struct, array_like=True, gc=False):
    agent: str
    number: int
    #: How many orders have arrived.
    orders: int
    #: The lines of output since the last batch that were not part of the agent's protocol.
    noise_lines: int
    #: An acknowledgement wakes the holder, so it asks for one only every few batches.
    wants_acknowledgement: bool
    #: A line of JSON for each report, so that batches merge by being joined.
    reports: bytes


@frozen
class Result:
    """Only the fields that belong to the query's subject are set."""

    id: int
    backlog: bool = False
    stderr: str | None = None
    detached: list[DetachedProcess] = field(factory=list)
    status: int | None = None
    survivors: list[int] = field(factory=list)


ToHolder: TypeAlias = Hello | Configure | Start | Acknowledge | Forward | Query | Release
_AsJson: TypeAlias = ToHolder | Greeting | Held | Attached | Result
Message: TypeAlias = _AsJson | Batch

_converter = make_converter()
_converter.register_unstructure_hook(ToolUpdate, msgspec.to_builtins)  # For the one inside an `Asked`.
_converter.register_structure_hook(ToolUpdate, msgspec.convert)
for _union in (Order, Report, _AsJson):
    tag_union(_converter, _union)
_write_message, _write_report = map(_converter.get_unstructure_hook, (_AsJson, Report))
_read_message, _read_report = map(_converter.get_structure_hook, (_AsJson, Report))
_encode_lines = msgspec.json.Encoder().encode_lines
_decode_lines = msgspec.json.Decoder(Chunk | ToolUpdate | dict).decode_lines
_encode_batch, _decode_batch = msgspec.msgpack.Encoder().encode, msgspec.msgpack.Decoder(Batch).decode


def encode(message: Message) -> bytes:
    # Unlike msgspec, `json` keeps the surrogates that stand for undecodable bytes in a path or variable.
    body = _encode_batch(message) if type(message) is Batch else json.dumps(_write_message(message)).encode()
    return LENGTH.pack(len(body)) + body


def decode(body: bytes | bytearray) -> Message:
    """`body` is a frame without its length."""
    try:
        return _read_message(json.loads(body), _AsJson) if body.startswith(b"{") else _decode_batch(body)
    except Exception as exc:
        raise BadFrame(f"a frame that cannot be read ({type(exc).__name__})") from exc


def encode_reports(reports: list[Report]) -> bytes:
    values = [one if isinstance(one, msgspec.Struct) else _write_report(one) for one in reports]
    try:
        return _encode_lines(values)
    except UnicodeEncodeError:
        return "".join(f"{dumps(value)}\n" for value in msgspec.to_builtins(values)).encode()


def decode_reports(lines: bytes) -> list[Report]:
    try:
        return [_read_report(one, Report) if type(one) is dict else one for one in _decode_lines(lines)]
    except Exception as exc:
        raise BadFrame(f"a report that cannot be read ({type(exc).__name__})") from exc


def only_output(lines: bytes) -> bool:
    """Whether the encoded reports are all chunks and tool updates."""
    return not lines.startswith(b"{") and b"\n{" not in lines


def fit_in_one_batch(first: bytes, second: bytes) -> bool:
    """Whether the two runs of encoded reports, joined, would still be quick to record."""
    return len(first) + len(second) <= 32 * 1024 and first.count(b"\n") + second.count(b"\n") <= 256
