"""Scoring float32 vectors, one to a row, against a query. The scores are PostgresStore's: higher is nearer."""

from collections.abc import Callable

import numpy
from numpy.typing import NDArray

Floats = NDArray[numpy.float32]
# Takes the matrix, the query, and the matrix's `squared_lengths`, which a caller can keep between searches.
Scores = Callable[[Floats, Floats, Floats], Floats]

_CHUNK = 1024


def squared_lengths(matrix: Floats) -> Floats:
    squares: Floats = numpy.einsum("ij,ij->i", matrix, matrix)
    return squares


def cosine(matrix: Floats, query: Floats, squares: Floats) -> Floats:
    """A vector of zeros scores 0."""
    lengths = numpy.sqrt(squares) * numpy.sqrt(query @ query)
    scores: Floats = matrix @ query / numpy.where(lengths, lengths, 1)
    return scores


def inner_product(matrix: Floats, query: Floats, squares: Floats) -> Floats:
    return matrix @ query


def l2(matrix: Floats, query: Floats, squares: Floats) -> Floats:
    """The distance, negated."""
    both = squares + query @ query
    distances = both - 2 * (matrix @ query)
    # That needs no copy of the matrix, but for the nearest rows it leaves mostly rounding error. They are done again.
    near = numpy.flatnonzero(distances < both / 100)
    for start in range(0, len(near), _CHUNK):
        rows = near[start : start + _CHUNK]
        distances[rows] = squared_lengths(matrix[rows] - query)
    scores: Floats = -numpy.sqrt(distances)
    return scores


BY_TYPE: dict[str, Scores] = {"cosine": cosine, "inner_product": inner_product, "l2": l2}
