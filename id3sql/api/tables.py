"""Results that display themselves, and otherwise act as their pandas table."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from id3sql.display.document import Element, as_html, as_text, fragment

if TYPE_CHECKING:
    import pandas as pd


class ShownTable(ABC):
    @abstractmethod
    def records(self) -> list[dict[str, Any]]:
        """The table's rows."""

    @abstractmethod
    def elements(self) -> list[Element]: ...

    def to_pandas(self) -> pd.DataFrame:
        import pandas as pd

        return pd.DataFrame(self.records())

    @property
    def table(self) -> pd.DataFrame:
        return self.to_pandas()

    def __getitem__(self, key: Any) -> Any:
        return self.to_pandas()[key]

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):  # Notebooks and pickle look for hooks, which must not be the table's.
            raise AttributeError(name)
        return getattr(self.to_pandas(), name)

    def __iter__(self) -> Iterator[Any]:
        return iter(self.to_pandas())

    def __len__(self) -> int:
        return len(self.records())

    def __repr__(self) -> str:
        return as_text(self.elements())

    def _repr_html_(self) -> str:
        return fragment(as_html(self.elements()))
