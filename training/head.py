"""What sits on the embedding during training only."""

from torch import Tensor, nn
from torch.nn.functional import normalize


class Head(nn.Module):
    """A cosine classifier on the embedding, and a projection for the contrastive losses."""

    def __init__(self, prototypes: Tensor, hidden: int = 2048) -> None:
        super().__init__()
        self.prototypes = nn.Parameter(normalize(prototypes, dim=1))
        self.projection = nn.Sequential(
            nn.Linear(prototypes.shape[1], hidden),
            nn.GELU(),
            nn.Linear(hidden, hidden),
            nn.GELU(),
            nn.Linear(hidden, 256),
        )

    def forward(self, embeddings: Tensor) -> tuple[Tensor, Tensor]:
        cosines = normalize(embeddings, dim=-1) @ normalize(self.prototypes, dim=-1).T
        return cosines.float(), normalize(self.projection(embeddings).float(), dim=-1)
