"""The methods of `/rpc`. Each is declared once, beside its result, in the module of its subject."""

from .approvals import *
from .base import *
from .changes import *
from .console import *
from .daemon import *
from .history import *
from .listing import *
from .providers import *
from .reports import *
from .sandbox import Sandbox as Sandbox
from .session import *
from .sessions import *
from .turns import *
from .usage import *
