"""Picture files: reading them as they are shown, and writing them with boxes drawn."""

import colorsys
import io
import os
import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageOps, UnidentifiedImageError

from netlap.out_files import replace_file, require_replaceable
from netlap.vision.fonts import font_for
from netlap_engine import NetlapWarning, UsageError

_FORMATS = ("JPEG", "PNG", "BMP", "GIF", "TIFF", "WEBP", "PPM")  # none of these starts another program
_GOLDEN_RATIO = 0.618  # as a step of hue, it keeps any run of classes far apart


@dataclass(frozen=True)
class Box:
    kind: int
    label: str
    score: float
    corners: tuple[int, int, int, int]  # left, top, right and bottom, in the picture's pixels


def read(path: Path) -> Image.Image:
    """The picture in RGB, upright by its EXIF orientation, and over white where it is transparent."""
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", Image.DecompressionBombWarning)  # twice that size is an error
            with Image.open(path, formats=_FORMATS) as file:
                picture = ImageOps.exif_transpose(file)
    except UnidentifiedImageError:
        raise UsageError(f"{path}: not a picture in any of the formats {', '.join(_FORMATS)}") from None
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
        raise UsageError(f"{path}: {getattr(error, 'strerror', None) or error}") from None
    if picture.mode == "F":
        raise UsageError(f"{path}: a picture of floating-point values has no set range; save it as PNG")
    if picture.mode.startswith("I"):  # 16 bits, which Pillow would clip instead of scale
        picture = Image.fromarray(np.clip(np.rint(np.asarray(picture) / 257), 0, 255).astype(np.uint8))
    if picture.has_transparency_data:
        picture = Image.alpha_composite(Image.new("RGBA", picture.size, "white"), picture.convert("RGBA"))
    return picture.convert("RGB")


def in_folder(folder: Path) -> tuple[list[Path], list[Path]]:
    """The pictures in a folder and below it, told by their names, and the other files. None is hidden."""

    def fail(error: OSError) -> None:
        raise UsageError(f"{error.filename}: {error.strerror}")

    kinds, found, others = Image.registered_extensions(), list[Path](), list[Path]()
    for parent, folders, names in os.walk(folder, onerror=fail):
        folders[:] = (name for name in folders if not name.startswith("."))
        for path in (Path(parent, name) for name in names if not name.startswith(".")):
            (found if kinds.get(path.suffix.lower()) in _FORMATS else others).append(path)
    if not found:
        raise UsageError(f"{folder}: it holds no picture in any of the formats {', '.join(_FORMATS)}")
    return sorted(found), sorted(others)


def check_destination(path: Path, source: Path) -> str:
    """The format that the name asks for, or an error while it is still cheap."""
    kind = Image.registered_extensions().get(path.suffix.lower())
    if kind is None or kind not in _FORMATS:
        raise UsageError(f"{path}: the name must end as a picture's does, such as .png or .jpg")
    require_replaceable(path, [source])
    return kind


def write_with_boxes(picture: Image.Image, boxes: Sequence[Box], path: Path, kind: str) -> None:
    picture = picture.copy()
    pen, unit = ImageDraw.Draw(picture), max(1, round(max(picture.size) / 400))
    fonts = {label: font_for(label, max(11, 7 * unit)) for label in dict.fromkeys(box.label for box in boxes)}
    if lacking := [label for label, font in fonts.items() if font is None]:
        message = (
            f"no installed font has the letters of {lacking[0]!r}, so such boxes show their class's number"
        )
        warnings.warn(f"{message}; Noto's fonts cover most scripts", NetlapWarning, stacklevel=1)
    for box in reversed(boxes):  # the best on top
        red, green, blue = colorsys.hsv_to_rgb(box.kind * _GOLDEN_RATIO % 1, 0.65, 255)
        colour, text = (int(red), int(green), int(blue)), f"{box.label} {box.score:.2f}"
        if (font := fonts[box.label]) is None:
            font, text = font_for("", max(11, 7 * unit)), f"class {box.kind} {box.score:.2f}"
        pen.rectangle(box.corners, outline=colour, width=unit)
        _, _, width, height = (extent + 2 * unit for extent in pen.textbbox((0, 0), text, font))
        left, top = max(min(box.corners[0], picture.width - width), 0), max(box.corners[1] - height, 0)
        pen.rectangle((left, top, left + width, top + height), fill=colour)
        pen.text((left + unit, top), text, "black", font)
    encoded = io.BytesIO()
    try:
        picture.save(encoded, kind, quality=92)
    except (OSError, ValueError) as error:
        raise UsageError(f"cannot write {path}: {error}") from None
    replace_file(path, encoded.getvalue())
