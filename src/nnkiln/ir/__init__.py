"""The graph of primitives that every format is translated into."""
