"""From a graph to a program. `pipeline` is the whole way in one page."""
