"""What the demo agent's `show` and `question` scripts say."""

from .. import shapes

THOUGHT = "The greeting is built by hand in `greet.py`. An f-string would be clearer, so I will change it."
STEPS = ("Read `greet.py`", "Use an f-string", "Run the tests")
OLD = 'def greet(name):\n    return "Hello, " + name + "!"\n'
NEW = 'def greet(name: str) -> str:\n    return f"Hello, {name}!"\n'

#: The tool call for each step: its title, its kind and its result.
TOOLS = (
    ("Read greet.py", "read", shapes.text_content(OLD)),
    ("Edit greet.py", "edit", shapes.diff_content("greet.py", OLD, NEW)),
    ("pytest --quiet", "execute", shapes.text_content("...\n3 passed in 0.02s\n")),
)

ANSWER = f"""## A tidier greeting

This is a *script*, so **no file was touched**. A real agent would have left you this:

```python
{NEW}```

| Check | Result |
|---|---|
| Tests | 3 passed |
| Lines changed | 2 |

- `greet` now has type annotations.
- It uses an [f-string](https://peps.python.org/pep-0498/).

> Try `question` or `ask` next.
"""

QUESTION = "How should the demo greet you?"
FORM = {
    "type": "object",
    "properties": {
        "greeting": {
            "type": "string",
            "title": "Greeting",
            "oneOf": [
                {"const": "Hello", "title": "Hello", "description": "Plain and friendly"},
                {"const": "Good day", "title": "Good day", "description": "More formal"},
            ],
        },
        "name": {"type": "string", "title": "Your name"},
        "loud": {"type": "boolean", "title": "In capitals"},
    },
    "required": ["greeting"],
}
