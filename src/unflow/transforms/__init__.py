"""Graph to graph: pruning, inlining, control flow, freezing and editing."""
