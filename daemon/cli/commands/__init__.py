"""The commands. `cli/__init__.py` says which module holds each."""
