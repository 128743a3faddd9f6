"""How this implementation names itself in DICOM, and the classes of the objects that it makes."""

from pydicom import uid

from cxr_daemon import __version__

IMPLEMENTATION_UID = "2.25.141735628174650139587264510937462815093"
IMPLEMENTATION_NAME = f"CXRD_{__version__}"

SOP_CLASSES = {
    "sr": uid.Comprehensive3DSRStorage,
    "basic_text_sr": uid.BasicTextSRStorage,
    "secondary_capture": uid.SecondaryCaptureImageStorage,
    "presentation_state": uid.GrayscaleSoftcopyPresentationStateStorage,
}
