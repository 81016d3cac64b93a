"""Content on its way into history, from a prompt or a tool: checked, capped and cleared of secrets."""

import base64
from collections.abc import Iterable, Sequence

from attrs import evolve

from ...protocol.text import JsonObject, scrub, shorten
from ..redaction import Redactor
from ..shapes import image_type
from ..translation.common import field
from .history import Content, Image, Result, Text

RESULT_CHARACTERS = 30_000
#: The longest image, in base64. This is Anthropic's limit, the lowest of the APIs'.
IMAGE_CHARACTERS = 5 * 1024 * 1024
_RESULT_IMAGES = 4


def image(encoded: str) -> Content:
    if len(encoded) > IMAGE_CHARACTERS:
        return Text("[An image was left out, because it is larger than 3.75 MiB.]")
    try:
        data = base64.b64decode(encoded)
    except ValueError:
        data = b""
    if media_type := image_type(data):
        return Image(media_type, base64.b64encode(data).decode())
    return Text("[An image was left out, because it is not a PNG, JPEG, GIF or WebP.]")


def from_block(block: JsonObject) -> Content:
    """Convert a content block from ACP or MCP, which use the same shapes."""
    match block:
        case {"type": "text", "text": str(text)}:
            return Text(text)
        case {"type": "image", "data": str(data)}:
            return image(data)
        case {"type": "resource", "resource": {"text": str(text)} as resource}:
            return Text(f"Contents of {resource.get('uri')}:\n{text}")
        case {"type": "resource", "resource": {"blob": str(data), "mimeType": str(kind)}} if "image/" in kind:
            return image(data)
        case {"type": "resource_link"}:
            return Text(f"[Link to {block.get('name')}: {block.get('uri')}]")
    uri = field(block.get("resource"), "uri", str)
    return Text(f"[Content of type {block.get('type')}{f' from {uri}' if uri else ''} was left out.]")


class Finisher:
    """Redacts and caps every result, real or synthetic, before it is stored or shown."""

    def __init__(self, secrets: Iterable[str]) -> None:
        self.redact = Redactor(secrets)

    def __call__(self, result: Result) -> Result:
        images: Sequence[Content] = [part for part in result.parts if isinstance(part, Image)]
        text = "\n".join(part.text for part in result.parts if isinstance(part, Text))
        if len(images) > _RESULT_IMAGES:
            text += f"\n[{len(images) - _RESULT_IMAGES} more images were left out.]"
        # Redact first, or the cut could leave half of a secret behind.
        safe = self.redact(raw := scrub(text))
        text = shorten(safe, RESULT_CHARACTERS)
        words = Text(text if text.strip() else "(an image)" if images else "(no output)")
        return evolve(result, parts=(words, *images[:_RESULT_IMAGES]), redacted=safe != raw or None)
