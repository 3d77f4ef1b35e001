"""A workbook's sheet, written out as CSV so that it is read by the same rules."""

from __future__ import annotations

import functools
import logging
from collections.abc import Collection
from typing import Any

from id3sql.core.data.file_options import File, option
from id3sql.core.errors import Id3SqlError, listing, suggestion
from id3sql.io.files.delimited import write_rows
from id3sql.io.files.header import folded
from id3sql.io.files.unpacking import LocalFile

_log = logging.getLogger(__name__)

_HEAD_ROWS = 50


def sheet_as_csv(local: LocalFile, file: File, expected: Collection[str]) -> LocalFile:
    try:
        import python_calamine
    except ImportError:
        raise Id3SqlError(f"Reading the workbook {file} needs: pip install 'id3sql[excel]'") from None
    try:
        with local.path.open("rb") as stream:
            workbook = python_calamine.CalamineWorkbook.from_filelike(stream)
        # The empty margin is kept, so that line numbers are the sheet's row numbers.
        rows = _choose_sheet(workbook, file, expected).to_python(skip_empty_area=False)
    except python_calamine.CalamineError as error:
        raise Id3SqlError(f"Cannot read {file} as a workbook: {error}.") from error
    return write_rows([_as_text(cell, file.decimal or ".") for cell in row] for row in rows)


def _choose_sheet(workbook: Any, file: File, expected: Collection[str]) -> Any:
    names: list[str] = workbook.sheet_names
    load = functools.partial(workbook.get_sheet_by_name, load_merged_cells=False)
    if file.sheet is not None:
        by_number = {str(number): name for number, name in enumerate(names, 1)}
        name = file.sheet if file.sheet in names else by_number.get(str(file.sheet))
        if name is None:
            raise Id3SqlError(f"{file} has no sheet {file.sheet!r}. {suggestion(str(file.sheet), names)}")
        return load(name)

    sheets = [sheet for sheet in map(load, names) if sheet.height]
    if not sheets:
        raise Id3SqlError(f"{file} is empty.")
    wanted = {folded(name) for name in expected}
    naming = [
        sheet
        for sheet in sheets
        if any(folded(str(cell)) in wanted for row in sheet.to_python(nrows=_HEAD_ROWS) for cell in row)
    ]
    candidates = naming or sheets
    if len(candidates) > 1:
        raise Id3SqlError(
            f"{file} has the sheets {listing(sheet.name for sheet in candidates)}. "
            f"Choose one, as in {option('sheet', candidates[0].name)}."
        )
    if len(sheets) > 1:
        _log.warning(f"Read the sheet {candidates[0].name!r} of {file}.")
    return candidates[0]


def _as_text(cell: object, decimal: str) -> str:
    if isinstance(cell, bool):
        return str(cell).upper()
    if isinstance(cell, float):
        # A workbook stores every number as a float.
        return str(int(cell)) if cell.is_integer() and abs(cell) < 2**63 else repr(cell).replace(".", decimal)
    return str(cell)
