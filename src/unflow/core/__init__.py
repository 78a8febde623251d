"""Element types, errors, limits and atomic writes."""
