"""Links between users, or between items, with like tag profiles (Seton et al., Eqs. 11 and 13)."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np
import scipy.sparse as sp

from jaxemf.data.dataset import Dataset
from jaxemf.errors import check_count
from jaxemf.graphs import building, tags
from jaxemf.graphs.building import builder, check_switch
from jaxemf.graphs.cache import Cache
from jaxemf.graphs.given import personal
from jaxemf.graphs.graph import Graph, Matrix
from jaxemf.graphs.pruning import check_top_k, mutual, strongest_links
from jaxemf.graphs.tags import Part
from jaxemf.linalg import blocks, product
from jaxemf.linalg.blocks import Block, unit_rows
from jaxemf.linalg.lookup import Lookup
from jaxemf.linalg.shapes import Positions, Values
from jaxemf.linalg.tiled import nearest_in_tiles
from jaxemf.linalg.top import Lists, members, strongest
from jaxemf.linalg.traced import is_traced, namespace, take

FEW = 16  # with one pair in so many sharing a tag, each such pair is best taken on its own


@builder("matrix", "tag_counts")
def user_tag_similarity(
    cache: Cache,
    data: Dataset,
    common_tags: int = 3,
    center: bool = True,
    top_k: int | None = 50,
    preference: Part = None,
) -> Graph:
    """Users × users: the cosine of two users' tag preferences, where they have tags in common.

    Args:
        common_tags: how many distinct tags both must have applied. Where no tag names its user, a
            user's tags are those of the items that they liked.
        center: subtract r̄_u from the preferences first. False is as printed.
        top_k: a link stays if it is among either end's `top_k` most similar. None keeps all.
        preference: the `tag_preference` graph, or its settings.
    """
    least, top_k = check_count("common_tags", common_tags), check_top_k(top_k, data.shape[0])
    liking = building.part(cache, data, "tag_preference", preference)
    center, has = check_switch("center", center), Matrix(_tag_sets(data), ("items", "tags"), True)
    _, tag, user, count = data.taggings.where(data.taggings.users >= 0)
    applied = blocks.nonzero(sp.csr_array((count, (user, tag)), liking.shape))

    def vectors(preference: Graph, ratings: sp.csr_array) -> Block:
        return (tags.deviations(preference, ratings) if center else preference).sparse()

    def tag_sets(ratings: sp.csr_array, own: np.ndarray) -> sp.csr_array:
        """The tags that each applied; for someone new, those of the items that they liked."""
        if applied.nnz and (own >= 0).all():
            return applied[own]
        liked = blocks.nonzero(blocks.refill(ratings, ratings.data >= np.float32(data.liked)))
        found = (Matrix(liked, ("users", "items"), True) @ has).sparse()
        rows = np.where((own >= 0) & bool(applied.nnz), len(own), 0) + np.arange(len(own))
        return sp.vstack([found, applied[own]], format="csr")[rows]

    @functools.cache
    def peers() -> _Peers:
        everyone = tag_sets(data.matrix, np.arange(len(data.users)))
        return _Peers(vectors(liking, data.matrix), everyone, least, "users")

    lists = None if top_k is None else peers().strongest(top_k)

    def equation(ratings: sp.csr_array, own: np.ndarray | None) -> Graph:
        if own is None:
            return peers().among_themselves() if lists is None else mutual(lists, "users")
        theirs = unit_rows(vectors(liking.for_users(ratings, own), ratings))
        links = _Cosines(peers(), theirs, tag_sets(ratings, own), own)
        return links if lists is None else Matrix(_cut(links.sparse(), own, lists), links.axes)

    peers.cache_clear()  # large, and with top_k needed again only for new users
    return personal(data, equation)


@builder("matrix", "tag_counts")
def item_tag_similarity(
    cache: Cache,
    data: Dataset,
    common_tags: int = 3,
    top_k: int | None = 50,
    relevance: Part = None,
) -> Graph:
    """Items × items: the cosine of two items' tag relevances, where they have tags in common.

    Args:
        common_tags: how many distinct tags both must have.
        top_k: a link stays if it is among either end's `top_k` most similar. None keeps all.
        relevance: the `tag_relevance` graph, or its settings.
    """
    least, top_k = check_count("common_tags", common_tags), check_top_k(top_k, data.shape[1])
    vectors = building.part(cache, data, "tag_relevance", relevance).sparse()
    peers = _Peers(vectors, _tag_sets(data), least, "items")
    return peers.among_themselves() if top_k is None else mutual(peers.strongest(top_k), "items")


def _tag_sets(data: Dataset) -> sp.csr_array:
    return blocks.pattern(blocks.nonzero(data.tag_counts))


class _Peers:
    """The training users or items, as the right-hand sides of both products."""

    def __init__(self, vectors: Block, tag_sets: sp.csr_array, least: int, axis: str) -> None:
        self.tag_sets, self.least, self.axes = blocks.pattern(tag_sets), least, (axis, "tags")
        self.directions = Matrix(unit_rows(vectors), self.axes)
        # A linked pair shares a tag besides the least − 1 commonest, so those need no product.
        # That keeps a tag on every item from making every pair a candidate.
        uses = np.bincount(tag_sets.indices, minlength=tag_sets.shape[1])
        self.commonest = np.argsort(-uses)[: min(least - 1, 8)]
        self.rare, self.has_commonest = self.split(tag_sets, vectors)

    def among_themselves(self) -> Graph:
        """The links between the peers."""
        return _Cosines(self, self.directions.matrix, self.tag_sets, np.arange(self.rare.shape[0]))

    def strongest(self, k: int) -> Lists:
        """Each peer's k strongest links: in tiles, unless few pairs share a rare tag."""
        rare, vectors = self.rare.matrix, self.directions.matrix
        candidates = np.square(np.bincount(rare.indices), dtype=float).sum()
        pairs = np.count_nonzero(blocks.lengths(rare)) ** 2
        if is_traced(vectors) or FEW * candidates * product.SPARSE_STEP <= pairs:
            return strongest_links(self.among_themselves(), k)
        norms = np.ones(vectors.shape[0], np.float32)
        cols, close = nearest_in_tiles(vectors, norms, k, marks=self.tag_sets, least=self.least)
        return cols, np.copysign(np.sqrt(np.abs(close)), close)

    def split(self, tag_sets: sp.csr_array, vectors: Block) -> tuple[Matrix, np.ndarray]:
        """Each row's other tags as a 0/1 matrix, and its commonest ones as the bits of a byte."""
        bit = np.zeros(tag_sets.shape[1], np.uint8)
        bit[self.commonest] = 1 << np.arange(len(self.commonest))
        bits, sizes = bit[tag_sets.indices], blocks.lengths(tag_sets)
        linkable = (sizes >= self.least) & (is_traced(vectors) or blocks.lengths(vectors) > 0)
        rare = blocks.nonzero(blocks.refill(tag_sets, np.repeat(linkable, sizes) & (bits == 0)))
        return Matrix(rare, self.axes, True), blocks.refill(tag_sets, bits) @ np.ones_like(bit)


class _Cosines(Graph):
    """The cosine of each row with each peer that shares enough tags, other than peer `own`."""

    def __init__(self, peers: _Peers, directions: Block, tag_sets: sp.csr_array, own: np.ndarray):
        rare, self._has_commonest = peers.split(tag_sets, directions)
        self._cosines = Matrix(directions, peers.axes) @ peers.directions.T
        self._peers, self._own, self._shared = peers, own, rare @ peers.rare.T
        self.shape, self.axes = self._cosines.shape, self._cosines.axes

    @property
    def is_traced(self) -> bool:
        return self._cosines.is_traced

    def block(self, rows: Positions) -> Block:
        shared, (height, width) = self._shared.block(rows), (len(rows), self.shape[1])
        if not sp.issparse(shared) or shared.nnz > height * width // FEW:
            linked = self._linked(blocks.densify(shared), rows[:, None], np.arange(width)[None])
            return blocks.densify(self._cosines.block(rows)) * linked
        linked = self._linked(shared.data, rows[blocks.row_of(shared)], shared.indices)
        pairs = blocks.nonzero(blocks.refill(shared, linked))
        return blocks.refill(pairs, self._cosines.at(rows[blocks.row_of(pairs)], pairs.indices))

    def _linked(self, shared: Any, rows: Positions, cols: Positions) -> Any:
        both = take(self._has_commonest, rows) & take(self._peers.has_commonest, cols)
        enough = shared + namespace(both).bitwise_count(both) >= self._peers.least
        return enough & (take(self._own, rows) != cols)

    def _widths(self, rows: np.ndarray) -> np.ndarray:
        return self._shared._widths(rows)

    def _values(self, rows: Positions, cols: Positions) -> Values:
        linked = self._linked(self._shared._values(rows, cols), rows, cols)
        return self._cosines._values(rows, cols) * linked


def _cut(links: sp.csr_array, own: np.ndarray, lists: Lists) -> sp.csr_array:
    """Keep a new user's strongest links, and those that would enter a training user's list."""
    (peers, values), rows, cols = lists, blocks.row_of(links), links.indices
    top = strongest(links, peers.shape[1])[0]
    is_top = Lookup(members(top, links.shape[1], bool)).at(rows, cols) > 0
    margin = links.data - np.where(peers[cols, -1] >= 0, values[cols, -1], -np.inf)
    enters, tied = margin > 0, np.abs(margin) < 1e-5
    # Within rounding of a list's last place, only someone who is on the list already stays.
    enters[tied] = (peers[cols[tied]] == own[rows[tied], None]).any(axis=1)
    return blocks.nonzero(blocks.refill(links, links.data * (is_top | enters)))
