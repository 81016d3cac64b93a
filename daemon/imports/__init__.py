"""Takes over the conversations that were begun in an agent's own terminal."""
