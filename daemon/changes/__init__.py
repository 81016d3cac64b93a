"""What a session has changed in its files: showing it, undoing it and landing it."""
