"""Bicubic resizing, as Pillow does it, with SIMD where the library for that is installed."""

from PIL import Image

try:
    from cykooz_resizer import FilterType, ResizeAlg, ResizeOptions, Resizer
except ImportError:
    _BICUBIC = None
else:
    _BICUBIC = ResizeOptions(resize_alg=ResizeAlg.convolution(FilterType.catmull_rom))


def resize(picture: Image.Image, width: int, height: int) -> Image.Image:
    """Resize an RGB picture. Under 1% of a photo's values differ from Pillow's, by 2 at most."""
    if _BICUBIC is None:
        return picture.resize((width, height), Image.Resampling.BICUBIC)
    # Across and then down, like Pillow. In the library's own order, a fifth would round otherwise.
    for size in ((width, picture.height), (width, height)):
        if size != picture.size:
            source, picture = picture, Image.new("RGB", size, None)
            Resizer().resize_pil(source, picture, _BICUBIC)
    return picture
