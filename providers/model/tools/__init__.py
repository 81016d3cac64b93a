"""The built-in tools. Each first says what it would do, as an `Action`, and only later does it."""
