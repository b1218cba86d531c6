"""Ridge regression for many targets and penalties from one factorisation (Zhu et al., Eq. 3)."""

from collections.abc import Iterable, Sequence

import numpy as np
import torch
from scipy.linalg import blas, lapack

ZHU_PENALTY = 0.1  # Zhu et al. use this penalty.
PENALTIES = tuple(10.0**power for power in range(-3, 9))
HOST = torch.device("cpu")


def fit_ridge(
    chunks: Iterable[tuple[np.ndarray, np.ndarray]], penalties: Sequence[float], device: torch.device = HOST
) -> tuple[np.ndarray, np.ndarray]:
    """Returns the weights (penalties, d, k) and the unpenalised intercepts (penalties, k) of ridge regressions.

    `chunks` are pairs of activations (n, d) and targets (n, k). The fit is in float64, and nothing is standardised.
    At most about d rows are in memory at a time, however many there are.
    """
    if device.type not in ("cpu", "mps"):  # MPS has no float64, so it uses the host.
        return _fit_on(device, chunks, penalties)
    pending: list[tuple[np.ndarray, np.ndarray]] = []
    moments: _Moments | None = None
    for states, targets in chunks:
        pending.append((states, targets))
        if sum(len(x) for x, _ in pending) >= states.shape[1]:
            x, y = _joined(pending)
            moments = moments or _Moments(x, y)
            moments.add(x, y)
            pending = []
    if moments is None:
        return _fit_few_rows(*_joined(pending), penalties)
    if pending:
        moments.add(*_joined(pending))
    return moments.fit(penalties)


def _fit_on(
    device: torch.device, chunks: Iterable[tuple[np.ndarray, np.ndarray]], penalties: Sequence[float]
) -> tuple[np.ndarray, np.ndarray]:
    """Fits on an accelerator, from the Gram matrix's eigenvectors, as torch has no tridiagonal reduction."""
    count = 0
    for states, targets in chunks:
        rows = torch.hstack([torch.tensor(array, device=device).double() for array in (states, targets)])
        if not count:
            origin = rows.mean(dim=0)
            width = states.shape[1]
            total = torch.zeros_like(origin)
            products = rows.new_zeros(width, len(origin))
        rows -= origin
        count += len(rows)
        total = total + rows.sum(dim=0)
        products.addmm_(rows[:, :width].T, rows)
    products -= total[:width, None] * total / count
    eigenvalues, eigenvectors = torch.linalg.eigh(products[:, :width])
    shifted = eigenvalues.clamp(min=0) + torch.tensor(penalties, dtype=torch.float64, device=device)[:, None]
    weights = eigenvectors @ (eigenvectors.T @ products[:, width:] / shifted[:, :, None])
    mean = origin + total / count
    biases = mean[width:] - mean[:width] @ weights
    return weights.cpu().numpy(), biases.cpu().numpy()


def _joined(chunks: list[tuple[np.ndarray, np.ndarray]]) -> tuple[np.ndarray, np.ndarray]:
    states, targets = zip(*chunks, strict=True)
    return np.concatenate(states, dtype=np.float64), np.concatenate(targets, dtype=np.float64)


class _Moments:
    """Accumulates sums of products about the first rows' mean. About zero, a large mean would cost precision.

    Products go through scipy's BLAS alone, as numpy's has its own threads and the two pools slow each other.
    """

    def __init__(self, x: np.ndarray, y: np.ndarray) -> None:
        self.n = 0
        self.x_origin = x.mean(axis=0)
        self.y_origin = y.mean(axis=0)
        self.x_sum = np.zeros(x.shape[1])
        self.y_sum = np.zeros(y.shape[1])
        self.xx = np.zeros((x.shape[1], x.shape[1]), order="F")  # Only the lower triangle is filled.
        self.xy = np.zeros((x.shape[1], y.shape[1]), order="F")

    def add(self, x: np.ndarray, y: np.ndarray) -> None:
        """Adds rows to the sums. It overwrites `x` and `y`."""
        x -= self.x_origin
        y -= self.y_origin
        self.n += len(x)
        self.x_sum += x.sum(axis=0)
        self.y_sum += y.sum(axis=0)
        self.xx = blas.dsyrk(1.0, x.T, beta=1.0, c=self.xx, lower=True, overwrite_c=True)
        self.xy += blas.dgemm(1.0, x.T, y.T, trans_b=True)

    def fit(self, penalties: Sequence[float]) -> tuple[np.ndarray, np.ndarray]:
        x_mean = self.x_sum / self.n
        y_mean = self.y_sum / self.n
        gram = blas.dsyr(-self.n, x_mean, a=self.xx, lower=True)
        weights = _solve_shifted(gram, self.xy - self.n * np.outer(x_mean, y_mean), penalties)
        return _by_penalty(weights, self.x_origin + x_mean, self.y_origin + y_mean)


def _fit_few_rows(x: np.ndarray, y: np.ndarray, penalties: Sequence[float]) -> tuple[np.ndarray, np.ndarray]:
    """Solves the dual problem, whose Gram matrix is the smaller one when there are fewer rows than dimensions."""
    x_mean = x.mean(axis=0)
    y_mean = y.mean(axis=0)
    x -= x_mean
    dual = _solve_shifted(blas.dsyrk(1.0, x.T, trans=True, lower=True), y - y_mean, penalties)
    return _by_penalty(blas.dgemm(1.0, x.T, dual), x_mean, y_mean)


def _by_penalty(weights: np.ndarray, x_mean: np.ndarray, y_mean: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Reshapes weights from (d, penalties * k) to (penalties, d, k), and returns them with their intercepts."""
    weights = weights.T.reshape(-1, len(y_mean), len(x_mean)).transpose(0, 2, 1)
    return weights, y_mean - np.einsum("d,pdk->pk", x_mean, weights)


def _solve_shifted(gram: np.ndarray, right: np.ndarray, penalties: Sequence[float]) -> np.ndarray:
    """Solves (gram + penalty I) w = right for each penalty, side by side: (size, penalties * k).

    The lower triangle is reduced once to Q T Q' with T tridiagonal, a third of the work of finding its
    eigenvectors. A penalty then only shifts T's diagonal.
    """
    size = len(gram)
    if size == 1:
        return np.hstack([right / (gram[0, 0] + penalty) for penalty in penalties])
    if len(penalties) == 1:
        _, solution, failed = lapack.dposv(gram + penalties[0] * np.eye(size), right, lower=True)
        if not failed:
            return solution
    reflectors, diagonal, off_diagonal, scales, _ = lapack.dsytrd(gram, lower=True, lwork=64 * size)
    reflectors = np.asfortranarray(reflectors[1:, :-1])

    def rotate(matrix: np.ndarray, transposed: str) -> np.ndarray:
        workspace_size = 64 * matrix.shape[1] + 65 * 64
        return np.vstack(
            [matrix[:1], lapack.dormqr("L", transposed, reflectors, scales, matrix[1:], workspace_size)[0]]
        )

    rotated = rotate(right, "T")
    solutions = [lapack.dgtsv(off_diagonal, diagonal + penalty, off_diagonal, rotated)[3] for penalty in penalties]
    return rotate(np.hstack(solutions), "N")
