"""From an opened model to a program."""
