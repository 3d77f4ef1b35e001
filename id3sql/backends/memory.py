"""What a fit's nodes and statements may take, so that one that would exhaust memory is refused early."""

from __future__ import annotations

from collections.abc import Sequence

from id3sql.core.data.bins import Feature
from id3sql.core.errors import Id3SqlError
from id3sql.core.limits import MAX_NODES
from id3sql.core.model.split_params import FEW_VALUES, SplitParams

_ALWAYS_ALLOWED = 256 * 2**20  # About what Python and the libraries take by themselves.
# Growing and joining hold a node this many times; smoothing a single tree, as many again.
_COPIES_OF_A_NODE = 4


def node_bytes(params: SplitParams) -> int:
    return 70 + 8 * (params.n_classes or 3)


def max_nodes(params: SplitParams, forest: bool, memory_limit: int) -> int:
    """In all the trees of a fit."""
    copies = _COPIES_OF_A_NODE * (1 if forest else 2)
    return min(max(memory_limit, _ALWAYS_ALLOWED) // (copies * node_bytes(params)), MAX_NODES)


def too_many_nodes(most: int) -> Id3SqlError:
    limit = "which is the limit" if most == MAX_NODES else "more than memory_limit holds"
    return Id3SqlError(
        f"The model would have over {most:,} nodes, {limit}. Set max_depth or min_samples_leaf, "
        "grow fewer trees, or group the rare classes"
        + ("." if most == MAX_NODES else "; or raise memory_limit.")
    )


def check_statement(features: Sequence[Feature], params: SplitParams, memory_limit: int) -> None:
    """A statement sorts all of one node's values in each ordering, with several columns for each class."""
    for feature in features:
        by_each_class = feature.categorical and not params.multiway and params.n_classes > 2
        n_orderings = params.n_classes if by_each_class and feature.n_codes > FEW_VALUES else 1
        if 32 * feature.n_codes * n_orderings * params.n_classes > max(memory_limit, _ALWAYS_ALLOWED):
            raise too_many_counts(feature, params)


def check_histograms(
    features: Sequence[Feature], params: SplitParams, n_bytes: int, memory_limit: int
) -> None:
    if n_bytes > max(memory_limit, _ALWAYS_ALLOWED):
        raise too_many_counts(max(features, key=lambda feature: feature.n_codes), params)


def too_many_counts(feature: Feature, params: SplitParams) -> Id3SqlError:
    return Id3SqlError(
        f"Splitting the {feature.n_codes - 1:,} values of {feature.name!r} by {params.n_classes:,} classes "
        "takes more than memory_limit. Group the rare values or classes, leave the column out with exclude, "
        "or raise memory_limit."
    )
