"""What the daemon tells the agent's process about its endpoint."""

from typing import Literal, TypeAlias

from attrs import frozen

#: The environment variable with the settings as JSON. Arguments would be visible to other users.
VARIABLE = "TURNKEEPER_MODEL_SETTINGS"

ApiName: TypeAlias = Literal["anthropic", "openai", "responses"]


@frozen
class Settings:
    api: ApiName
    base_url: str
    model: str = ""
    api_key_env: str = ""
    context_window: int = 128_000
    #: 0 leaves the limit to the server, where the API allows that.
    max_tokens: int = 0
    thinking: bool = False
    thinking_budget: int = 0
    reasoning_effort: str = ""
    max_steps: int = 200
    max_retries: int = 5
    stall_timeout: float = 300
    tool_timeout: float = 120
