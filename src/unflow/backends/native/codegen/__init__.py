"""From Python to linked machine code. Nothing here knows the IR."""
