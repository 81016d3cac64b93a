"""Starts agents, and translates between each agent's protocol and the reports that sessions use."""
