"""Reads a provider's entry in `config.toml`."""
