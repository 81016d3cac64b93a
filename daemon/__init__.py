"""The service: sessions, their journal, the server and the command line."""
