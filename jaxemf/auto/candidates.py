"""The items × items graphs that a blend may draw on, and the traits of items that boost it."""

from __future__ import annotations

import contextlib
import dataclasses
from collections.abc import Callable, Iterable
from functools import cached_property, partial

import numpy as np
import scipy.sparse as sp
from jax.sharding import Mesh

from jaxemf import threads
from jaxemf.auto.interest import interest, noise_level, relative_popularity
from jaxemf.auto.profiles import descriptions
from jaxemf.data.dataset import Dataset
from jaxemf.data.timeline import Visits, visits
from jaxemf.graphs import GraphSet
from jaxemf.linalg import blocks
from jaxemf.linalg.pruned import strongest_links
from jaxemf.linalg.route import Route
from jaxemf.linalg.svd import Spectrum, spectrum
from jaxemf.linalg.top import as_matrix, collect, strongest

Shares = dict[str, np.ndarray]  # a graph, as its gain on each route
WINDOWS = {"at once": (1.0, 4), "soon": (6.0, 20)}  # the span of a decay, and the visits covered
_TAG_GRAPHS = "tfidf_similarity", "extended_tag_similarity", "item_tag_similarity"
_MOST_TAGGED = 2**14  # items, since those graphs take time in their number squared
_CLUSTERS, _ROOM = 512, 2**26  # vectors, and their entries for all users and items
_DAMPING = 0.2, 0.2  # of busy users, and of popular items
_ONE = np.ones(1, np.float32)


@dataclasses.dataclass(eq=False)
class Candidates:
    """The graphs of one data set. Each route is built when it is first asked for.

    Attributes:
        timed: whether to offer the graphs of order and time.
        quick: offer only the graphs of who chose what, and of tags and features.
    """

    data: Dataset
    timed: bool
    quick: bool
    rank: int
    seed: int
    mesh: Mesh | None = None

    def __post_init__(self) -> None:
        # Not bound methods: a cycle would keep every route in memory until the next collection.
        own = Candidates
        builders: dict[str, Callable[[Candidates], Route | None]] = {
            "spectrum": own._bands,
            "leftovers": own._leftovers,
            "labels": own._labels,
        }
        if not self.quick:
            builders |= {"words": own._words, "item_neighbors": own._neighbors}
            builders |= {"walk": own._walk, "clusters": own._clusters}
            if self.data.tag_counts.nnz and len(self.data.items) <= _MOST_TAGGED:
                builders |= {name: partial(own._of_tags, name=name) for name in _TAG_GRAPHS}
        if self.timed:
            for name, (span, window) in WINDOWS.items():
                builders[f"follows {name}"] = partial(own._follows, span=span, window=window)
                builders[f"precedes {name}"] = partial(own._precedes, name=f"follows {name}")
            builders |= {"lately together": own._lately, "itself": own._itself}
        self._builders, self._routes = builders, dict[str, Route | None]()

    def of(self, data: Dataset) -> Candidates:
        """The graphs of other rows of the same catalog, whose words need no second reading."""
        other = dataclasses.replace(self, data=data)
        other._routes = {name: self._routes[name] for name in self._routes.keys() & {"words"}}
        return other

    def leave_out(self, name: str) -> None:
        """Offer this route no more."""
        self._builders.pop(name, None)

    def routes(self, names: Iterable[str] | None = None) -> dict[str, Route]:
        """These routes, or all, less those that the data leave empty."""
        names = list(self._builders if names is None else names)
        for name in names:
            if name not in self._routes:
                self._routes[name] = self._builders[name](self) if name in self._builders else None
        return {name: route for name in names if (route := self._routes[name])}

    def graph(self, name: str, broad: int) -> Shares:
        """A graph by name. The first `broad` singular vectors are the broad tastes."""
        values = self._spectrum.values / self._spectrum.values[0]
        places, ridge = np.arange(len(values)), values[min(broad, len(values) - 1)]
        middle = (broad * len(values)) ** 0.5
        bands = {"broad": (0, broad), "middle": (broad, middle), "fine": (middle, np.inf)}
        if name == "tastes":  # the ranker of `losses.ranking`
            gains = np.where(places < broad, 1.9 - ridge / values, 0.9 * (values / ridge) ** 2)
            return {"leftovers": 0.9 / ridge**2 * _ONE, "spectrum": gains}
        if (band := name.removesuffix(" band")) in bands:
            low, high = bands[band]
            return {"spectrum": ((low <= places) & (places < high)).astype(np.float32)}
        route = self.routes([name]).get(name)
        return {name: _ONE.repeat(route.first.shape[1] if route and route.is_low_rank else 1)}

    @property
    def names(self) -> list[str]:
        """Of all the graphs."""
        others = [name for name in self.routes() if name != "spectrum"]
        return ["tastes", "broad band", "middle band", "fine band", *others]

    @cached_property
    def broad(self) -> int:
        """About how many singular values stand out from the noise."""
        noise = noise_level(self.data.user_counts, self.data.item_counts)
        return int(np.clip((self._spectrum.values > noise).sum(), 6, 48))

    @cached_property
    def _spectrum(self) -> Spectrum:
        found = spectrum(self._unscaled, self.rank, 3, self.seed)
        return (
            found
            if len(found.values)
            else Spectrum(found.left, _ONE, np.zeros((self.data.shape[1], 1), "f"))
        )

    @cached_property
    def _unscaled(self) -> sp.csr_array:
        return interest(self.data, 0.35 * (self.data.feedback == "ratings"), *_DAMPING).matrix

    @cached_property
    def _interest(self) -> sp.csr_array:
        return self._unscaled / self._spectrum.values[0]

    @cached_property
    def _undo(self) -> sp.dia_array:
        return _diagonal(relative_popularity(self.data) ** _DAMPING[1])

    @cached_property
    def _visits(self) -> Visits:
        """With each visit of length 1, so that a bulk order says no more than a single choice."""
        found = visits(self.data)
        return found._replace(items=blocks.unit_rows(found.items))

    @cached_property
    def _damp(self) -> sp.dia_array:
        return _diagonal((self.data.item_counts + 1.0) ** -0.5)

    def _bands(self) -> Route:
        right = self._spectrum.right
        return Route(np.ascontiguousarray(right), np.ascontiguousarray(self._undo @ right).T)

    def _leftovers(self) -> Route:
        """What the spectrum leaves of XᵀX: which items go together in detail."""
        (_, values, right), x = self._spectrum, self._interest
        less = right * (values / values[0]) ** 2, self._undo @ right
        return Route(
            strongest_links(sp.csr_array(x.T), sp.csr_array(x @ self._undo), less, self.mesh)
        )

    def _walk(self) -> Route:
        """The chance that a step from j to one of its people, and on to their items, ends at i."""
        chosen, users, items = self._chosen
        first, second = (
            _diagonal(items**-0.7) @ chosen.T,
            _diagonal(1 / users) @ chosen @ _diagonal(items**-0.1),
        )
        return Route(strongest_links(sp.csr_array(first), sp.csr_array(second), None, self.mesh))

    def _clusters(self) -> Route | None:
        """The slowest modes of that walk. Only a wide catalog has more than the spectrum holds."""
        chosen, users, items = self._chosen
        rank = (
            _CLUSTERS
            if is_wide(self.data) and not self.timed and _CLUSTERS * sum(chosen.shape) <= _ROOM
            else 0
        )
        if not rank:
            return None
        right = spectrum(
            _diagonal(users**-0.5) @ chosen @ _diagonal(items**-0.5), rank, 3, self.seed
        ).right
        return Route(_diagonal(items**-0.2) @ right, (_diagonal(items**0.4) @ right).T)

    @cached_property
    def _chosen(self) -> tuple[sp.csr_array, np.ndarray, np.ndarray]:
        """1 for each rating, and the numbers of those by user and by item, from 1 up."""
        counts = self.data.user_counts, self.data.item_counts
        return (
            blocks.pattern(self.data.matrix),
            np.maximum(counts[0], 1.0),
            np.maximum(counts[1], 1.0),
        )

    def _labels(self) -> Route | None:
        labels = sp.csr_array(descriptions(self.data).T)
        # A label that many items share says less about each of them.
        rarity = _diagonal((1 + blocks.row_sums(labels, labels.data**2)) ** -0.25)
        return Route.through(rarity @ labels) if labels.nnz else None

    def _words(self) -> Route | None:
        texts = [
            column for column in (self.data.titles, self.data.descriptions) if column is not None
        ]
        if texts:
            from sklearn.feature_extraction.text import TfidfVectorizer

            words = TfidfVectorizer(min_df=2, max_df=0.2, ngram_range=(1, 2), sublinear_tf=True)
            with contextlib.suppress(ValueError):  # no word is shared
                found = words.fit_transform(
                    " ".join(filter(None, parts)) for parts in zip(*texts, strict=True)
                )
                return Route.through(blocks.nonzero(found.T))
        return None

    def _neighbors(self) -> Route:
        graph = GraphSet(self.data).get("item_neighbors", mesh=self.mesh)
        lists = as_matrix(graph.neighbors, graph.similarities, len(self.data.items))  # type: ignore[attr-defined]
        return Route(blocks.tidy(lists + lists.T))

    def _of_tags(self, name: str) -> Route | None:
        links = GraphSet(self.data, {name: {"top_k": 50}}).get(name).sparse()
        return Route(links) if links.nnz else None

    def _follows(self, span: float, window: int) -> Route:
        """How often i came in the visits after j, as a cosine. A row keeps its strongest links."""
        (chosen, users, _), size = self._visits, len(self.data.items)
        steps = np.arange(1, min(window + 1, len(users)))
        decays = [np.exp((1 - k) / span, dtype="f") * (users[k:] == users[:-k]) for k in steps]
        later = sp.diags_array(
            [0.0, *decays], offsets=[0, *steps], shape=(len(users),) * 2, dtype="f"
        )
        chosen, after = sp.csr_array(chosen @ self._damp), blocks.nonzero(later)
        source, kept = sp.csr_array(chosen.T), max(8 * chosen.nnz // size, 50)

        def block(rows: slice) -> blocks.Block:
            return source[rows] @ after @ chosen

        runs = blocks.spans(window * blocks.reach(source, np.arange(size), blocks.lengths(chosen)))
        if 2 * kept > size:
            return Route(np.concatenate(threads.parallel(lambda rows: block(rows).toarray(), runs)))
        lists = collect(lambda rows: strongest(block(rows), kept), runs, size, kept)
        return Route(blocks.tidy(as_matrix(*lists, size)))

    def _precedes(self, name: str) -> Route:
        turned = self.routes([name])[name].first.T
        return Route(sp.csr_array(turned) if sp.issparse(turned) else np.ascontiguousarray(turned))

    def _lately(self) -> Route | None:
        """Who chose j, and what they have chosen in the newest visits of all."""
        chosen, _, times = self._visits
        if chosen.nnz == chosen.shape[0]:
            return None
        recent = sp.csr_array(_diagonal(recency(times, 0.15)) @ chosen)
        damp = _diagonal((recent.sum(0) + 1) ** -0.5)
        return Route(
            strongest_links(
                sp.csr_array((chosen @ self._damp).T), sp.csr_array(recent @ damp), None, self.mesh
            )
        )

    def _itself(self) -> Route | None:
        has_repeats = self._visits.items.nnz > len(self.data)
        return (
            Route(sp.eye_array(len(self.data.items), dtype="f", format="csr"))
            if has_repeats
            else None
        )


def is_wide(data: Dataset) -> bool:
    """Whether the catalog is so large that most items are rare."""
    return len(data.items) > 2**14


def traits(data: Dataset, now: bool) -> dict[str, np.ndarray]:
    """What is known of each item, as logarithms near 0. With `now`, the calendar is too."""
    counts, popularity = data.item_counts, np.log(relative_popularity(data))
    likes = data.census.likes
    usual = (likes.sum() + 1) / (len(data) + 1)
    found = {
        "popularity": popularity,
        "high popularity": np.maximum(popularity + 1, 0),
        "liked": np.log((likes / usual + 4) / (counts + 4)),
        "unrated": counts == 0,
    }
    if now:
        chosen, _, times = visits(data)
        for share in (0.02, 0.08, 0.25):
            weights = recency(times, share)
            expected = chosen.sum(0) * weights.mean()
            found[f"trend of the last {share:.0%}"] = np.log(
                (weights @ chosen + 1) / (expected + 1)
            )
        firsts = np.full(len(counts), times.max())
        np.minimum.at(firsts, chosen.indices, times[blocks.row_of(chosen)])
        found["new"] = recency(times, 0.1, firsts) * (counts > 0)
    return {name: values.astype(np.float32) for name, values in found.items()}


def recency(times: np.ndarray, share: float, at: np.ndarray | None = None) -> np.ndarray:
    """A weight that falls to 1/e over the newest `share` of the times."""
    span = times.max() - np.quantile(times, 1 - share)
    return np.exp(((times if at is None else at) - times.max()) / (span or 1.0))


def _diagonal(values: np.ndarray) -> sp.dia_array:
    return sp.diags_array(values.astype(np.float32))
