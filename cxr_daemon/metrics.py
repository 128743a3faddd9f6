"""What this process counts and times, for Prometheus."""

from prometheus_client import Counter, Histogram

_BUCKETS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 10, 60, 600)

STAGE = Histogram("cxr_stage_seconds", "Time in each stage", ["stage"], buckets=_BUCKETS)
IMAGES = Counter("cxr_images", "Images by outcome", ["outcome", "reason"])
RESENDS = Counter("cxr_resends", "Images that had a result already")
REFUSALS = Counter("cxr_refusals", "Associations and objects that the listener refused", ["reason"])
DOUBTFUL_TEXT = Counter("cxr_undecodable_text", "Images whose names or other text may be garbled", ["caller"])
HL7_MESSAGES = Counter("cxr_hl7_messages", "Inbound HL7 messages", ["result"])
DELIVERIES = Counter("cxr_deliveries", "Tries at delivery", ["destination", "result"])
ERRORS = Counter("cxr_errors", "Failures inside the daemon", ["part"])

# A series must exist at zero before Prometheus can see it rise.
for _reason in (
    "caller",
    "address",
    "called",
    "busy",
    "tls",
    "protocol",
    "syntax",
    "disk",
    "database",
    "internal",
    "unreadable",
    "too_large",
    "hl7_connection",
):
    REFUSALS.labels(_reason)
for _part in ("store", "engine", "analysis", "job", "web", "archive", "alert"):
    ERRORS.labels(_part)
for _reason in ("failed", "decoder_crash", "decoder_timeout", "file_error"):
    IMAGES.labels("not_analysed", _reason)
HL7_MESSAGES.labels("refused")
IMAGES.labels("ignored", "old_study")
