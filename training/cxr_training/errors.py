from cxr_daemon.errors import CxrError


class TrainingError(CxrError):
    """A setting, a run folder or a source of weights cannot be used."""
