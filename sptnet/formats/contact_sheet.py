"""Rows of small pictures, each with a caption."""

from collections.abc import Sequence

from PIL import Image, ImageDraw, ImageFont

from sptnet.formats.images import ImageSource, decode

_GAP = 4


def contact_sheet(
    rows: Sequence[tuple[str, Sequence[ImageSource]]], tile: int = 72, caption_height: int = 26
) -> Image.Image:
    step, row_height = tile + _GAP, tile + _GAP + caption_height
    columns = max((len(images) for _, images in rows), default=1)
    sheet = Image.new("RGB", (columns * step + _GAP, len(rows) * row_height + _GAP), "white")
    draw, font = ImageDraw.Draw(sheet), ImageFont.load_default(15)
    for row, (caption, images) in enumerate(rows):
        top = row * row_height + _GAP + caption_height
        draw.text((_GAP, top - 3), caption, fill="black", font=font, anchor="ld")
        for column, image in enumerate(images):
            sheet.paste(Image.fromarray(decode(image, tile)), (_GAP + column * step, top))
    return sheet
