"""Lets an agent start other agents, and gives it each one's result once."""
