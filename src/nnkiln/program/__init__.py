"""The compiled result, and what describes it."""
