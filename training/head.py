"""The classifier and the projection head, used only in training."""

from torch import Tensor, nn
from torch.nn.functional import normalize

from .training_set import TrainingSet


class Head(nn.Module):
    """A cosine classifier on the embedding, and a projection for the contrastive losses."""

    centre: Tensor
    whitener: Tensor

    def __init__(self, data: TrainingSet, hidden: int) -> None:
        super().__init__()
        self.register_buffer("centre", data.centre, persistent=False)
        self.register_buffer("whitener", data.whitener, persistent=False)
        self.prototypes = nn.Parameter(data.prototypes.clone())
        self.projection = nn.Sequential(
            nn.Linear(len(data.centre), hidden),
            nn.GELU(),
            nn.Linear(hidden, hidden),
            nn.GELU(),
            nn.Linear(hidden, 256),
        )

    def forward(self, embeddings: Tensor) -> tuple[Tensor, Tensor]:
        """Return cosines to the prototypes (..., classes) and unit projections (..., 256)."""
        mapped = (normalize(embeddings.float(), dim=-1) - self.centre) @ self.whitener
        cosines = normalize(mapped, dim=-1) @ normalize(self.prototypes, dim=-1).T
        return cosines.float(), normalize(self.projection(embeddings).float(), dim=-1)
