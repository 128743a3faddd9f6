from cxr_daemon.errors import CxrError


class TrainingError(CxrError):
    """The labels, the images, a setting or a run folder cannot be used."""
