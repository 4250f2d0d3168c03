"""The models that a state has used."""

import sqlite3
from dataclasses import dataclass
from typing import Self

from sptnet.formats.state_folder import read_meta

LINEAGE = "lineage"
FORMER_NAMES = "former_names"


@dataclass(frozen=True)
class Lineage:
    models: list[str]
    """In order of use, so a model that was gone back to is there twice."""
    since: dict[str, int]
    """Each later model's first catalog version that has the state's class ids."""

    @classmethod
    def read(cls, connection: sqlite3.Connection) -> Self:
        first = {"models": [read_meta(connection, "model")], "since": {}}
        return cls(**read_meta(connection, LINEAGE, first))

    @property
    def live(self) -> list[str]:
        """The models that workers may run: the current one, then the one before it."""
        return self.models[:-3:-1]

    def followed_by(self, model: str, version: int) -> Lineage:
        since = self.since if model in self.models else self.since | {model: version}
        return Lineage([*self.models, model], since)
