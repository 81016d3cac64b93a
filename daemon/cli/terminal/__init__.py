"""Terminal output and input, with no knowledge of sessions."""
