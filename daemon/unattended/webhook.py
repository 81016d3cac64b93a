import sys

from ..hooks.webhook import main

sys.exit(main(*sys.argv[1:]))
