"""The pictures that the viewer shows."""

import io
from typing import Annotated

from fastapi import APIRouter, HTTPException, Query, Response
from PIL import Image as Raster

from cxr_daemon.domain.orders import Image
from cxr_daemon.errors import UnusableImage
from cxr_daemon.reporting.overlay import heat_layer
from cxr_daemon.store import images
from cxr_daemon.web.schemas import Number
from cxr_daemon.web.site import Reader, Visitor
from cxr_daemon.web.summaries import summary_of

router = APIRouter(prefix="/api/images")

Side = Annotated[
    int, Query(ge=100, le=4000, description="The picture is halved for as long as its shorter side keeps this many.")
]


@router.get("/{image_id}/picture", response_class=Response)
def get_picture(visitor: Reader, image_id: Number, side: Side = 700) -> Response:
    """Render an image as a JPEG of 8 bits, which is not for diagnosis."""
    image = _image(visitor, image_id)
    if not image.file:
        raise HTTPException(404, "This image has no picture.")
    try:
        picture = visitor.site.decoders.load(visitor.site.spool.path(image.file), side)
    except UnusableImage as error:
        raise HTTPException(404, "This image has no picture.") from error
    if image.study_id:
        visitor.audit("picture", f"study {image.study_id}, image {image_id}")
    else:
        visitor.audit("picture", f"image {image_id}")
    return _encoded(Raster.fromarray(picture), "jpeg", quality=92)


@router.get("/{image_id}/map", response_class=Response)
def get_map(visitor: Reader, image_id: Number) -> Response:
    """Render the activation map as a translucent PNG, to be stretched over the picture."""
    image = _image(visitor, image_id)
    if image.verdict is None or image.verdict.activation is None or _is_hidden(visitor, image):
        raise HTTPException(404, "This image has no activation map.")
    return _encoded(heat_layer(image.verdict.activation, (256, 256)), "png", compress_level=1)


def _image(visitor: Visitor, image_id: int) -> Image:
    if image := images.get(visitor.site.database, image_id):
        return image
    raise HTTPException(404, "There is no such image.")


def _is_hidden(visitor: Visitor, image: Image) -> bool:
    if not visitor.is_blind:
        return False
    summary = summary_of(visitor, image.study_id or 0)
    return summary is None or summary.is_hidden


def _encoded(raster: Raster.Image, kind: str, **options: int) -> Response:
    buffer = io.BytesIO()
    raster.save(buffer, kind, **options)
    return Response(buffer.getvalue(), media_type=f"image/{kind}")
