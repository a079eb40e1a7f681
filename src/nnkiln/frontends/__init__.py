"""Translation of each model format into primitives. Every quirk of a format ends here."""
