"""Fits a logistic classifier, which unlike a ridge one is not penalised for rows far on the right side of it."""

import numpy as np

# Rows above this multiple of the median norm do not set the scale, since a first token's activation is far larger.
MAX_RELATIVE_NORM = 5


def fit_logistic(activations: np.ndarray, labels: np.ndarray, penalty: float = 1.0) -> np.ndarray:
    """Returns weights for the raw activations, with the bias last.

    The fit is on standardised activations, where `penalty` multiplies half the squared norm of the weights.
    """
    from sklearn.linear_model import LogisticRegression  # Importing it takes a second, which only a gate should cost.

    norms = np.linalg.norm(activations, axis=1)
    typical = activations[norms <= MAX_RELATIVE_NORM * np.median(norms)].astype(float)
    mean = typical.mean(axis=0)
    std = typical.std(axis=0)
    std = np.maximum(std, 1e-3 * std.mean() or 1)
    classifier = LogisticRegression(C=1 / penalty, solver="newton-cg", tol=1e-8)
    classifier.fit((activations - mean) / std, labels)
    weights = classifier.coef_[0] / std
    return np.append(weights, classifier.intercept_[0] - mean @ weights)
