"""A search's results in the model file."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from id3sql.core.grid import OWN_LOSS
from id3sql.core.model.search import Search, SearchResult
from id3sql.core.options import CHOICES


def search_content(search: Search) -> dict[str, Any]:
    results = [[list(map(_plain, values)), *figures] for values, *figures in search.results]
    return {"names": search.names, "scoring": search.scoring, "scope": search.scope, "results": results}


def read_search(content: dict[str, Any]) -> Search:
    names = tuple(map(str, content["names"]))
    results = tuple(
        SearchResult(tuple(values), *(None if each is None else float(each) for each in figures))
        for values, *figures in content["results"]
    )
    is_known = content["scoring"] in (*CHOICES["scoring"], OWN_LOSS)
    if not is_known or {len(each.values) for each in results} != {len(names)}:
        raise ValueError("its search is not a table of settings and scores")
    return Search(names, content["scoring"], content["scope"], results)


def _plain(value: Any) -> Any:
    """Class weights are saved by each class's text, which `class_weight` takes too."""
    if isinstance(value, Mapping):
        return {str(label): float(weight) for label, weight in value.items()}
    return value
