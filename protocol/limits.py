"""The stated limits. `daemon.info` reports them, and docs/protocol.md explains them."""

MIB = 1024 * 1024

CLIENT_MESSAGE_BYTES = 32 * MIB
AGENT_LINE_BYTES = 64 * MIB
JSON_DEPTH = 128
#: The most values in one message. Once parsed, a two-byte value can take a hundred bytes of memory.
JSON_VALUES = 1_000_000
QUEUED_PROMPTS = 1000
#: These two are for one session. They bound the work of any one step, such as the step that ends a turn.
OPEN_TOOL_CALLS = 2000
OPEN_APPROVALS_AND_QUESTIONS = 250
REQUESTS_IN_FLIGHT = 1024
CONNECTIONS = 1024
QUERY_CHARACTERS = 1000
NAME_CHARACTERS = 1024
DENIAL_CHARACTERS = 16 * 1024
ENVIRONMENT_BYTES = MIB
VARIABLE_BYTES = 128 * 1024
DIFF_BYTES = 16 * MIB
#: For a landing's check, and for its message.
LANDING_CHARACTERS = 16 * 1024
RENDER_CHARACTERS = 128 * 1024
HANDSHAKE_SECONDS = 10

# These two limits keep frames under the 1 MiB that stock WebSocket clients accept. A character takes six
# bytes of JSON at worst.
PAGE_BYTES = MIB // 2
MESSAGE_CHARACTERS = 64 * 1024
