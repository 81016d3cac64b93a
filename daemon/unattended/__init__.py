"""Only `webhook`, which a daemon of version 0.1.0 runs by this name after an upgrade."""
