"""Starting agents, and translating between each one's wire and the reports that sessions understand."""
