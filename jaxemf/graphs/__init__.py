"""Graphs: who is like whom, and which items can be explained to which users.

A builder takes a `Dataset` and settings and returns a `Graph`.
"""

from jaxemf.graphs.building import BUILDERS
from jaxemf.graphs.collection import AS_PRINTED, GraphSet
from jaxemf.graphs.graph import Graph, above
from jaxemf.graphs.links import Links
from jaxemf.graphs.neighbors import item_neighbors, user_neighbors

__all__ = [
    "AS_PRINTED",
    "BUILDERS",
    "Graph",
    "GraphSet",
    "Links",
    "above",
    "item_neighbors",
    "user_neighbors",
]
