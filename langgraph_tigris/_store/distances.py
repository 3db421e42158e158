"""Scoring float32 vectors, one to a row, against a query. The scores are PostgresStore's: higher is nearer."""

from collections.abc import Callable
from typing import NamedTuple, Self

import numpy
from numpy.typing import NDArray

FLOAT32 = numpy.dtype("<f4")
Floats = NDArray[numpy.float32]
# Takes the matrix or its products with the query, then the query, and the matrix's `squared_lengths`.
Scores = Callable[[Floats, Floats, Floats], Floats]

# So many rows at a time stay in the processor's cache.
_CHUNK = 512
# Covers the rounding of float32 sums, relative to a vector's length.
_ROUNDING = 1e-5


def squared_lengths(matrix: Floats) -> Floats:
    squares: Floats = numpy.einsum("ij,ij->i", matrix, matrix)
    return squares


def _cosine(dots: Floats, query: Floats, squares: Floats) -> Floats:
    """A vector of zeros scores 0."""
    lengths = numpy.sqrt(squares) * numpy.sqrt(query @ query)
    scores: Floats = numpy.divide(dots, lengths, out=numpy.zeros_like(dots), where=lengths > 0)
    return scores


def _l2(dots: Floats, query: Floats, squares: Floats) -> Floats:
    """The distance, negated."""
    scores: Floats = -numpy.sqrt(numpy.maximum(squares + query @ query - 2 * dots, 0))
    return scores


def _exact_l2(matrix: Floats, query: Floats, squares: Floats) -> Floats:
    scores = _l2(matrix @ query, query, squares)
    # That needs no copy of the matrix, but for the nearest rows it leaves mostly rounding error. They are done again.
    near = numpy.flatnonzero(scores * scores < (squares + query @ query) / 100)
    for start in range(0, len(near), _CHUNK):
        rows = near[start : start + _CHUNK]
        scores[rows] = -numpy.sqrt(squared_lengths(matrix[rows] - query))
    return scores


class Distance(NamedTuple):
    exact: Scores
    # It rises with the product, so bounds on the product give bounds on the score.
    of_dots: Scores


BY_TYPE = {
    "cosine": Distance(lambda matrix, query, squares: _cosine(matrix @ query, query, squares), _cosine),
    "inner_product": Distance(lambda matrix, query, _: matrix @ query, lambda dots, query, squares: dots),
    "l2": Distance(_exact_l2, _l2),
}


def quantized_row_bytes(dims: int) -> int:
    return 3 * 4 + dims


def quantize(vectors: bytes, dims: int) -> bytes:
    """The bytes of a `Quantized`: its three columns of floats, then its codes."""
    matrix = numpy.frombuffer(vectors, FLOAT32).reshape(-1, dims)
    columns, codes = numpy.empty((3, len(matrix)), FLOAT32), numpy.empty(matrix.shape, numpy.int8)
    for start in range(0, len(matrix), _CHUNK):
        rows = matrix[chunk := slice(start, start + _CHUNK)]
        scales = numpy.abs(rows).max(axis=1, keepdims=True) / 127
        codes[chunk] = numpy.rint(rows / numpy.where(scales, scales, 1)).clip(-127, 127)
        errors = numpy.sqrt(squared_lengths(rows - codes[chunk] * scales))
        columns[:, chunk] = scales[:, 0], errors, squared_lengths(rows)
    return columns.tobytes() + codes.tobytes()


class Quantized(NamedTuple):
    """Each vector as a scale and a byte for each number, with how far that is from the vector itself."""

    scales: Floats
    errors: Floats
    squares: Floats
    codes: NDArray[numpy.int8]

    @classmethod
    def parse(cls, data: bytes, dims: int) -> Self:
        count = len(data) // quantized_row_bytes(dims)
        scales, errors, squares = numpy.frombuffer(data, FLOAT32, 3 * count).reshape(3, count)
        return cls(scales, errors, squares, numpy.frombuffer(data, numpy.int8, offset=12 * count).reshape(count, dims))

    def dots(self, query: Floats) -> tuple[Floats, Floats]:
        """The least and the most that each vector's product with the query can be."""
        dots = numpy.empty(len(self.codes), numpy.float32)
        for start in range(0, len(dots), _CHUNK):
            dots[start : start + _CHUNK] = self.codes[start : start + _CHUNK].astype(numpy.float32) @ query
        dots *= self.scales
        slack = (self.errors + _ROUNDING * numpy.sqrt(self.squares)) * numpy.sqrt(query @ query)
        return dots - slack, dots + slack
