"""Derives the coefficients in `nnkiln.codegen.maths`, lowest degree first.

Each is a rational minimax fit, found by Lawson's reweighted least squares on Chebyshev nodes.
"""

import math

import numpy as np


def fit(function, low, high, numerator, denominator=0):
    """P/Q ≈ function on [low, high] in relative error, with Q(0) = 1."""
    x = (low + high) / 2 + (high - low) / 2 * np.cos(np.pi * (np.arange(4000) + 0.5) / 4000)
    y = function(x)
    above = np.vander(x, numerator + 1, increasing=True)
    below = np.vander(x, denominator + 1, increasing=True)
    system = np.hstack([above, -y[:, None] * below[:, 1:]])
    norms = np.linalg.norm(system, axis=0)
    weights, q_values = np.ones_like(x), np.ones_like(x)
    for _ in range(200):
        rows = np.sqrt(weights) / (y * q_values)
        solution = np.linalg.lstsq(system / norms * rows[:, None], y * rows)[0] / norms
        p, q = solution[: numerator + 1], np.append(1, solution[numerator + 1 :])
        q_values = below @ q
        error = np.abs(above @ p / q_values / y - 1)
        weights *= error / error.mean()
    return p, q, error.max()


FITS = {
    "(exp(r) − 1 − r) / r²": (lambda r: (np.expm1(r) - r) / r**2, -0.3466, 0.3466, 4),
    "(log1p(f) − f) / f²": (lambda f: (np.log1p(f) - f) / f**2, -0.2929, 0.4143, 8),
    "tanh(x) / x, in x²": (lambda s: np.tanh(np.sqrt(s)) / np.sqrt(s), 0, 81, 4, 4),
    "erf(x) / x, in x²": (lambda s: np.vectorize(math.erf)(np.sqrt(s)) / np.sqrt(s), 0, 15.4, 5, 5),
    "(sin(x) − x) / x³, in x²": (lambda s: (np.sin(s**0.5) / s**0.5 - 1) / s, 1e-4, 2.56, 3),
    "(atan(x) − x) / x³, in x²": (lambda s: (np.atan(s**0.5) / s**0.5 - 1) / s, 1e-4, 0.1716, 4),
}

if __name__ == "__main__":
    for name, arguments in FITS.items():
        p, q, error = fit(*arguments)
        print(f"{name}: relative error {error:.1e}")
        for coefficients in (p, q):
            print("   ", ", ".join(str(np.float32(c)) for c in coefficients))
