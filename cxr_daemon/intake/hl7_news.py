"""What an inbound HL7 message says about patients and orders."""

import functools
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import date, datetime

from cxr_daemon.config.hl7_listener import Hl7Listener
from cxr_daemon.domain.feed import FinalReport, News, OrderNews, PatientNews
from cxr_daemon.domain.identity import OrderContext, OrderStatus, PatientDetails, Priority, highest, words
from cxr_daemon.errors import UnusableMessage
from cxr_daemon.protocols.hl7_messages import Hl7Message, Segment
from cxr_daemon.reporting.wording import LOCAL, NOTICE

ORDERS = ("ORM^O01", "OMI^O23")
RESULTS = ("ORU^R01",)
UPDATES = ("ADT^A08", "ADT^A31")
MERGES = ("ADT^A40", "ADT^A47", "ADT^A34")

MAX_ITEMS = 500
"""The most segments that begin an order or a merge that one message may have."""
_ITEMS = ("ORC", "OBR", "IPC", "MRG")
MAX_VALUE = 200
"""Longer names, numbers and codes are cut."""

# As IHE maps them to DICOM's priorities, a pre-operative or a call-back order ranks with ASAP.
_PRIORITIES = {
    **dict.fromkeys(("S", "STAT"), Priority.STAT),
    **dict.fromkeys(("A", "ASAP", "P", "C"), Priority.ASAP),
    **dict.fromkeys(("R", "ROUTINE", "T"), Priority.ROUTINE),
}
_CANCELLING_CONTROLS = ("CA", "OC", "CR", "DC", "OD", "DR")
_CANCELLED_STATUSES = ("CA", "DC")
_TEXT_TYPES = ("TX", "FT", "ST")
_STUDY_UID_CODE = "113014"
_TIME = re.compile(r"(\d{12})(\d\d)?(?:\.\d+)?([+-]\d{4})?")


@dataclass
class _Request:
    """The segments that speak of one order."""

    pid: Segment
    pv1: Segment
    orc: Segment
    obr: Segment
    details: list[Segment] = field(default_factory=list)

    def all(self, name: str) -> list[Segment]:
        return [segment for segment in self.details if segment.name == name]


def news_in(message: Hl7Message, settings: Hl7Listener, chest_words: list[str]) -> list[News]:
    """Return what a message says, which for most kinds of message is nothing."""
    kind = message.kind
    if kind in ORDERS + RESULTS + MERGES and sum(each.name in _ITEMS for each in message.segments) > MAX_ITEMS:
        raise UnusableMessage(f"the message has more than {MAX_ITEMS} ORC, OBR, IPC and MRG segments")
    news: list[News] = []
    if kind in UPDATES:
        news.append(PatientNews(_patient(message.first("PID"), settings)))
    elif kind in MERGES:
        news += _merges(message, settings)
    elif kind in ORDERS + RESULTS:
        for request in _requests(message):
            if kind in ORDERS:
                news += _orders(request, settings, chest_words, _status(request.orc))
            elif report := _final_report(request):
                news += _orders(request, settings, chest_words, OrderStatus.REPORTED, report)
    return [each for each in news if each.patient.patient_id]


def _merges(message: Hl7Message, settings: Hl7Listener) -> list[PatientNews]:
    merges, pid = [], message.empty()
    for segment in message.segments:
        if segment.name == "PID":
            pid = segment
        elif segment.name == "MRG":
            retired = _identifier(segment.repetitions(1), settings) or _identifier(segment.repetitions(4), settings)
            merges.append(PatientNews(_patient(pid, settings), retired and PatientDetails(*retired)))
    if not merges:
        raise UnusableMessage("the message has no MRG segment")
    return merges


def _requests(message: Hl7Message) -> list[_Request]:
    """Group the segments by order. An ORC begins one, and so does an OBR that has no ORC of its own."""
    empty = message.empty()
    pid = pv1 = empty
    is_order = message.kind in ORDERS
    requests: list[_Request] = []
    for segment in message.segments:
        if segment.name == "PID":
            pid, pv1 = segment, empty
        elif segment.name == "PV1":
            pv1 = segment
        elif segment.name == "ORC":
            requests.append(_Request(pid, pv1, segment, empty))
        elif segment.name == "OBR" and requests and requests[-1].obr is empty:
            requests[-1].obr = segment
        elif segment.name == "OBR":
            orc = empty
            if requests and requests[-1].pid is pid and is_order:  # The OBRs of one order share its ORC.
                orc = requests[-1].orc
            requests.append(_Request(pid, pv1, orc, segment))
        elif requests:
            requests[-1].details.append(segment)
    return requests


def _orders(
    request: _Request,
    settings: Hl7Listener,
    chest_words: list[str],
    status: OrderStatus | None,
    report: FinalReport | None = None,
) -> Iterator[OrderNews]:
    """Yield an order for each accession number of a request."""
    patient, context = _patient(request.pid, settings), _context(request)
    modalities = {_cut(ipc.value(1)): ipc.value(5) for ipc in request.all("IPC") if ipc.value(1)}
    if not modalities:
        modalities = {_cut(request.obr.value(int(settings.accession_field.removeprefix("OBR-")))): ""}
    for accession, modality in modalities.items():
        is_ours = _is_radiography(modality or request.obr.value(24), context, settings, chest_words)
        news = OrderNews(patient, accession, context, is_ours, status, report)
        if news.number:
            yield news


def _context(request: _Request) -> OrderContext:
    obr, orc, pv1 = request.obr, request.orc, request.pv1
    priorities = [obr.value(5), obr.value(27, 6), orc.value(7, 6), *(tq1.value(9) for tq1 in request.all("TQ1"))]
    return OrderContext(
        placer_number=_cut(obr.value(2) or orc.value(2)),
        filler_number=_cut(obr.value(3) or orc.value(3)),
        procedure=_trimmed(obr.components(4)[:3]) or _trimmed(obr.components(44)[:3]),
        visit_number=_cut(pv1.value(19)),
        location=_trimmed(pv1.components(3)[:3]),
        patient_class=_cut(pv1.value(2).upper()),
        priority=highest(*(_PRIORITIES.get(value.upper()) for value in priorities)),
    )


def _status(orc: Segment) -> OrderStatus | None:
    control = orc.value(1).upper()
    if control in _CANCELLING_CONTROLS or orc.value(5).upper() in _CANCELLED_STATUSES:
        return OrderStatus.CANCELLED
    if control == "NW":
        return OrderStatus.OPEN
    return None


def _is_radiography(modality: str, context: OrderContext, settings: Hl7Listener, chest_words: list[str]) -> bool:
    modality = modality.upper()
    if modality not in ("", "RAD"):
        return modality in (each.upper() for each in settings.modalities)
    procedure = f" {' '.join(words(' '.join(context.procedure[:2])))} "

    def mentions(phrases: list[str]) -> bool:
        return any(f" {phrase} " in procedure for phrase in _plain(tuple(phrases)))

    if mentions(settings.other_procedures):
        return False
    return modality == "RAD" or mentions(settings.procedures) or mentions(chest_words)


@functools.lru_cache(16)
def _plain(phrases: tuple[str, ...]) -> list[str]:
    return [" ".join(words(phrase)) for phrase in phrases]


def _final_report(request: _Request) -> FinalReport | None:
    """Return a request's report if it is final or corrected, and not one of our own results come back."""
    observations = request.all("OBX")
    statuses = {request.obr.value(25).upper()}
    if statuses == {""}:
        statuses = {obx.value(11).upper() for obx in observations}
    if not statuses or not statuses <= {"F", "C"}:
        return None
    texts = [
        obx.text(5)
        for obx in observations
        if obx.value(2) in _TEXT_TYPES and obx.value(3) != _STUDY_UID_CODE and obx.value(11) not in ("W", "D")
    ]
    text = "\n".join(each for each in texts if not each.endswith(NOTICE)).strip()
    if not text and any(obx.value(3, 3) == LOCAL for obx in observations):
        return None
    return FinalReport(text, _time(request.obr.value(22)))


def _patient(pid: Segment, settings: Hl7Listener) -> PatientDetails:
    patient_id, issuer = (
        _identifier(pid.repetitions(3), settings) or _identifier(pid.repetitions(2), settings) or ("", "")
    )
    sex = pid.value(8).upper()[:1]
    if sex not in ("M", "F", "O"):
        sex = ""
    return PatientDetails(patient_id, issuer, _dicom_name(pid.repetitions(5)), _date(pid.value(7)), sex)


def _identifier(repetitions: list[list[str]], settings: Hl7Listener) -> tuple[str, str] | None:
    """Choose the ID that images carry, and return it with its assigning authority."""
    identifiers = [[*parts, "", "", "", ""] for parts in repetitions if parts[0]]
    if settings.issuer:
        identifiers = [each for each in identifiers if each[3] in (settings.issuer, "")]
    identifiers.sort(key=lambda each: (bool(settings.issuer) and not each[3], each[4] not in ("MR", "PI")))
    if not identifiers:
        return None
    return _cut(identifiers[0][0]), _cut(identifiers[0][3])


def _dicom_name(repetitions: list[list[str]]) -> str:
    """Write the first name of each script as a DICOM name. HL7 ends suffix^prefix, and DICOM prefix^suffix."""
    groups: dict[str, str] = {}
    for parts in repetitions:
        family, given, middle, suffix, prefix, _, _, script, *_ = [*parts, *[""] * 8]
        cleaned = (re.sub(r"[\^=\\]", " ", _cut(part)) for part in (family, given, middle, prefix, suffix))
        if script not in ("I", "P"):
            script = "A"
        groups.setdefault(script, "^".join(cleaned).rstrip("^"))
    return "=".join(groups.get(script, "") for script in "AIP").rstrip("=")


def _date(text: str) -> str:
    if not re.match(r"[12][0-9]{7}", text):
        return ""
    try:
        return f"{date.fromisoformat(text[:8]):%Y%m%d}"
    except ValueError:
        return ""


def _time(text: str) -> float | None:
    """Read a time that has at least minutes. One without a zone is in this host's."""
    match = _TIME.fullmatch(text)
    if match is None:
        return None
    digits, layout = match[1] + (match[2] or "00"), "%Y%m%d%H%M%S"
    if match[3]:
        digits, layout = digits + match[3], layout + "%z"
    try:
        return datetime.strptime(digits, layout).timestamp()
    except ValueError:
        return None


def _trimmed(components: list[str]) -> tuple[str, ...]:
    while components and not components[-1]:
        components = components[:-1]
    return tuple(map(_cut, components))


def _cut(text: str) -> str:
    return text[:MAX_VALUE]
