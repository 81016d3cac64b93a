"""The scripted agent, with scripts that can be kept out of sight, and any request of its own.

`scripts.json` in the working directory maps a prompt to its script.
"""

import json
import runpy
from pathlib import Path

support = runpy.run_path(str(Path(__file__).parents[1] / "support" / "agent.py"))


class Actor(support["Agent"]):
    def turn(self, text):
        scripts = json.loads(Path("scripts.json").read_text()) if Path("scripts.json").exists() else {}
        super().turn(json.dumps(scripts[text]) if text in scripts else text)

    def do_request(self, method, params):
        self.send(id=0, method=method, params={"sessionId": self.conversation, **params})
        support["trace"]("answers", self.replies.get()["result"])

    def do_steps(self, first, total):
        """Four events for each step: a message, and a tool call from start to end."""
        for n in range(first, first + total):
            call = {"toolCallId": f"call{n}"}
            for update in [
                {
                    "sessionUpdate": "agent_message_chunk",
                    "content": {"type": "text", "text": f"**Step {n}.**"},
                },
                {"sessionUpdate": "tool_call", **call, "title": f"Call {n}", "status": "pending"},
                {"sessionUpdate": "tool_call_update", **call, "status": "in_progress"},
                {"sessionUpdate": "tool_call_update", **call, "status": "completed"},
            ]:
                self.do_update(update, remember=False)


if __name__ == "__main__":
    Actor().serve()
