"""`kind = "model"`: Turnkeeper's own tool loop over a model endpoint, run as an ACP agent like any other.

The daemon imports only `provider` and `settings`. The rest runs in the agent's process: start at `agent`.
"""
