"""POSTs its standard input to a URL. As a process of its own, it is stopped like any other hook."""

import http.client
import json
import os
import sys
import urllib.error
import urllib.request


def main(variable: str) -> str | None:
    """`variable` holds the URL and the headers, which are too secret for a command line."""
    url, headers = json.loads(os.environ[variable])
    # Without the handler for redirects, which would take the headers to another host.
    opener = urllib.request.OpenerDirector()
    for handler in (urllib.request.ProxyHandler, urllib.request.HTTPHandler, urllib.request.HTTPSHandler):
        opener.add_handler(handler())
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
