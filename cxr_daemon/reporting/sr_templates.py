"""The content tree of each kind of SR, made once by highdicom and encoded, to be filled with one image's values."""

import functools
from collections.abc import Mapping, Sequence

import numpy as np
from highdicom import sr
from pydicom import uid
from pydicom.dataset import Dataset

from cxr_daemon.domain.findings import CATALOGUE, Code, FindingName, Side, Zone
from cxr_daemon.domain.records import PRODUCT
from cxr_daemon.reporting import dicom, wording
from cxr_daemon.reporting.encoding import Elements, elements, elements_of

CERTAINTY = Code("111012", "DCM", "Certainty of Finding")
COMMENT = Code("121106", "DCM", "Comment")
MEASUREMENTS = Code("126010", "DCM", "Imaging Measurements")
IMAGE_REGION = Code("111030", "DCM", "Image Region")
TRACKING_NAME = Code("112039", "DCM", "Tracking Identifier")
TRACKING_UID = Code("112040", "DCM", "Tracking Unique Identifier")
SOURCE = Code("121112", "DCM", "Source of Measurement")
IMAGE = "IMAGE"
"""Stands in for the name of a content item that refers to the image."""
_STAND_IN = (uid.ComputedRadiographyImageStorage, "2.25.3")
_NO_UNITS, _PERCENT = Code("1", "UCUM", "no units"), Code("%", "UCUM", "Percent")


class Template:
    """A content item with all that is under it."""

    def __init__(self, item: Dataset) -> None:
        self._name = IMAGE if item.ValueType == "IMAGE" else item.ConceptNameCodeSequence[0].value
        self._children = [Template(child) for child in item.get("ContentSequence", ())]
        self._encoded = elements_of(item)
        self._names: set[str] = {self._name}.union(*(child._names for child in self._children))

    def filled(self, values: Mapping[str, Elements], measurement_groups: Sequence[Elements] = ()) -> Elements:
        """Set values in the items that have these code values as names, and add groups to the measurements."""
        if self._names.isdisjoint(values):
            return self._encoded
        filled = self._encoded | values.get(self._name, {})
        children = [child.filled(values, measurement_groups) for child in self._children]
        if self._name == MEASUREMENTS.value:
            children += measurement_groups
        if children:
            filled |= elements(ContentSequence=children)
        return filled


class _Outline(sr.ImageRegion):
    """A region of the image. highdicom's own constructor loads 70 MB of tables to check the image's class."""

    def __init__(self) -> None:
        points = np.zeros((5, 2))
        sr.ScoordContentItem.__init__(self, _coded(IMAGE_REGION), "POLYLINE", points, relationship_type="CONTAINS")
        self.ContentSequence = [sr.SourceImageForRegion(*_STAND_IN)]


def measured(code: Code, number: float) -> Elements:
    """Encode the value of a numeric content item."""
    return elements(MeasuredValueSequence=[_encoded_units(code) | elements(NumericValue=f"{number:.4g}")])


@functools.lru_cache(64)
def measurement_report(model: str, state: Code, suspected: Code | None, numbers: tuple[Code, ...]) -> Template:
    """Make TID 1500 with one TID 1501 group about the whole image."""
    statements = {wording.TRIAGE: state}
    if suspected:
        statements[wording.SUSPECTED] = suspected
    group = sr.MeasurementsAndQualitativeEvaluations(
        tracking_identifier=sr.TrackingIdentifier(uid="2.25.6", identifier="Whole image"),
        algorithm_id=_algorithm(model),
        measurements=[_number(code) for code in numbers],
        qualitative_evaluations=[sr.QualitativeEvaluation(*map(_coded, pair)) for pair in statements.items()],
        source_images=[sr.SourceImageForMeasurementGroup(*_STAND_IN)],
    )
    group[0].ContentSequence.append(sr.TextContentItem(_coded(COMMENT), "text", "CONTAINS"))
    content = sr.MeasurementReport(_observer(model), _coded(wording.CHEST_XRAY), imaging_measurements=[group])
    return Template(content[0])


@functools.lru_cache(256)
def region_group(model: str, name: FindingName, side: Side | None, zone: Zone | None) -> Template:
    """Make a TID 1410 group about one region of a finding."""
    sites = None
    if zone:
        laterality = _coded(wording.SIDES[side]) if side else None
        sites = [sr.FindingSite(_coded(wording.ZONES[zone]), laterality)]
    (group,) = sr.PlanarROIMeasurementsAndQualitativeEvaluations(
        tracking_identifier=sr.TrackingIdentifier(uid="2.25.6", identifier="Region"),
        referenced_region=_Outline(),
        finding_type=_coded(CATALOGUE[name].code),
        finding_sites=sites,
        algorithm_id=_algorithm(model),
        measurements=[_number(wording.FINDING_SCORE), _number(wording.THRESHOLD)],
    )
    return Template(group)


@functools.lru_cache(8)
def text_report(model: str) -> Template:
    """Make a report that is modelled on TID 2000, with nothing that a Basic Text SR may not hold."""
    text: Dataset = sr.TextContentItem(_coded(wording.FINDING), "text", "CONTAINS")
    text.ContentSequence = [sr.ImageContentItem(_coded(SOURCE), *_STAND_IN, relationship_type="INFERRED FROM")]
    section: Dataset = sr.ContainerContentItem(
        _coded(Code("59776-5", "LN", "Findings")), False, relationship_type="CONTAINS"
    )
    section.ContentSequence = [text]
    root: Dataset = sr.ContainerContentItem(_coded(wording.IMAGING_REPORT), False)
    root.ContentSequence = [
        *sr.LanguageOfContentItemAndDescendants(_coded(Code("en", "RFC5646", "English"))),
        *_observer(model),
        section,
    ]
    return Template(root)


def _algorithm(model: str) -> sr.AlgorithmIdentification:
    name, _, version = model.rpartition("/")
    return sr.AlgorithmIdentification(name=name, version=version)


def _number(code: Code) -> sr.Measurement:
    return sr.Measurement(_coded(code), 0, _coded(_units(code)))


def _units(code: Code) -> Code:
    if code == CERTAINTY:
        return _PERCENT
    return _NO_UNITS


@functools.cache
def _encoded_units(code: Code) -> Elements:
    return elements(MeasurementUnitsCodeSequence=[elements_of(_coded(_units(code)))])


def _observer(model: str) -> sr.ObservationContext:
    device = sr.DeviceObserverIdentifyingAttributes(dicom.device_uid(model), PRODUCT, PRODUCT, model)
    return sr.ObservationContext(
        observer_device_context=sr.ObserverContext(_coded(Code("121007", "DCM", "Device")), device)
    )


def _coded(code: Code) -> sr.CodedConcept:
    return sr.CodedConcept(*code)
