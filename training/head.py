"""What sits on the embedding during training only."""

from torch import Tensor, nn
from torch.nn.functional import normalize

from sptnet.training.lesson import Lesson


class Head(nn.Module):
    """A cosine classifier on the embedding, and a projection for the contrastive losses."""

    centre: Tensor
    whitener: Tensor

    def __init__(self, lesson: Lesson, hidden: int) -> None:
        super().__init__()
        self.register_buffer("centre", lesson.centre, persistent=False)
        self.register_buffer("whitener", lesson.whitener, persistent=False)
        self.prototypes = nn.Parameter(lesson.prototypes.clone())
        self.projection = nn.Sequential(
            nn.Linear(len(lesson.centre), hidden),
            nn.GELU(),
            nn.Linear(hidden, hidden),
            nn.GELU(),
            nn.Linear(hidden, 256),
        )

    def forward(self, embeddings: Tensor) -> tuple[Tensor, Tensor]:
        mapped = (normalize(embeddings.float(), dim=-1) - self.centre) @ self.whitener
        cosines = normalize(mapped, dim=-1) @ normalize(self.prototypes, dim=-1).T
        return cosines.float(), normalize(self.projection(embeddings).float(), dim=-1)
