"""Every error that the product raises on purpose. Messages are for users and hold no patient identity."""


class CxrError(Exception):
    """The root: a command prints it as one message, with no traceback."""


class ConfigError(CxrError):
    """The configuration cannot be used."""


class ModelError(CxrError):
    """A bundle is damaged, or its engine or device cannot be used."""


class EngineUnavailable(ModelError):
    """A remote engine is away for now; the work waits."""


class EngineFailed(ModelError):
    """A local engine broke while it ran. The image is not at fault, and after a GPU fault only a new process helps."""


class StoreError(CxrError):
    """The database or the spool cannot be used, perhaps only for now."""


class UnusableImage(CxrError):
    """A file gives no picture. `code` is a stable name for counting such refusals."""

    def __init__(self, code: str, reason: str) -> None:
        super().__init__(code, reason)
        self.code = code
        self.reason = reason

    def __str__(self) -> str:
        return self.reason


class UnusableMessage(CxrError):
    """An inbound HL7 message cannot be applied, and sending it again would not help."""


class DeliveryError(CxrError):
    """A destination gave no usable answer, so the message may have arrived. It is retried for as long as it takes."""


class DestinationUnavailable(DeliveryError):
    """A destination cannot be reached, or takes no message at all for now. The message has not arrived."""


class DeliveryRefused(DeliveryError):
    """A destination answered and refused this message. It is retried for days."""


class LabelError(CxrError):
    """A labels file cannot be used."""
