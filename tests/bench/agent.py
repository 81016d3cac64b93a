"""The ACP agent of the benchmark. It writes each message by itself, as real agents do.

A prompt is a word and its numbers: `echo`, `chunks N`, `prose N`, `tools N`, `paced N PER_SECOND`,
`flood`, `noise`, `leave N`, `edit`, `ask`, `question` or `hang`.
"""

import itertools
import json
import os
import random
import select
import sys
import time

#: Its own in each process, since acpx files sessions under this id.
SESSION = {"sessionId": str(os.getpid())}
INPUT = os.fdopen(0, "rb", buffering=0)


def send(**message):
    sys.stdout.write(json.dumps({"jsonrpc": "2.0", **message}) + "\n")
    sys.stdout.flush()


def update(name, /, **fields):
    send(
        method="session/update",
        params={"sessionId": SESSION["sessionId"], "update": {"sessionUpdate": name, **fields}},
    )


def say(text):
    update("agent_message_chunk", content={"type": "text", "text": text})


def request(method, **params):
    send(id=0, method=method, params=SESSION | params)
    INPUT.readline()


def interrupted(seconds):
    return select.select([0], [], [], max(0, seconds))[0]


def turn(word, count=0, rate=0):
    match word:
        case "echo":
            say("0,")
        case "chunks":
            for number in range(count):
                say(f"{number},")
        case "prose":  # The nth word comes about 1/n times as often as the first.
            for _ in range(count):
                say(f"w{int(50_000 ** random.random())} ")
        case "tools":
            for number in range(count):
                call = {"toolCallId": f"call-{number}"}
                update("tool_call", **call, title=f"Read {number}", kind="read", status="in_progress")
                output = [{"type": "content", "content": {"type": "text", "text": "ok"}}]
                update("tool_call_update", **call, status="completed", content=output)
        case "paced":
            # At uneven intervals, as a model streams. Each second has exactly `rate` chunks.
            began, moments = time.monotonic(), []
            for number in range(count):
                moments = moments or sorted((random.random() for _ in range(rate)), reverse=True)
                if interrupted(began + number // rate + moments.pop() - time.monotonic()):
                    return "cancelled"
                say(f"{number}@{time.monotonic()},")
        case "flood":
            for number in itertools.takewhile(lambda n: n % 100 or not interrupted(0), itertools.count()):
                say(f"{number},")
            return "cancelled"
        case "noise":
            while not interrupted(0):
                sys.stdout.write("x\n" * 10_000)
            return "cancelled"
        case "leave":
            for number in range(count):
                update("tool_call", toolCallId=f"call-{number}", title=f"Read {number}", status="in_progress")
        case "edit":
            with open("edited.txt", "a") as file:  # noqa: PTH123 - importing pathlib would slow the start
                file.write(f"{time.time()}\n")
            say("Edited.")
        case "ask":
            options = [
                {"optionId": kind, "name": kind, "kind": kind} for kind in ("allow_once", "reject_once")
            ]
            command = {"command": f"tool{time.time_ns()} run"}
            call = {"toolCallId": command["command"], "title": "Run", "kind": "execute", "rawInput": command}
            request("session/request_permission", toolCall=call, options=options)
        case "question":
            form = {"type": "object", "properties": {"name": {"type": "string"}}}
            request("elicitation/create", mode="form", message="Who?", requestedSchema=form)
        case "hang":
            say("0,")
            time.sleep(600)
    return "end_turn"


def main():
    for line in INPUT:
        message = json.loads(line)
        match message.get("method"):
            case "initialize":
                capabilities = {"loadSession": True, "sessionCapabilities": {"resume": {}}}
                result = {"protocolVersion": 1, "agentCapabilities": capabilities}
            case "session/new":
                result = SESSION
            case "session/prompt":
                SESSION["sessionId"] = message["params"]["sessionId"]
                word, *numbers = message["params"]["prompt"][-1]["text"].split()
                if word == "limited":
                    data = {"turnkeeper/reason": "usage_limit", "resetsAt": time.time() + 3600}
                    send(id=message["id"], error={"code": -32603, "message": "Later", "data": data})
                    continue
                result = {"stopReason": turn(word, *map(int, numbers))}
            case _:
                result = {}
        if "id" in message:
            send(id=message["id"], result=result)


if __name__ == "__main__":
    main()
