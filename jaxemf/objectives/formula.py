"""Terms, and the sum of terms that solvers compile."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any

import jax
import jax.numpy as jnp

from jaxemf.objectives.arrays import Arrays, Hyper, Params

EXACT = jax.lax.Precision.HIGHEST  # accelerators would round a float32 product


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Pair:
    """What a pair term may read about one rating. Write the formula as if each were a scalar.

    Attributes:
        rating: r, on the scale that the loss sees.
        dot: p·q.
        user_norm_squared, item_norm_squared: ‖p‖² and ‖q‖².
        mean, user_bias, item_bias: μ, b_u and b_i; all 0 without biases.
        user_count, item_count: n_u and n_i.
        graphs: each graph's value at this pair, by name.
    """

    rating: Any
    dot: Any
    user_norm_squared: Any
    item_norm_squared: Any
    mean: Any
    user_bias: Any
    item_bias: Any
    user_count: Any
    item_count: Any
    graphs: dict[str, Any]

    @property
    def prediction(self) -> jax.Array:
        """μ + b_u + b_i + p·q."""
        return self.mean + self.user_bias + self.item_bias + self.dot

    @property
    def error(self) -> jax.Array:
        """The rating less the prediction."""
        return self.rating - self.prediction

    @property
    def distance_squared(self) -> jax.Array:
        """‖p − q‖²."""
        return self.user_norm_squared + self.item_norm_squared - 2 * self.dot


@dataclasses.dataclass(frozen=True)
class Term:
    """One summand of a loss: `function(pair, hyper)` or `function(params, arrays, hyper)`.

    Attributes:
        per_pair: whether it is a pair term, summed over the ratings.
        weights: the hyperparameters that it reads.
        graphs: the name and default builder of each graph that it reads.
        separable: whether, with the other tables fixed, each row's best value is independent of
            the rest of its table.
    """

    name: str
    function: Callable[..., Any]
    per_pair: bool
    weights: tuple[str, ...] = ()
    graphs: tuple[tuple[str, Callable[..., Any]], ...] = ()
    separable: bool = False


def _bias_ridge(pair: Pair, hyper: Hyper) -> jax.Array:
    """(bias_ridge/2)(Σ b_u² + Σ b_i²), each row's share spread over its ratings."""
    shares = pair.user_bias**2 / pair.user_count + pair.item_bias**2 / pair.item_count
    return hyper["bias_ridge"] / 2 * shares


BIAS_RIDGE = Term("bias_ridge", _bias_ridge, True, ("bias_ridge",), separable=True)


@dataclasses.dataclass(frozen=True)
class Formula:
    """The part of an objective that is compiled: equal formulas share their programs.

    Attributes:
        transform: maps user rows, given the graphs, to the vectors that meet the item rows.
            It must be linear and treat each row alone.
        frozen: the fields of `Params` that solvers leave as they are.
        seal: what a user's functions computed when this was made; see `identity.sealed`.
    """

    terms: tuple[Term, ...]
    transform: Callable[[Any, Mapping[str, Any]], Any] | None = None
    frozen: tuple[str, ...] = ()
    seal: Any = None

    @property
    def pair_terms(self) -> tuple[Term, ...]:
        return tuple(term for term in self.terms if term.per_pair)

    @property
    def table_terms(self) -> tuple[Term, ...]:
        return tuple(term for term in self.terms if not term.per_pair)

    @property
    def pair_graphs(self) -> list[str]:
        """The graphs that are read once per rating."""
        return sorted({name for term in self.pair_terms for name, _ in term.graphs})

    @property
    def fits_ratings(self) -> bool:
        """False for a stage that fits side data alone, with a table that ratings need frozen."""
        return bool(self.pair_terms) or not self.frozen

    def with_biases(self, biased: bool) -> Formula:
        """This formula, with the ridge on biases if there are any to fit."""
        if not biased or not self.pair_terms or BIAS_RIDGE in self.terms:
            return self
        return dataclasses.replace(self, terms=(*self.terms, BIAS_RIDGE))

    def user_vectors(self, users: Any, graphs: Mapping[str, Any]) -> Any:
        """The vectors whose dot product with an item's row is the score."""
        return users if self.transform is None else self.transform(users, graphs)

    def at_pairs(self, pair: Pair, hyper: Hyper) -> jax.Array:
        """The sum of the pair terms, for each pair."""
        values = (term.function(pair, hyper) for term in self.pair_terms)
        return sum(values, jnp.zeros_like(pair.dot))

    def on_tables(self, params: Params, arrays: Arrays, hyper: Hyper) -> jax.Array:
        """The sum of the table terms."""
        values = (term.function(params, arrays, hyper) for term in self.table_terms)
        return sum(values, jnp.zeros((), params.users.dtype))

    def pairs(self, params: Params, arrays: Arrays, ratings: Any = slice(None)) -> Pair:
        """Every rated pair, or those at the positions `ratings`."""
        users, items = arrays.users[ratings], arrays.items[ratings]
        p, q = self.user_vectors(params.users, arrays.graphs)[users], params.items[items]
        biased = params.user_bias is not None
        return Pair(
            rating=arrays.ratings[ratings],
            dot=jnp.einsum("nk,nk->n", p, q, precision=EXACT),
            user_norm_squared=(p * p).sum(1),
            item_norm_squared=(q * q).sum(1),
            mean=arrays.mean if biased else 0.0,
            user_bias=params.user_bias[users] if biased else 0.0,
            item_bias=params.item_bias[items] if biased else 0.0,
            user_count=arrays.user_counts[users],
            item_count=arrays.item_counts[items],
            graphs={name: arrays.graphs[name][ratings] for name in self.pair_graphs},
        )

    def __call__(self, params: Params, arrays: Arrays, hyper: Hyper) -> jax.Array:
        total = self.on_tables(params, arrays, hyper)
        if self.pair_terms:
            total += self.at_pairs(self.pairs(params, arrays), hyper).sum()
        return total
