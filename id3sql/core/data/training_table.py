"""What training knows of its table, whichever backend holds the rows."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import pyarrow as pa

from id3sql.core.data.bin_mapper import BinMapper, plan_mapper
from id3sql.core.data.columns import restore
from id3sql.core.data.file_options import FileDefaults
from id3sql.core.data.identifiers import find_identifiers
from id3sql.core.data.profile import Profile
from id3sql.core.data.repeats import PatternSample, Repeats, repeats_of_rows, rows_are_distinct, with_groups
from id3sql.core.data.schema import Schema
from id3sql.core.errors import Id3SqlError
from id3sql.core.options import Options

# A sample of the groups, or else of the rows that agree in every feature; None if hardly any rows agree.
SamplePatterns = Callable[[BinMapper, bool], PatternSample | None]


@dataclass(frozen=True)
class TrainingTable:
    mapper: BinMapper
    repeats: Repeats
    grouped: bool
    label_type: pa.DataType
    file_defaults: FileDefaults

    @property
    def classes(self) -> list[Any]:
        categories = self.mapper.label.categories
        return [] if categories is None else restore(categories, self.label_type).to_pylist()

    @property
    def design_effect(self) -> float:
        return round(self.mapper.design_effect * self.repeats.design_effect, 3)

    @property
    def n_observations(self) -> float:
        """The rows that the table stands for, less the copies that a join made."""
        return self.mapper.total_weight / self.repeats.copies

    @property
    def n_groups(self) -> int | None:
        """None if there are none, or very many."""
        return self.repeats.n_groups


def plan_table(
    source: Any, schema: Schema, profile: Profile, options: Options, sample_patterns: SamplePatterns
) -> TrainingTable:
    """Choose the features and their bins, and find out whether rows are repeated."""
    if profile.n_rows == 0:
        needs = [f"a value of {schema.label.name!r}"] if profile.n_unlabelled else []
        needs += [f"a {role} above 0" for role in ("weight", "frequency") if role in schema.roles]
        reason = f" with {' and '.join(needs)}" if needs else ""
        raise Id3SqlError(f"The table has no rows{reason} to learn from.")
    grouped, kept = (
        "group" in schema.roles,
        {*(options.features or ()), *schema.levels, *(options.monotone or ())},
    )

    def planned(left_out: dict[str, str]) -> tuple[BinMapper, Repeats]:
        mapper = plan_mapper(source, schema, profile, options, left_out)
        patterns = None if rows_are_distinct(profile, mapper) else sample_patterns(mapper, False)
        repeats = Repeats(are_distinct=True) if patterns is None else repeats_of_rows(patterns, mapper)
        groups = sample_patterns(mapper, True) if grouped else None
        return mapper, repeats if groups is None else with_groups(repeats, groups)

    mapper, repeats = planned(find_identifiers(schema, profile, kept, copies=1))
    # An identifier that was repeated with its row shows only now. Without it, more rows may be alike.
    if (left_out := find_identifiers(schema, profile, kept, repeats.copies)) != mapper.left_out:
        mapper, repeats = planned(left_out)
    if repeats.n_groups == 1:
        raise Id3SqlError(f"The group column {options.group!r} has one value, so no group can be held out.")
    return TrainingTable(mapper, repeats, grouped, source.plain_type(schema.label.name), source.file_defaults)
