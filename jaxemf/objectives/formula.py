"""Terms, and the sum of terms that solvers compile."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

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


class Triple(NamedTuple):
    """What a triple term may read: a user, an item that they chose, and one that they did not.

    Attributes:
        chosen: the `Pair` of a rating.
        sampled: that of the same user and an item drawn evenly from those that only others rated.
            Its rating is 0.
    """

    chosen: Pair
    sampled: Pair

    @property
    def margin(self) -> jax.Array:
        """How much higher the chosen item is predicted than the sampled one."""
        return self.chosen.prediction - self.sampled.prediction


@dataclasses.dataclass(frozen=True)
class Term:
    """One summand of a loss: a function of a `Pair`, of a `Triple`, or of whole tables.

    Attributes:
        per_pair: whether it is summed over the ratings, as pair and triple terms are.
        weights: the hyperparameters that it reads.
        graphs: the name and default builder of each graph that it reads.
        separable: whether, with the other tables fixed, each row's best value is independent of
            the rest of its table.
        sampled: whether it is a triple term.
        fold_in: whether it helps to place new people.
        scored: whether its users' rows are the vectors that meet the items; see `transform`.
    """

    name: str
    function: Callable[..., Any]
    per_pair: bool
    weights: tuple[str, ...] = ()
    graphs: tuple[tuple[str, Callable[..., Any]], ...] = ()
    separable: bool = False
    sampled: bool = False
    fold_in: bool = True
    scored: bool = False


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
    def has_triples(self) -> bool:
        return any(term.sampled for term in self.terms)

    @property
    def triple_graphs(self) -> list[str]:
        """The graphs that are read at sampled items too."""
        return sorted({name for term in self.terms if term.sampled for name, _ in term.graphs})

    @property
    def is_random(self) -> bool:
        """Whether its value depends on `arrays.key`. Of a user's code, only the seal can tell."""
        return self.has_triples or bool(self.seal and self.seal.reads_key)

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
        """The sum of the pair and triple terms, for each pair. A sampled pair gets 0."""
        if not self.has_triples:
            values = (term.function(pair, hyper) for term in self.pair_terms)
            return sum(values, jnp.zeros_like(pair.dot))
        triple = _halves(pair)
        nothing = jnp.zeros_like(triple.chosen.dot)
        values = (
            t.function(triple if t.sampled else triple.chosen, hyper) for t in self.pair_terms
        )
        return jnp.concatenate([sum(values, nothing), nothing], -1)

    def on_tables(self, params: Any, arrays: Arrays, hyper: Hyper) -> jax.Array:
        """The sum of the table terms."""

        def value(term: Term) -> jax.Array:
            whole = {name: arrays.whole[name] for name, _ in term.graphs if name in arrays.whole}
            tables = params
            if term.scored:
                tables = params.replace(users=self.user_vectors(params.users, arrays.graphs))
            return term.function(tables, arrays.replace(graphs=arrays.graphs | whole), hyper)

        return sum(map(value, self.table_terms), jnp.zeros((), jax.tree.leaves(params)[0].dtype))

    def with_sampled(
        self, arrays: Arrays, users: jax.Array, items: jax.Array, graphs: dict[str, Any]
    ) -> tuple[jax.Array, dict[str, Any]]:
        """Rated `items` and their graph values, followed on the last axis by the sampled ones'."""
        drawn = arrays.unrated.draw(arrays.key, users, items)
        both = {
            name: jnp.concatenate([graphs[name], arrays.whole[name][users, drawn]], -1)
            for name in self.triple_graphs
        }
        return jnp.concatenate([items, drawn], -1), graphs | both

    def pairs(self, params: Params, arrays: Arrays) -> Pair:
        """Every rated pair and, for triple terms, then every sampled one."""
        users, items = arrays.users, arrays.items
        graphs = {name: arrays.graphs[name] for name in self.pair_graphs}
        if self.has_triples:
            items, graphs = self.with_sampled(arrays, users, items, graphs)
            users = jnp.tile(users, 2)
        p, q = self.user_vectors(params.users, arrays.graphs)[users], params.items[items]
        biased = params.user_bias is not None
        return Pair(
            rating=arrays.ratings,
            dot=jnp.einsum("nk,nk->n", p, q, precision=EXACT),
            user_norm_squared=(p * p).sum(1),
            item_norm_squared=(q * q).sum(1),
            mean=arrays.mean if biased else 0.0,
            user_bias=params.user_bias[users] if biased else 0.0,
            item_bias=params.item_bias[items] if biased else 0.0,
            user_count=arrays.user_counts[users],
            item_count=arrays.item_counts[items],
            graphs=graphs,
        )

    def __call__(self, params: Any, arrays: Arrays, hyper: Hyper) -> jax.Array:
        total = self.on_tables(params, arrays, hyper)
        if self.pair_terms:
            total += self.at_pairs(self.pairs(params, arrays), hyper).sum()
        return total


def _halves(pair: Pair) -> Triple:
    """Cut what `with_sampled` joined. The user's own values, and the rating, may stand once."""

    def is_joined(values: Any) -> bool:
        return jnp.shape(values)[-1:] == pair.dot.shape[-1:]

    def half(pair: Pair, which: int) -> Pair:
        return jax.tree.map(lambda v: jnp.split(v, 2, -1)[which] if is_joined(v) else v, pair)

    graphs = {name: values for name, values in pair.graphs.items() if is_joined(values)}
    return Triple(half(pair, 0), half(dataclasses.replace(pair, rating=0.0, graphs=graphs), 1))
