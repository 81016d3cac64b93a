"""Approval rules: whether a tool call is allowed, denied, or put to a person."""
