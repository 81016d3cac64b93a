"""The conversations that an agent keeps by itself, such as those from its own terminal."""
