"""The models that a state has used."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Lineage:
    models: list[str]
    """In order of use, so a model that was gone back to is there twice."""
    since: dict[str, int]
    """Each later model's first catalog version that has the state's class ids."""

    @property
    def live(self) -> list[str]:
        """The models that workers may run: the current one, then the one before it."""
        return self.models[:-3:-1]

    def followed_by(self, model: str, version: int) -> Lineage:
        since = self.since if model in self.models else self.since | {model: version}
        return Lineage([*self.models, model], since)
