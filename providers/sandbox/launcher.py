"""The first program inside a sandbox. It hands out the sockets that it binds, and runs the command.

Usage: launcher.py SETTINGS_DESCRIPTOR SOCKET_DESCRIPTOR PROGRAM [ARGUMENT...]

It runs with `python -IS` before every sandboxed command, so it imports only what is built into Python.
"""

import _signal  # type: ignore[import-not-found]
import _socket
import marshal
import os
import sys


def _listener(address: str | int) -> _socket.socket:
    listener = _socket.socket(_socket.AF_UNIX if isinstance(address, str) else _socket.AF_INET)
    listener.bind(address if isinstance(address, str) else ("127.0.0.1", address))
    listener.listen(512)
    return listener


def _link(path: str, target: str) -> None:
    """Links are made from inside, where the links that an agent has left can lead nowhere else."""
    try:
        os.makedirs(os.path.dirname(path), exist_ok=True)
        if os.path.islink(path) and os.readlink(path) != target:
            os.unlink(path)
        os.symlink(target, path)
    except OSError:
        pass  # It is there already, or the agent has a file of its own in that place.


def main(settings: str, way_out: str, *argv: str) -> None:
    with open(int(settings), "rb") as file:
        variables, links, addresses = marshal.load(file)
    for path, target in links.items():
        _link(path, target)
    # The proxy's port comes last, so that the kernel picks one that no forwarded port needs.
    listeners = [*map(_listener, addresses), _listener(0)]
    descriptors = b"".join(listener.fileno().to_bytes(4, sys.byteorder) for listener in listeners)
    outside = _socket.socket(fileno=int(way_out))
    outside.sendmsg([b"."], [(_socket.SOL_SOCKET, _socket.SCM_RIGHTS, descriptors)])
    outside.close()

    proxy = f"http://127.0.0.1:{listeners[-1].getsockname()[1]}"
    for name, value in (
        ("http_proxy", proxy),
        ("https_proxy", proxy),
        ("no_proxy", "localhost,127.0.0.1,::1"),
    ):
        variables[name] = variables[name.upper()] = value
    # Undo what Python has done as it started.
    os.environ.pop("LC_CTYPE", None)
    for number in (_signal.SIGPIPE, _signal.SIGXFSZ):
        _signal.signal(number, _signal.SIG_DFL)
    try:
        os.execvpe(argv[0], argv, {**variables, **os.environ})
    except OSError as exc:
        advice = (
            "If it needs files that the sandbox lacks, add them to `read` under [sandbox] in config.toml."
        )
        print(f"Could not run `{argv[0]}` in the sandbox: {exc.strerror}. {advice}", file=sys.stderr)
        sys.exit(127)


if __name__ == "__main__":
    main(*sys.argv[1:])
