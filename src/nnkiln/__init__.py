"""nnkiln compiles neural networks to machine code."""
