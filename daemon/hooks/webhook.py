"""POSTs its standard input to a URL. It runs as its own process, so it can be stopped like any hook."""

import http.client
import json
import os
import sys
import urllib.error
import urllib.request


def main(variable: str) -> str | None:
    """`variable` names the environment variable with the URL and headers, which are too secret for argv."""
    url, headers = json.loads(os.environ[variable])
    # Leave out the redirect handler, which would send the headers to another host.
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
