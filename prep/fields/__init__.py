"""One file for each type of column. A type owns its storage, decoding, collating, geometry and preview."""

from prep.fields.array import Array
from prep.fields.binary import Binary
from prep.fields.boxes import Boxes, BoxValues
from prep.fields.class_label import ClassLabel
from prep.fields.field import Field as Field
from prep.fields.frames import Frames
from prep.fields.image import Image
from prep.fields.label_set import LabelSet
from prep.fields.mask import Mask
from prep.fields.number import Number
from prep.fields.number_list import NumberList
from prep.fields.pixel_maps import PixelMaps
from prep.fields.point_cloud import PointCloud
from prep.fields.source_side import SourceSide
from prep.fields.text import Text

__all__ = [
    "Array",
    "Binary",
    "BoxValues",
    "Boxes",
    "ClassLabel",
    "Field",
    "Frames",
    "Image",
    "LabelSet",
    "Mask",
    "Number",
    "NumberList",
    "PixelMaps",
    "PointCloud",
    "SourceSide",
    "Text",
]

AnyField = (
    Number
    | ClassLabel
    | LabelSet
    | NumberList
    | Text
    | Binary
    | Array
    | PointCloud
    | PixelMaps
    | Image
    | Frames
    | Mask
    | Boxes
    | BoxValues
    | SourceSide
)
"""The types that a manifest may name."""

KEY = Text("key")
LABEL = ClassLabel("label")
BOXES = Boxes("boxes")
BOX_LABELS = BoxValues("box_labels", "int64")
SOURCE_SIZE = SourceSide("source_height"), SourceSide("source_width")
STEPS, FIRST_STEP = Number("steps", counted=True), Number("first_step", counted=True)
"""How many steps of its episode a row has, and where in the episode those begin."""
