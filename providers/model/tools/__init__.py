"""The built-in tools. Each prepares an `Action`, which can be shown for approval before it runs."""
