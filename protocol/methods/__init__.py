"""The methods of `/rpc`. Each is declared once, beside its result, in the module of its subject.

A subject is imported when one of its names is first used, since making all the classes would take a
sixth of a command's time.
"""

import re
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from .approvals import *
    from .base import *
    from .changes import *
    from .console import *
    from .daemon import *
    from .history import *
    from .listing import *
    from .providers import *
    from .session import *
    from .sessions import *
    from .turns import *
else:
    #: By each public name that a subject defines: that subject.
    _SUBJECTS = {
        name: path.stem
        for path in Path(__file__).parent.glob("[a-z]*.py")
        for name in re.findall(r"\n(?:class )?([A-Z]\w+)", path.read_text("utf-8").partition("\nfrom ")[2])
    }
    __all__ = list(_SUBJECTS)

    def __getattr__(name):
        if name not in _SUBJECTS:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        if name == "METHODS":  # Each subject adds its methods as it is imported.
            for subject in sorted(set(_SUBJECTS.values())):
                import_module(f".{subject}", __name__)
        return globals().setdefault(name, getattr(import_module(f".{_SUBJECTS[name]}", __name__), name))
