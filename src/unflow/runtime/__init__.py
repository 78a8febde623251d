"""Runs compiled programs: the host interpreter, native code, and the cache that holds them."""
