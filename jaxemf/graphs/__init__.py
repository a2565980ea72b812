"""Graphs: who is like whom, and which items can be explained to which users.

A builder takes a `Dataset` and settings and returns a `Graph`.
"""

from jaxemf.graphs.building import BUILDERS
from jaxemf.graphs.collection import AS_PRINTED, GraphSet
from jaxemf.graphs.features import item_features, semantic
from jaxemf.graphs.given import personal
from jaxemf.graphs.graph import Graph, Matrix, above
from jaxemf.graphs.neighbors import item_neighbors, user_neighbors
from jaxemf.graphs.tag_content import (
    extended_tag_similarity,
    tag_cooccurrence,
    tag_transition,
    tfidf_similarity,
)
from jaxemf.graphs.tag_links import item_tag_similarity, user_tag_similarity
from jaxemf.graphs.tags import tag_explainability, tag_preference, tag_relevance, tag_share
from jaxemf.linalg.links import Links

__all__ = [
    "AS_PRINTED",
    "BUILDERS",
    "Graph",
    "GraphSet",
    "Links",
    "Matrix",
    "above",
    "extended_tag_similarity",
    "item_features",
    "item_neighbors",
    "item_tag_similarity",
    "personal",
    "semantic",
    "tag_cooccurrence",
    "tag_explainability",
    "tag_preference",
    "tag_relevance",
    "tag_share",
    "tag_transition",
    "tfidf_similarity",
    "user_neighbors",
    "user_tag_similarity",
]
