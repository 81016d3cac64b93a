"""Process trees: spawning them, killing them with proof, and sweeping up after a dead daemon."""
