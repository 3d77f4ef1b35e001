"""The losses: each row's gradient and hessian in fixed point, and the loss itself."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from id3sql.core.compiling import compilable

LOGISTIC, SOFTMAX, SQUARED, QUANTILE, POISSON = range(5)
LINKS = ("logistic", "softmax", "identity", "identity", "exp")
# A row's hessian shares an integer with its count, which takes the low bits.
COUNT_BITS = 16
_LN2 = math.log(2)


class Objective(NamedTuple):
    """What one tree is fitted to. A gradient of 1 is held as the integer `gradient_scale`."""

    loss: int
    column: int  # Of the raw scores.
    quantile: float
    max_mean: float  # Poisson's predicted mean is cut off here, so that its gradients have a bound.
    gradient_scale: float
    hessian_scale: float
    square_scale: float  # Likewise, for the sum of the gradients' squares.


class LossTotals(NamedTuple):
    """What bounds the sums of a table's gradients."""

    n_rows: int
    max_weight: float
    lowest: float  # Of the targets.
    highest: float


def plan_objective(
    loss: int, column: int, quantile: float, totals: LossTotals, max_score: float
) -> Objective:
    """With the finest scales that cannot overflow. No raw score is further than `max_score` from a target."""
    max_mean = 4 * totals.highest
    max_gradient = {SQUARED: max(max_score, 1e-150), POISSON: max_mean}.get(loss, 1.0) * totals.max_weight
    max_hessian = {POISSON: max_mean}.get(loss, 1.0) * totals.max_weight
    bits = min(62 - totals.n_rows.bit_length(), 62 - COUNT_BITS)
    return Objective(
        loss,
        column,
        quantile,
        max_mean,
        gradient_scale=_scale(max_gradient, bits),
        hessian_scale=_scale(max_hessian, min(bits, 62 - 2 * COUNT_BITS)),
        square_scale=2.0**-bits,
    )


def _scale(bound: float, bits: int) -> float:
    """A power of two, so that multiplying by it rounds nothing."""
    return math.ldexp(1.0, bits - math.frexp(bound)[1])


@compilable
def exp(x: float) -> float:
    """Right to 1e-13. Unlike the library's, it vectorises, and gives the same bits on every machine."""
    x = min(max(x, -700.0), 700.0)
    power = np.floor(x * (1 / _LN2) + 0.5)
    r = x - power * _LN2
    series = 1 / 40320 + r * (1 / 362880 + r * (1 / 3628800 + r * (1 / 39916800)))
    series = 1 / 24 + r * (1 / 120 + r * (1 / 720 + r * (1 / 5040 + r * series)))
    series = 1 + r * (1 + r * (1 / 2 + r * (1 / 6 + r * series)))
    return series * np.int64((np.int64(power) + 1023) << 52).view(np.float64)


@compilable
def fill_normalizers(scores: np.ndarray, normalizers: np.ndarray) -> None:
    """For softmax: each row's largest raw score, and 1 over its sum of exponentials about that."""
    largest, inverse = normalizers[0], normalizers[1]
    largest[:], inverse[:] = -np.inf, 0.0
    for column in range(len(scores)):
        for row in range(len(largest)):
            largest[row] = max(largest[row], scores[column, row])
    for column in range(len(scores)):
        for row in range(len(largest)):
            inverse[row] += exp(scores[column, row] - largest[row])
    for row in range(len(inverse)):
        inverse[row] = 1 / inverse[row]


@compilable
def fill_gradients(
    objective: Objective,
    targets: np.ndarray,
    weights: np.ndarray,
    scores: np.ndarray,
    normalizers: np.ndarray,
    gradients: np.ndarray,
) -> int:
    """Two integers for each row. Returns the sum of the gradients' squares. Each loop vectorises."""
    own, squares = scores[objective.column], 0
    if objective.loss == LOGISTIC:
        for row in range(len(own)):
            p = 1 / (1 + exp(-own[row]))
            squares += _store(objective, gradients, row, weights[row], p - targets[row], p * (1 - p))
    elif objective.loss == SOFTMAX:
        for row in range(len(own)):
            p = exp(own[row] - normalizers[0, row]) * normalizers[1, row]
            is_class = 1.0 if targets[row] == objective.column else 0.0
            squares += _store(objective, gradients, row, weights[row], p - is_class, p * (1 - p))
    elif objective.loss == SQUARED:
        for row in range(len(own)):
            squares += _store(objective, gradients, row, weights[row], own[row] - targets[row], 1.0)
    elif objective.loss == POISSON:
        for row in range(len(own)):
            mean = min(exp(own[row]), objective.max_mean)
            squares += _store(objective, gradients, row, weights[row], mean - targets[row], mean)
    else:
        for row in range(len(own)):
            slope = (own[row] > targets[row]) * (1 - objective.quantile) - (
                own[row] < targets[row]
            ) * objective.quantile
            squares += _store(objective, gradients, row, weights[row], slope, 1.0)
    return squares


@compilable
def _store(
    objective: Objective, gradients: np.ndarray, row: int, weight: float, gradient: float, hessian: float
) -> int:
    steps = np.rint(gradient * weight * objective.gradient_scale)
    gradients[2 * row] = np.int64(steps)
    gradients[2 * row + 1] = (
        int(max(hessian * weight * objective.hessian_scale + 0.5, 1.0)) << COUNT_BITS
    ) + 1
    return int(steps * steps * objective.square_scale)


def row_losses(loss: int, quantile: float, targets: np.ndarray, scores: np.ndarray) -> np.ndarray:
    """The log loss, the squared error, the pinball loss or the Poisson deviance. `scores` are raw."""
    raw = scores[0]
    if loss == LOGISTIC:
        return np.log1p(np.exp(-np.abs(raw))) + np.maximum(raw, 0) - raw * targets
    if loss == SOFTMAX:
        shifted = scores - scores.max(axis=0)
        return np.log(np.exp(shifted).sum(axis=0)) - shifted[targets.astype(np.int64), np.arange(len(raw))]
    if loss == POISSON:
        return 2 * (np.exp(raw) - targets + targets * (np.log(np.maximum(targets, 1e-300)) - raw))
    errors = targets - raw
    return errors**2 if loss == SQUARED else np.maximum(quantile * errors, (quantile - 1) * errors)
