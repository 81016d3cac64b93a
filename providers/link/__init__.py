"""The I/O between an agent's process and its translator."""
