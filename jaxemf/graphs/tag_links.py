"""Links between users, or between items, with like tag profiles (Seton et al., Eqs. 11 and 13)."""

from __future__ import annotations

from functools import cached_property

import numpy as np
import scipy.sparse as sp
from numpy.typing import ArrayLike

from jaxemf.data.dataset import Dataset
from jaxemf.errors import check_count
from jaxemf.graphs import building, tags
from jaxemf.graphs.algebra import blocks, factor
from jaxemf.graphs.algebra.blocks import Block, unit_rows
from jaxemf.graphs.algebra.factor import Factor
from jaxemf.graphs.algebra.strongest import Lists, members, strongest
from jaxemf.graphs.algebra.tiled import nearest_in_tiles
from jaxemf.graphs.building import builder, check_switch
from jaxemf.graphs.graph import Graph, Stored, read_histories
from jaxemf.graphs.product import Product
from jaxemf.graphs.pruning import check_top_k, mutual, strongest_links
from jaxemf.graphs.tags import Part

TagSets = tuple[sp.csr_array, np.ndarray]

FEW = 16  # with one pair in so many sharing a tag, each such pair is best taken on its own


@builder("matrix", "tag_counts")
def user_tag_similarity(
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
    liking = building.part(data, "tag_preference", preference)
    profiles = _Profiles(data, liking, check_switch("center", center), least)
    if top_k is None:
        return UserTagLinks(profiles, profiles.peers.among_themselves(), None)
    lists = profiles.peers.strongest(top_k)
    del profiles.peers  # large, and needed again only for new users
    return UserTagLinks(profiles, mutual(lists, "users"), lists)


@builder("matrix", "tag_counts")
def item_tag_similarity(
    data: Dataset, common_tags: int = 3, top_k: int | None = 50, relevance: Part = None
) -> Graph:
    """Items × items: the cosine of two items' tag relevances, where they have tags in common.

    Args:
        common_tags: how many distinct tags both must have.
        top_k: a link stays if it is among either end's `top_k` most similar. None keeps all.
        relevance: the `tag_relevance` graph, or its settings.
    """
    least, top_k = check_count("common_tags", common_tags), check_top_k(top_k, data.shape[1])
    vectors = building.part(data, "tag_relevance", relevance).sparse()
    peers = _Peers(vectors, blocks.pattern(blocks.nonzero(data.tag_counts)), least, "items")
    return peers.among_themselves() if top_k is None else mutual(peers.strongest(top_k), "items")


class _Peers:
    """The training users or items, as the right-hand sides of both products."""

    def __init__(
        self, vectors: sp.csr_array, tag_sets: sp.csr_array, least: int, axis: str
    ) -> None:
        self.vectors, self.tag_sets, self.least = unit_rows(vectors), tag_sets, least
        self.axis, self.directions = axis, Factor(self.vectors.T)
        # A linked pair shares a tag besides the least − 1 commonest, so those need no product.
        # That keeps a tag on every item from making every pair a candidate.
        self.commonest = np.argsort(-Factor(tag_sets.T).lengths)[: min(least - 1, 8)]
        self.rare, self.has_commonest = self.split(tag_sets, vectors)
        self.rare_tags = Factor(self.rare.T, True)

    def among_themselves(self) -> _Links:
        """The links between the peers."""
        own = np.arange(self.vectors.shape[0])
        return _Links(self, self.vectors, (self.rare, self.has_commonest), own)

    def strongest(self, k: int) -> Lists:
        """Each peer's k strongest links: in tiles, unless few pairs share a rare tag."""
        candidates = np.square(self.rare_tags.lengths, dtype=float).sum()
        if (
            FEW * candidates * factor.SPARSE_STEP
            <= np.count_nonzero(blocks.lengths(self.rare)) ** 2
        ):
            return strongest_links(self.among_themselves(), k)
        norms = np.ones(self.vectors.shape[0], np.float32)
        cols, close = nearest_in_tiles(
            self.vectors, norms, k, marks=self.tag_sets, least=self.least
        )
        return cols, np.copysign(np.sqrt(np.abs(close)), close)

    def split(self, tag_sets: sp.csr_array, vectors: sp.csr_array) -> TagSets:
        """Each row's other tags as a 0/1 matrix, and its commonest ones as the bits of a byte."""
        bit = np.zeros(tag_sets.shape[1], np.uint8)
        bit[self.commonest] = 1 << np.arange(len(self.commonest))
        bits = bit[tag_sets.indices]
        sizes = blocks.lengths(tag_sets)
        linkable = np.repeat((sizes >= self.least) & (blocks.lengths(vectors) > 0), sizes)
        rare = blocks.nonzero(blocks.refill(tag_sets, linkable & (bits == 0)))
        return rare, blocks.refill(tag_sets, bits) @ np.ones(len(bit), np.uint8)


class _Links(Graph):
    """The cosine of each row with each peer that shares enough tags, other than peer `own`."""

    def __init__(
        self, peers: _Peers, vectors: sp.csr_array, tag_sets: TagSets, own: np.ndarray
    ) -> None:
        self._peers, self._own, axis = peers, own, peers.axis
        rare, self._has_commonest = tag_sets
        self._cosines = Product(Stored(vectors, (axis, "tags")), peers.directions, axis)
        self._shared = Product(Stored(rare, (axis, "tags")), peers.rare_tags, axis)
        self.shape, self.axes = self._cosines.shape, self._cosines.axes

    def block(self, rows: np.ndarray) -> Block:
        shared = self._shared.block(rows)
        if isinstance(shared, np.ndarray) or shared.nnz > len(rows) * self.shape[1] // FEW:
            linked = self._linked(blocks.densify(shared), rows[:, None], np.arange(self.shape[1]))
            return blocks.densify(self._cosines.block(rows)) * linked
        linked = self._linked(shared.data, rows[blocks.row_of(shared)], shared.indices)
        cells = blocks.nonzero(blocks.refill(shared, linked))
        return blocks.refill(cells, self._cosines.at(rows[blocks.row_of(cells)], cells.indices))

    def _linked(self, shared: np.ndarray, rows: np.ndarray, cols: np.ndarray) -> np.ndarray:
        commonest = np.bitwise_count(self._has_commonest[rows] & self._peers.has_commonest[cols])
        return (shared + commonest >= self._peers.least) & (self._own[rows] != cols)

    def _widths(self, rows: np.ndarray) -> np.ndarray:
        return self._shared._widths(rows)

    def _at(self, rows: np.ndarray, cols: np.ndarray) -> np.ndarray:
        linked = self._linked(self._shared._at(rows, cols), rows, cols)
        return self._cosines._at(rows, cols) * linked


class _Profiles:
    """Turns histories into the vectors and tag sets by which users are compared."""

    def __init__(self, data: Dataset, preference: Graph, center: bool, least: int) -> None:
        self.data, self._preference, self._center, self._least = data, preference, center, least
        self._item_tags = Factor(blocks.pattern(blocks.nonzero(data.tag_counts)), True)
        _, tag, user, count = (column[data.taggings.users >= 0] for column in data.taggings)
        self._applied = blocks.nonzero(sp.csr_array((count, (user, tag)), preference.shape))

    @cached_property
    def peers(self) -> _Peers:
        ratings = self.data.matrix
        tag_sets = blocks.pattern(self._applied if self._applied.nnz else self._liked_tags(ratings))
        return _Peers(self._vectors(self._preference, ratings), tag_sets, self._least, "users")

    def against(self, histories: sp.csr_array, own: np.ndarray) -> Graph:
        """New users applied no tags, so theirs are those of the items that they liked."""
        tag_sets = self._liked_tags(histories)
        if self._applied.nnz:
            rows = np.where(own >= 0, len(own), 0) + np.arange(len(own))
            tag_sets = sp.vstack([tag_sets, self._applied[own]], format="csr")[rows]
        vectors = self._vectors(self._preference.for_users(histories, own), histories)
        return _Links(self.peers, unit_rows(vectors), self.peers.split(tag_sets, vectors), own)

    def _vectors(self, preference: Graph, histories: sp.csr_array) -> sp.csr_array:
        return (tags.deviations(preference, histories) if self._center else preference).sparse()

    def _liked_tags(self, histories: sp.csr_array) -> sp.csr_array:
        liked = blocks.refill(histories, histories.data >= np.float32(self.data.liked))
        return Product(
            Stored(blocks.nonzero(liked), ("users", "items")), self._item_tags, "tags"
        ).sparse()


class UserTagLinks(Graph):
    """The result of `user_tag_similarity`. Its columns are always the training users."""

    def __init__(self, profiles: _Profiles, links: Graph, lists: Lists | None) -> None:
        self._profiles, self._links, self._lists = profiles, links, lists
        self.shape, self.axes, self.is_sparse = links.shape, links.axes, links.is_sparse

    def block(self, rows: np.ndarray) -> Block:
        return self._links.block(rows)

    def for_users(self, histories: sp.sparray, exclude: ArrayLike | None = None) -> Graph:
        ratings, own = read_histories(histories, exclude, self._profiles.data)
        links = self._profiles.against(ratings, own)
        if self._lists is not None:
            links = Stored(_cut_newcomers(links.sparse(), own, self._lists), self.axes)
        return UserTagLinks(self._profiles, links, self._lists)

    def _reach(self, rows: np.ndarray, weights: np.ndarray) -> np.ndarray:
        return self._links._reach(rows, weights)

    def _at(self, rows: np.ndarray, cols: np.ndarray) -> np.ndarray:
        return self._links._at(rows, cols)


def _cut_newcomers(links: sp.csr_array, own: np.ndarray, lists: Lists) -> sp.csr_array:
    """Keep a new user's strongest links, and those that would enter a training user's list."""
    (peers, values), rows, cols = lists, blocks.row_of(links), links.indices
    top = strongest(links, peers.shape[1])[0]
    is_top = blocks.Cells(members(top, links.shape[1], bool)).at(rows, cols) > 0
    margin = links.data - np.where(peers[cols, -1] >= 0, values[cols, -1], -np.inf)
    enters, tied = margin > 0, np.abs(margin) < 1e-5
    # Within rounding of a list's last place, only someone who is on the list already stays.
    enters[tied] = (peers[cols[tied]] == own[rows[tied], None]).any(axis=1)
    return blocks.nonzero(blocks.refill(links, links.data * (is_top | enters)))
