"""The models that a state has used, and what their classes are called in it."""

import sqlite3
from dataclasses import dataclass
from typing import Any, Self

from sptnet.discovery.catalog import Catalog
from sptnet.formats.state_folder import read_meta

LINEAGE = "lineage"
FORMER_NAMES = "former_names"


@dataclass(frozen=True)
class Lineage:
    models: list[str]
    """In order of use, so a model that was gone back to is there twice."""
    since: dict[str, int]
    """Each later model's first catalog version that has the state's class ids."""
    class_ids: dict[str, dict[str, int]]
    """For each later model, the state's id for each name in its starting catalog."""

    @classmethod
    def read(cls, connection: sqlite3.Connection) -> Self:
        first: dict[str, Any] = {"models": [read_meta(connection, "model")]}
        return cls(**read_meta(connection, LINEAGE, first | {"since": {}, "class_ids": {}}))

    @property
    def live(self) -> list[str]:
        """The models that workers may run: the current one, then the one before it."""
        return self.models[:-3:-1]

    def ids_by_name(self, model: str, start: Catalog) -> dict[str, int]:
        """Return the state's ids for the starting classes of a model that it has used."""
        return self.class_ids.get(model, {info.name: info.id for info in start.classes})
