"""A linear classifier that, unlike a ridge one, pays nothing for rows that lie far on their own side."""

import numpy as np

LARGEST = 5  # times the median norm; a first token's activation is far larger, and must not set the scale


def fit_logistic(activations: np.ndarray, labels: np.ndarray, penalty: float = 1.0) -> np.ndarray:
    """Weights for raw activations, with the bias last. `penalty` multiplies half their squared norm on standardised
    ones."""
    from sklearn.linear_model import LogisticRegression  # here, as only a gate is worth its second of importing

    norms = np.linalg.norm(activations, axis=1)
    usual = activations[norms <= LARGEST * np.median(norms)].astype(float)
    centre, spread = usual.mean(axis=0), usual.std(axis=0)
    spread = np.maximum(spread, 1e-3 * spread.mean() or 1)
    found = LogisticRegression(C=1 / penalty, solver="newton-cg", tol=1e-8).fit((activations - centre) / spread, labels)
    weights = found.coef_[0] / spread
    return np.append(weights, found.intercept_[0] - centre @ weights)
