"""The JSON that the API accepts. An unknown field is a mistake, and is refused."""

from typing import Annotated

from pydantic import Base64Bytes, BaseModel, Field

MAX_SELECTION = 1000

Number = Annotated[int, Field(ge=-(2**53), le=2**53)]
Keys = Annotated[list[Number], Field(min_length=1, max_length=MAX_SELECTION)]
ImageId = Annotated[str, Field(min_length=1)]


class Body(BaseModel, extra="forbid", use_attribute_docstrings=True):
    pass


class Rename(Body):
    name: str


class Merge(Body):
    into: Number


class Split(Body):
    name: str | None = None
    """Of the new class. Without one it joins the review queue."""


class Create(Split):
    keys: Keys


class Move(Body):
    keys: Keys
    class_id: Number | None
    """With null, the images are set aside: novel, and left alone by re-discovery."""


class Delete(Body):
    ids: list[ImageId] = Field([], max_length=MAX_SELECTION)
    keys: list[Number] = Field([], max_length=MAX_SELECTION)


class Upload(Body):
    id: ImageId
    """Such as the file's name."""
    data: Base64Bytes


class Teach(Body):
    name: str
    images: Annotated[list[Upload], Field(min_length=1, max_length=MAX_SELECTION)]


class Undo(Body):
    number: Annotated[Number, Field(ge=1)] | None = None
    """By default, the latest decision that stands."""
