"""Where results go."""

from typing import Annotated, Literal, Self

from pydantic import AfterValidator, Field, model_validator

from cxr_daemon.config.base import AeTitle, ClientTls, Host, HttpService, Port, Section
from cxr_daemon.domain.findings import FindingName
from cxr_daemon.domain.identity import OrderContext, OrderStatus, Priority, highest
from cxr_daemon.domain.messaging import Subject
from cxr_daemon.domain.thresholds import patient_class_in
from cxr_daemon.domain.verdict import Outcome, Verdict

Document = Literal["sr", "basic_text_sr", "secondary_capture", "presentation_state"]
Raised = Literal["A", "S"]
Reported = Literal["flagged", "not_flagged", "not_analysed"]


def _patient_class(text: str) -> str:
    if not text or any(separator in text for separator in ",;|/ "):
        raise ValueError(f'{text!r} is not one patient class: write each in its own quotes, as in ["E", "I"]')
    return patient_class_in(text)


class BaseDestination(Section):
    name: str = Field(pattern=r"^[\w.-]{1,40}$")
    """Its name in `status` and in metrics. It keeps its messages if either its name or its address changes."""
    callers: list[AeTitle] | None = Field(None, min_length=1)
    """Send results only for images from these calling AE titles. Unset: from all."""
    outcomes: list[Reported] = Field(["flagged", "not_flagged", "not_analysed"], min_length=1)
    """The outcomes to send. DICOM documents exist only for the first two."""
    patient_classes: list[Annotated[str, AfterValidator(_patient_class)]] | None = Field(None, min_length=1)
    """Send results only for these values of PV1-2, such as `E` or `emergency`, or an unknown one. Unset: for all."""
    timeout_s: float = Field(30, gt=0, le=60)
    """How long to wait for a connection or an answer."""
    tls: ClientTls | None = None
    """Use TLS; `tls = {}` trusts the system's authorities. An `https` URL implies it."""

    def takes(self, outcome: str) -> bool:
        return outcome in self.outcomes

    def wants(self, caller: str, outcome: str, context: OrderContext) -> bool:
        patient_class = patient_class_in(context.patient_class)
        if self.patient_classes and patient_class not in ("", *self.patient_classes):
            return False
        return self.takes(outcome) and (self.callers is None or caller in self.callers)

    def priority_for(self, verdict: Verdict, context: OrderContext) -> Priority | None:
        """Return the priority that a result asks for. Only HL7 messages carry one."""
        return None


class TcpDestination(BaseDestination):
    host: Host
    """The receiver's name or address."""
    port: Port
    """Its port."""

    @property
    def address(self) -> str:
        return f"{self.host.lower()}:{self.port}"


class HttpDestination(HttpService, BaseDestination):
    @property
    def address(self) -> str:
        return self.url.rstrip("/")

    @model_validator(mode="after")
    def _tls_needs_https(self) -> Self:
        self.require_https_for(self.tls)
        return self


class DocumentDestination(BaseDestination):
    """Gets documents for each scored image. The other kinds get a message when a study's state rises."""

    documents: list[Document] = Field(["sr"], min_length=1)
    """The objects to send for each image."""

    @property
    def subject(self) -> Subject:
        return Subject.IMAGE

    def takes(self, outcome: str) -> bool:
        return outcome != "not_analysed" and super().takes(outcome)


class DicomDestination(DocumentDestination, TcpDestination):
    kind: Literal["dicom"]
    """C-STORE."""
    ae_title: AeTitle
    """The receiver's AE title."""
    calling_ae_title: AeTitle | None = None
    """Ours, if not the listener's."""

    @property
    def address(self) -> str:
        return f"{self.ae_title}@{super().address}"


class DicomwebDestination(DocumentDestination, HttpDestination):
    kind: Literal["dicomweb"]
    """STOW-RS, to `url`/studies."""


class Hl7Destination(TcpDestination):
    kind: Literal["hl7"]
    """ORU^R01 over MLLP."""
    version: Literal["2.3.1", "2.4", "2.5", "2.5.1"] = "2.5.1"
    """MSH-12. Versions before 2.5 get no TQ1."""
    charset: Literal["UNICODE UTF-8", "8859/1", "8859/2", "8859/15", "ASCII"] = "UNICODE UTF-8"
    """MSH-18, and the encoding of the message."""
    processing_id: Literal["P", "T", "D"] = "P"
    """MSH-11: production, training or debugging."""
    sending_application: str = "CXR-DAEMON"
    """MSH-3."""
    sending_facility: str = ""
    """MSH-4."""
    receiving_application: str = ""
    """MSH-5."""
    receiving_facility: str = ""
    """MSH-6."""
    accession_fields: list[Literal["OBR-2", "OBR-3", "OBR-18", "OBR-19", "OBR-20"]] = Field(["OBR-18"], min_length=1)
    """Where the accession number goes. It also stands in OBR-2 and OBR-3 if the order's own numbers are unknown."""
    priority: Literal["A", "S", "none"] = "A"
    """What a flag raises the priority to: ASAP or stat. With `none`, only the next two keys raise it."""
    finding_priorities: dict[FindingName, Raised] = {}
    """The priority for a flagged finding: `{ pneumothorax = "S" }`."""
    score_priorities: dict[Raised, Annotated[float, Field(ge=0, le=1)]] = {}
    """The abnormality score from which a flag gets a priority: `{ S = 0.95 }`."""
    issuer: str = ""
    """PID-3.4 for images that have no Issuer of Patient ID."""

    @property
    def subject(self) -> Subject:
        return Subject.ORDER

    def priority_for(self, verdict: Verdict, context: OrderContext) -> Priority | None:
        """Return the highest priority that a flag earns, and never a lower one than its order has."""
        if verdict.outcome != Outcome.FLAGGED or context.status != OrderStatus.OPEN:
            return None
        earned: list[str] = [code for code, score in self.score_priorities.items() if (verdict.score or 0) >= score]
        flagged = {finding.name for finding in verdict.flagged_findings}
        earned += [code for name, code in self.finding_priorities.items() if name in flagged]
        if self.priority != "none":
            earned.append(self.priority)
        if not earned:
            return None
        return highest(*map(Priority, earned), context.priority)


class FhirDestination(HttpDestination):
    kind: Literal["fhir"]
    """A FHIR R4 transaction."""
    patient_id_system: str | None = None
    """The `system` URI of patient identifiers."""
    accession_system: str | None = None
    """The `system` URI of accession numbers."""
    patient_reference: Literal["identifier", "conditional"] = "identifier"
    """`conditional` has the server attach each result to its Patient resource. It needs `patient_id_system`."""

    @model_validator(mode="after")
    def _names_the_system(self) -> Self:
        if self.patient_reference == "conditional" and not self.patient_id_system:
            raise ValueError("a conditional reference needs 'patient_id_system', or it could match another patient")
        return self

    @property
    def subject(self) -> Subject:
        return Subject.STUDY


Destination = Annotated[
    DicomDestination | DicomwebDestination | Hl7Destination | FhirDestination, Field(discriminator="kind")
]
