"""How much interest each rating, play or click shows: what the ranking objective fits."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp

from jaxemf.data.dataset import Dataset
from jaxemf.graphs.building import check_amount
from jaxemf.graphs.given import personal
from jaxemf.graphs.graph import Matrix
from jaxemf.linalg import blocks


class Weighting(NamedTuple):
    """The rule from a person's ratings to their interest, with its constants from training."""

    logarithmic: bool
    center: float
    slope: float
    usual_length: float
    user_damping: float
    item_weights: np.ndarray
    disliked: float | None = None  # ratings below this are dislikes

    def __call__(self, histories: sp.csr_array) -> sp.csr_array:
        values = np.log1p(histories.data) if self.logarithmic else histories.data
        return self._damped(histories, np.maximum(1 + self.slope * (values - self.center), 0))

    def signed(self, histories: sp.csr_array) -> sp.csr_array:
        """The interest that a person's scores are made from, in which a dislike counts against.

        Having tried two items still says that they are alike, so the graph keeps it above zero.
        """
        interest = self(histories)
        if self.disliked is not None:
            dislikes = histories.data < np.float32(self.disliked)
            # They weigh more where little else is known of the person.
            others = np.repeat(blocks.row_sums(histories, ~dislikes), blocks.lengths(histories))
            against = self._damped(histories, -0.1 - 0.3 / (1 + others) ** 2)
            np.copyto(interest.data, against.data, where=dislikes)
        return interest

    def _damped(self, histories: sp.csr_array, strength: np.ndarray) -> sp.csr_array:
        lengths = blocks.lengths(histories)
        user_weights = (np.maximum(lengths, 1) / self.usual_length) ** -self.user_damping
        strength *= np.repeat(user_weights, lengths) * self.item_weights[histories.indices]
        return blocks.refill(histories, strength.astype(np.float32))


def interest(
    data: Dataset, contrast: float = 0.35, user_damping: float = 0.2, item_damping: float = 0.2
) -> Matrix:
    """Users × items: x_ui = max(0, 1 + contrast·z) / (n_u^user_damping · n_i^item_damping).

    It is 0 for an unrated pair. z is the rating, or the logarithm of a count, in standard
    deviations from the mean, and n_u and n_i are relative to those of the usual rating. The
    damping keeps busy users and popular items from deciding what is like what.
    """
    contrast = check_amount("contrast", contrast)
    user_damping = check_amount("user_damping", user_damping)
    item_damping = check_amount("item_damping", item_damping)
    logarithmic = data.feedback == "counts"
    values = (np.log1p(data.ratings) if logarithmic else data.ratings).astype(np.float64)
    weighting = Weighting(
        logarithmic,
        center=float(values.mean()),
        slope=contrast / float(values.std()) if np.ptp(values) else 0.0,
        usual_length=float(data.user_counts[data.user_rows].mean()),
        user_damping=user_damping,
        item_weights=relative_popularity(data) ** -item_damping,
        disliked=None if logarithmic else min(data.liked, sum(data.scale) / 2),
    )
    axes = "users", "items"
    return personal(
        data, lambda ratings, _: Matrix(weighting(ratings), axes).having(weighting=weighting)
    )


def noise_level(user_counts: Any, item_counts: Any) -> Any:
    """About the largest singular value that chance alone gives to such sparse data."""
    return sum(((n * (n / n.sum())).sum()) ** 0.5 for n in (user_counts, item_counts))


def relative_popularity(data: Dataset) -> np.ndarray:
    """Each item's number of ratings, plus one, over that of the usual rating's item."""
    counts = data.item_counts + 1
    return (counts / counts[data.item_rows].mean()).astype(np.float32)
