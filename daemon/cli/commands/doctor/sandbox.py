"""The part of `doctor` that finds out, by running bubblewrap, whether `--sandbox` works here."""

from .finding import Finding


def examine_sandbox(path: str) -> Finding:
    """`path` is the daemon's PATH."""
    from .....providers.sandbox import bubblewrap

    try:
        return Finding("ok", "sandbox", f"{bubblewrap.probe(path)} can make one")
    except bubblewrap.Unavailable as exc:
        return Finding("note", "sandbox", "--sandbox is refused here.", str(exc))
