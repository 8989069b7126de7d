"""A font that can draw a label."""

from PIL import ImageFont


def font_for(text: str, size: int) -> ImageFont.FreeTypeFont | ImageFont.ImageFont | None:
    """Pillow's own has only ASCII, and Matplotlib's has Europe's scripts. Others may be installed."""
    if text.isascii():
        return ImageFont.load_default(size)
    from matplotlib import font_manager

    fonts = (font for font in font_manager.fontManager.ttflist if "last resort" not in font.name.lower())
    plainest_first = sorted(
        fonts, key=lambda f: (f.name != "DejaVu Sans", f.style != "normal", f.weight != 400)
    )
    for path in dict.fromkeys(font.fname for font in plainest_first):
        if font_manager.get_font(path).get_charmap().keys() >= set(map(ord, text)):
            return ImageFont.truetype(path, size)
    return None
