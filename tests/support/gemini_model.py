"""Stands in for the Gemini API on loopback. The last thing that the user said picks the reply."""

import json
import threading
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from support.daemon import PATIENCE


def _candidate(part, last):
    ending = {"finishReason": "STOP"} if last else {}
    usage = {"promptTokenCount": 1, "candidatesTokenCount": 1, "totalTokenCount": 2}
    return {"candidates": [{"content": {"role": "model", "parts": [part]}, **ending}], "usageMetadata": usage}


def _reply(request):
    """The parts to send, and whether the answer is then complete."""
    if not request.get("tools"):
        return [{"text": "A side request, such as for a title."}], True
    parts = [part for turn in request["contents"] if turn["role"] == "user" for part in turn["parts"]]
    said = parts[-1].get("text", "")
    if "functionResponse" in parts[-1]:
        return [{"text": "The command "}, {"text": "has finished."}], True
    if said.startswith("Run: "):
        return [{"functionCall": {"name": "run_shell_command", "args": {"command": said[5:]}}}], True
    if said == "Tell a long story.":
        return [{"text": "Once upon "}, {"text": "a time"}], False
    if said == "What was the password?":
        told = [
            part["text"].split()[-1] for part in parts if part.get("text", "").startswith("The password is")
        ]
        return [{"text": f"I was told {told}."}], True
    return [{"text": "Noted."}], True


class _Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["content-length"])))
        self.server.requests.append(request)
        parts, complete = _reply(request)
        streams = ":streamGenerateContent" in self.path
        with suppress(ConnectionError):
            self.send_response(200)
            self.send_header("content-type", "text/event-stream" if streams else "application/json")
            self.end_headers()
            if not streams:
                self.wfile.write(json.dumps(_candidate(parts[0], True) | {"totalTokens": 1}).encode())
                return
            for part in parts:
                self.wfile.write(
                    f"data: {json.dumps(_candidate(part, complete and part is parts[-1]))}\n\n".encode()
                )
            if not complete:
                self.server.closing.wait(PATIENCE)


@contextmanager
def gemini_model():
    with ThreadingHTTPServer(("127.0.0.1", 0), _Handler) as server:
        server.requests, server.closing = [], threading.Event()
        threading.Thread(target=server.serve_forever).start()
        try:
            yield server
        finally:
            server.closing.set()
            server.shutdown()
