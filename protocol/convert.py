"""Converts between attrs classes and JSON values, once, at the edge.

Names are snake_case in Python and camelCase in JSON. A field whose default is None is left out
while it is None; any other field is always written. No value is ever coerced to another type.
"""

import re
from collections.abc import Callable, Mapping
from functools import cache
from typing import Any, Generic, Literal, TypeVar, get_args, get_origin

import attrs
import cattrs
from cattrs.fns import identity
from cattrs.gen import make_dict_structure_fn, make_dict_unstructure_fn, override

from . import jsonrpc
from .errors import Invalid, NotFound
from .text import JsonObject, clip

T = TypeVar("T")

#: Field metadata: the field is neither written nor read, so it must have a default.
UNWRITTEN = {"unwritten": True}
_PLAIN = [form for cls in (str, int, float, bool, JsonObject, list[JsonObject]) for form in (cls, cls | None)]


class Json(dict[str, Any], Generic[T]):
    """For annotations: the plain dict that `to_json` makes of a `T`, and that `from_json` reads back."""


def camel(name: str) -> str:
    return re.sub(r"_([a-z])", lambda match: match[1].upper(), name)


def _overrides(cls: Any, omit: tuple[object, ...]) -> dict[str, Any]:
    def of(field: "attrs.Attribute[Any]") -> object:
        return override(
            rename="_meta" if field.name == "meta" else camel(field.name),
            omit_if_default=field.default in omit,
            omit=field.metadata.get("unwritten", False),
            struct_hook=_flag if field.default is False else None,
        )

    return {field.name: of(field) for field in attrs.fields(cls)}


def _exactly(name: str, *types: type) -> Callable[[Any, Any], Any]:
    def check(value: Any, _: Any) -> Any:
        if type(value) not in types:
            raise ValueError(f"must be {name}")
        return value

    return check


_object = _exactly("an object", dict)
_list = _exactly("a list", list)
_boolean = _exactly("true or false", bool)


def _flag(value: Any, _: Any) -> Any:
    """A flag that is null is off, as one that is left out is."""
    return value is not None and _boolean(value, None)


def _choice(value: Any, literal: Any) -> Any:
    if value not in get_args(literal):
        raise ValueError("must be one of " + ", ".join(get_args(literal)))
    return value


def _one_or_more_strings(value: Any, _: Any) -> Any:
    if not all(type(item) is str for item in (value if type(value) is list else [value])):
        raise ValueError("must be a string, or a list of strings")
    return value


def _generic(origin: object) -> Callable[[Any], bool]:
    return lambda cls: get_origin(cls) is origin


def make_converter(
    *, forbid_extra_keys: bool = False, omit: tuple[object, ...] = (None,)
) -> cattrs.Converter:
    """A field whose default is in `omit` is left out while it has that value."""
    converter = cattrs.Converter()

    # cattrs would compile a class again for each class that holds it, and after each new kind of dict.
    @cache
    def class_writer(cls: Any) -> Callable[[Any], Any]:
        return make_dict_unstructure_fn(cls, converter, **_overrides(cls, omit))

    @cache
    def class_reader(cls: Any) -> Callable[[Any, Any], Any]:
        read = make_dict_structure_fn(
            cls, converter, _cattrs_forbid_extra_keys=forbid_extra_keys, **_overrides(cls, omit)
        )
        return lambda value, _: read(_object(value, None), cls)

    def list_reader(cls: Any) -> Callable[[Any, Any], Any]:
        read = cattrs.cols.list_structure_factory(cls, converter)
        return lambda value, _: read(_list(value, None), cls)

    converter.register_structure_hook(str, _exactly("a string", str))
    converter.register_structure_hook(int, _exactly("a whole number", int))
    converter.register_structure_hook(float, _exactly("a number", int, float))
    converter.register_structure_hook(bool, _boolean)
    converter.register_structure_hook(int | str, _exactly("a whole number or a string", int, str))
    converter.register_structure_hook_func(lambda cls: cls == JsonObject, _object)
    converter.register_structure_hook_func(lambda cls: cls == str | list[str], _one_or_more_strings)
    converter.register_structure_hook_func(_generic(Literal), _choice)
    converter.register_structure_hook_factory(_generic(list), list_reader)
    converter.register_structure_hook_factory(attrs.has, class_reader)
    # These types hold JSON values already, and may be large: do not walk them.
    converter.register_unstructure_hook_func(lambda cls: cls is Any or cls in _PLAIN, identity)
    converter.register_unstructure_hook_factory(attrs.has, class_writer)
    return converter


def tag_union(converter: cattrs.Converter, union: Any) -> None:
    """Make the converter write a union's member with its class name under `is`. None is allowed too."""
    classes = {cls.__name__: cls for cls in get_args(union)}

    def write(value: object) -> Any:
        return None if value is None else {"is": type(value).__name__, **converter.unstructure(value)}

    def read(fields: Any, _: Any) -> Any:
        if fields is None and "NoneType" in classes:
            return None
        return converter.structure(fields, classes[fields["is"]])

    converter.register_unstructure_hook(union, write)
    converter.register_structure_hook(union, read)


_lenient = make_converter()
_strict = make_converter(forbid_extra_keys=True)


def to_json(value: T) -> Json[T]:
    fields: Json[T] = _lenient.unstructure(value)
    return fields


def from_json(fields: object, cls: type[T]) -> T:
    """Read what the daemon wrote, ignoring the fields that a newer one has added."""
    return _lenient.structure(fields, cls)


def _describe_error(exc: BaseException, _: type | None) -> str:
    match exc:
        case KeyError():
            return "is missing"
        case cattrs.ForbiddenExtraKeysError():
            return "has no field called " + clip(", ".join(sorted(exc.extra_fields)))
        case _:
            return str(exc)


def from_params(params: object, cls: type[T], *, ignore_unknown: bool = False) -> T:
    """Read a client's parameters. An unknown name is refused, as it is most likely a misspelling."""
    try:
        return (_lenient if ignore_unknown else _strict).structure({} if params is None else params, cls)
    except (cattrs.BaseValidationError, ValueError) as exc:
        found = [
            line.rpartition(" @ ") for line in cattrs.transform_error(exc, "params", _describe_error)[:5]
        ]
        faults = "; ".join(f"{camel(path)} {complaint}" for complaint, _, path in found)
        raise Invalid(f"Invalid parameters: {faults}.") from None


def read_request(
    message: jsonrpc.Request | jsonrpc.Notification,
    methods: Mapping[str, type[T]],
    *,
    ignore_unknown: bool = False,
) -> T:
    if message.method not in methods:
        advice = f"There is no method `{clip(message.method)}`. Use one of: {', '.join(methods)}."
        raise NotFound(advice, code=jsonrpc.METHOD_NOT_FOUND)
    return from_params(message.params, methods[message.method], ignore_unknown=ignore_unknown)
