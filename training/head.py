"""The classifier and the projection head, used only in training."""

from torch import Tensor, nn
from torch.nn.functional import normalize

from .training_set import TrainingSet


class Classifier(nn.Module):
    """From embeddings to their cosines with the prototypes (..., classes), in discovery's space."""

    centre: Tensor
    whitener: Tensor

    def __init__(self, data: TrainingSet) -> None:
        super().__init__()
        self.register_buffer("centre", data.centre, persistent=False)
        self.register_buffer("whitener", data.whitener, persistent=False)
        self.prototypes = nn.Parameter(data.prototypes.clone())

    def forward(self, embeddings: Tensor) -> Tensor:
        mapped = (normalize(embeddings.float(), dim=-1) - self.centre) @ self.whitener
        return (normalize(mapped, dim=-1) @ normalize(self.prototypes, dim=-1).T).float()


class Head(Classifier):
    """With a projection for the contrastive losses."""

    def __init__(self, data: TrainingSet, hidden: int) -> None:
        super().__init__(data)
        self.projection = nn.Sequential(
            nn.Linear(len(data.centre), hidden),
            nn.GELU(),
            nn.Linear(hidden, hidden),
            nn.GELU(),
            nn.Linear(hidden, 256),
        )

    def outputs(self, embeddings: Tensor) -> tuple[Tensor, Tensor]:
        """Return the cosines, and unit projections (..., 256)."""
        return self(embeddings), normalize(self.projection(embeddings).float(), dim=-1)
