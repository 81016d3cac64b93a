"""The wire formats, without I/O: each builds a request, and reads the events of its reply."""
