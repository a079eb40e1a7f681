"""Functions of float32 and float64 vectors. None calls a library, or needs a wider type.

Each stated bound is the relative error, in units of the type's epsilon, that the tests hold on
every target for normal results. NaN passes through, and infinities give the function's limits.
float64 takes each Taylor series far enough; `tools/fit_approximations.py` derives float32's
shorter polynomials.
"""
