"""POSTs its standard input to a URL. It runs as its own process, so it can be stopped like any hook."""

import http.client
import json
import os
import sys
import urllib.error
import urllib.request

from ...protocol.hosts import leads_to_this_machine


def main(variable: str) -> str | None:
    """`variable` names the environment variable with the URL and headers, which are too secret for argv."""
    url, headers = json.loads(os.environ[variable])
    if link := os.environ.get("TURNKEEPER_LINK"):
        headers = {"Click": link} | headers  # ntfy opens this when its notification is tapped.
    # Leave out the redirect handler, which would send the headers to another host.
    opener = urllib.request.OpenerDirector()
    opener.add_handler(urllib.request.HTTPHandler())
    opener.add_handler(urllib.request.HTTPSHandler())
    if not leads_to_this_machine(url):
        opener.add_handler(urllib.request.ProxyHandler())
    try:
        with opener.open(urllib.request.Request(url, sys.stdin.buffer.read(), headers)) as response:
            return (
                None if 200 <= response.status < 300 else f"The server answered with HTTP {response.status}."
            )
    except urllib.error.URLError as exc:
        return f"The server could not be reached: {exc.reason}."
    except (OSError, ValueError, http.client.HTTPException) as exc:
        return f"The request failed ({type(exc).__name__})."


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
