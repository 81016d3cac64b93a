"""An MCP server on stdio that knows only the handshake. Its argument says how it takes `server/discover`.

With `exit` it exits, and with `ignore` it never answers. It leaves the request in the file `probed`.
"""

import json
import sys
from pathlib import Path

for line in sys.stdin:
    match message := json.loads(line):
        case {"method": "server/discover"}:
            Path("probed").write_text(line)
            if sys.argv[1] == "exit":
                sys.exit(1)
            continue
        case {"method": "initialize", "params": {"protocolVersion": revision}}:
            result = {"protocolVersion": revision, "capabilities": {"tools": {}}}
        case {"method": "tools/list"}:
            result = {"tools": [{"name": "revision", "inputSchema": {"type": "object"}}]}
        case {"method": "tools/call"}:
            result = {"content": [{"type": "text", "text": revision}]}
        case _:
            continue
    print(json.dumps({"jsonrpc": "2.0", "id": message["id"], "result": result}), flush=True)
