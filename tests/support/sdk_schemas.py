"""Prints the JSON Schema of each API's request, made from the official SDK's own type."""

import gc
import importlib.util
import json
import sys

import pydantic

TYPES = {
    "anthropic": ("anthropic.types.message_create_params", "MessageCreateParamsStreaming"),
    "openai": ("openai.types.chat.completion_create_params", "CompletionCreateParamsStreaming"),
    "responses": ("openai.types.responses.response_create_params", "ResponseCreateParamsStreaming"),
}


def import_alone(module):
    """Import a module without its packages' `__init__.py`, which take seconds to load the whole SDK."""
    words = module.split(".")
    for package in (".".join(words[:end]) for end in range(1, len(words))):
        if package not in sys.modules:
            sys.modules[package] = importlib.util.module_from_spec(importlib.util.find_spec(package))
    return importlib.import_module(module)


gc.disable()
types = {api: getattr(import_alone(module), name) for api, (module, name) in TYPES.items()}
json.dump({api: pydantic.TypeAdapter(type).json_schema() for api, type in types.items()}, sys.stdout)
