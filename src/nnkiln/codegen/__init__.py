"""The kernel language, and the only code that knows LLVM."""
