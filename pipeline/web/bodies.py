"""The JSON that the API accepts. An unknown field is a mistake, and is refused."""

from typing import Annotated, Any, Literal

from pydantic import Base64Bytes, BaseModel, Field

from sptnet.formats.context import Context

from ..review.beliefs import Beliefs
from ..review.uploads import Upload

MAX_SELECTION = 1000

Number = Annotated[int, Field(ge=-(2**53), le=2**53)]
Keys = Annotated[list[Number], Field(min_length=1, max_length=MAX_SELECTION)]
ImageId = Annotated[str, Field(min_length=1)]


class Body(BaseModel, extra="forbid", use_attribute_docstrings=True):
    pass


class Decide(Body):
    expect: Beliefs | None = None
    """What the sender last saw. If that has changed, the answer is 409."""


class Rename(Decide):
    name: str


class Merge(Decide):
    into: Number


class Split(Decide):
    name: str | None = None
    """Of the new class. Without one it joins the review queue."""


class Create(Split):
    keys: Keys


class Move(Decide):
    keys: Keys
    class_id: Number | None
    """With null, the images are set aside: novel, and left alone by re-discovery."""


class Delete(Body):
    ids: list[ImageId] = Field([], max_length=MAX_SELECTION)
    keys: list[Number] = Field([], max_length=MAX_SELECTION)


class Described(Body):
    id: str = ""
    data: Base64Bytes
    boxes: list[Any] | None = None
    """Each is [xmin, ymin, xmax, ymax]. An empty list says that a detector found nothing."""
    camera: str | int | None = None
    scene: str | int | None = None
    time: str | int | float | None = None

    def to_upload(self) -> Upload:
        return Upload(self.id, self.data, Context.from_json(vars(self)))


class Lesson(Described):
    id: ImageId
    """Such as the file's name."""


class Teach(Decide):
    name: str
    images: list[Lesson] = Field([], max_length=MAX_SELECTION)
    uploads: list[str] = Field([], max_length=MAX_SELECTION)
    """Tickets from /api/uploads."""


class Reply(Body):
    truth: Annotated[Number, Field(strict=True)] | Literal["new", "unclear"]
    """The id of a named class, "new" for none of them, or "unclear" if one cannot tell."""


class Undo(Body):
    number: Annotated[Number, Field(ge=1)] | None = None
    """By default, the latest decision that stands. For a redo, the number of an undo."""
