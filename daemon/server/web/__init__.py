"""The console: its files, the browsers that are signed in to it, and the rendering that it asks for."""
