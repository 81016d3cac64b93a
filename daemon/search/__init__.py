"""Searches what sessions have said and done, through an index that can always be built again."""
