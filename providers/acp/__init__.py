"""The provider for agents that speak version 1 of the Agent Client Protocol."""
