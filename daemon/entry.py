"""The `turnkeeper` program. Two commands skip the command line's imports."""

import os
import sys


def main() -> None:
    for name in ("stdout", "stderr"):
        if getattr(sys, name) is None:  # The stream was closed, as by `>&-`. No file may get its descriptor.
            setattr(sys, name, os.fdopen(os.open(os.devnull, os.O_WRONLY), "w", encoding="utf-8"))
    try:
        _run()
    except KeyboardInterrupt:
        sys.exit(130)


def _serve(*, detach: bool) -> None:
    import gc
    import linecache

    # Defining a class with attrs leaves garbage, and its methods' source in `linecache`. Freed as the imports
    # go, that memory is used again by the later ones, which saves 3 MB.
    gc.callbacks.append(lambda *_: linecache.clearcache())
    from . import startup

    gc.callbacks.pop()
    startup.main(detach=detach)


def _run() -> None:
    match sys.argv[1:]:
        case ["serve"] | ["serve", "--detach"] as words:  # The daemon would hold those imports for good.
            _serve(detach="--detach" in words)
            return
        case ["daemon", "stdio"] | ["daemon", "stdio", "--no-start"]:  # Every `--host` command waits for it.
            from .stdio import join

            if join():
                return
    from . import cli

    cli.main(prog_name="turnkeeper")


if __name__ == "__main__":
    main()
