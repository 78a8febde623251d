"""The lowerings. Each module holds one family, and is found by the registry."""
