"""What every method has in common, and the checks of parameters that several share."""

from collections.abc import Callable, Iterable
from typing import Any, ClassVar, Generic, TypedDict, TypeVar

from attrs import Attribute

from ..errors import BadParameters
from ..limits import ENVIRONMENT_BYTES, MIB, NAME_CHARACTERS, VARIABLE_BYTES
from ..text import JsonObject, clip, dumps

Result = TypeVar("Result")

#: Every method, by its name. Defining a class with a `method` adds it.
METHODS: dict[str, type["Method[Any]"]] = {}


class Method(Generic[Result]):
    """A subclass's fields are the method's parameters, and `Result` is the type of the JSON that it returns.

    Its docstring and its `#:` comments become docs/reference.md.
    """

    __slots__ = ()

    method: ClassVar[str]
    #: Whether `request.cancel` can end the request.
    cancellable: ClassVar[bool] = False
    #: Whether the method only ends work. It then takes effect even if the journal cannot record it.
    stops_work: ClassVar[bool] = False

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        if "method" in vars(cls):
            METHODS[cls.method] = cls

    def encode_result(self, result: Result) -> str:
        """The result as JSON text. The daemon answers through this, so that mypy checks each answer."""
        return dumps(result)


class Nothing(TypedDict):
    pass


def at_least(least: int) -> Callable[[object, "Attribute[Any]", int | None], None]:
    def check(_: object, attribute: "Attribute[Any]", value: int | None) -> None:
        if value is not None and not least <= value < 2**63:
            raise BadParameters(f"needs `{attribute.name}` to be from {least} to 2^63 - 1")

    return check


def check_name(_: object, attribute: "Attribute[Any]", value: str | None) -> None:
    if value is not None and len(value) > NAME_CHARACTERS:
        raise BadParameters(f"needs `{attribute.name}` to be at most {NAME_CHARACTERS} characters long")


def check_key(instance: object, attribute: "Attribute[Any]", value: str | None) -> None:
    # An unset shell variable would otherwise make every prompt a retry of the first.
    if value == "":
        raise BadParameters("has an empty `key`; give one, or leave it out")
    check_name(instance, attribute, value)


def check_filters(within: list[str] | None, **times: float | None) -> None:
    for name, time in times.items():
        if time is not None and not abs(time) < 2**63:
            raise BadParameters(f"needs `{name}` to be a time in Unix seconds")
    if not all(folder.startswith("/") for folder in within or ()):
        raise BadParameters("needs each folder of `within` to be an absolute path")


def _size(text: str) -> int:
    return len(text.encode(errors="replace"))


def check_environment(
    env: JsonObject | None, set_env: JsonObject | None = None, pass_env: Iterable[str] | None = None
) -> None:
    """Raise ValueError if no process could have these variables. The message never holds a value."""
    total = 0
    for given in (env, set_env, dict.fromkeys(pass_env or (), "")):
        for name, value in (given or {}).items():
            if not name or "=" in name or "\0" in name:
                shown = clip("".join(name.partition("=")[:2]))
                raise BadParameters(f"has the variable name {shown!r}, which is empty or holds `=` or a NUL")
            if not isinstance(value, str) or "\0" in value:
                raise BadParameters(f"needs the variable {clip(name)!r} to be a string with no NUL")
            total += (size := _size(name) + _size(value) + len("=\0"))
            if total > ENVIRONMENT_BYTES:
                raise BadParameters(
                    f"has an environment larger than the limit of {ENVIRONMENT_BYTES // MIB} MiB"
                )
            if size > VARIABLE_BYTES:
                limit = f"Linux's limit of {VARIABLE_BYTES // 1024} KiB"
                raise BadParameters(f"has the variable {clip(name)!r}, which is larger than {limit}")
