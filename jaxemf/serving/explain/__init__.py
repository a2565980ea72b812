"""Why an item is recommended: evidence from the data, and attribution of the score."""

from jaxemf.serving.explain.explainer import Explainer
from jaxemf.serving.explain.explanation import Explanation

__all__ = ["Explainer", "Explanation"]
