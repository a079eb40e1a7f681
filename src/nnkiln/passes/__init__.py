"""Graph-to-graph rewrites that suit every CPU."""
