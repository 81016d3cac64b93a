"""The console: its files, and the rendering of Markdown for it."""
