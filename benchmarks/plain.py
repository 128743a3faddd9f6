"""The same pipeline as one would first write it: every library on its defaults, with our networks and verdict."""

import os
import queue
import socket
import sys
from datetime import datetime
from pathlib import Path

import highdicom as hd
import numpy as np
import pydicom
from hl7apy.core import Message
from pydicom.pixels import apply_modality_lut, apply_voi_lut
from pydicom.sr.codedict import codes
from pynetdicom import AE, ALL_TRANSFER_SYNTAXES, evt

from cxr_daemon.inference import DEFAULT_BUNDLE, Analyser, Bundle
from cxr_daemon.inference.engine import LocalEngine


def analyser(runtime):
    def network(stem):
        if runtime == "keras":
            from cxr_daemon.inference.keras_runtime import read_network

            model = read_network(stem)
            return lambda batch: model.predict(batch, verbose=0)
        import onnxruntime

        session = onnxruntime.InferenceSession(stem.with_suffix(".onnx"))
        return lambda batch: session.run(None, {session.get_inputs()[0].name: batch})

    bundle = Bundle.load(DEFAULT_BUNDLE)
    networks = {each.name: network(bundle.path / each.name) for each in bundle.manifest.networks}
    warm = Analyser(bundle, LocalEngine(bundle.manifest, networks, "cpu"))
    warm.warm_up()
    return warm


def judge(model, image):
    shown = apply_voi_lut(apply_modality_lut(image.pixel_array, image), image)
    return model.analyse([((shown - shown.min()) / np.ptp(shown) * 255).astype(np.uint8)])[0]


def structured_report(image, verdict):
    def code(value, meaning):
        return hd.sr.CodedConcept(value, "99CXRD", meaning)

    numbers = {"score": verdict.score, "threshold": verdict.threshold, "certainty": verdict.score}
    statements = {"triage": str(verdict.outcome), "suspected": str(verdict.label)[:16]}
    group = hd.sr.MeasurementsAndQualitativeEvaluations(
        tracking_identifier=hd.sr.TrackingIdentifier(hd.UID(), "Whole image"),
        algorithm_id=hd.sr.AlgorithmIdentification("ensemble", "1"),
        measurements=[
            hd.sr.Measurement(code(name, name), value, codes.UCUM.NoUnits) for name, value in numbers.items()
        ],
        qualitative_evaluations=[
            hd.sr.QualitativeEvaluation(code(key, key), code(value, value)) for key, value in statements.items()
        ],
        source_images=[hd.sr.SourceImageForMeasurementGroup.from_source_image(image)],
    )
    observer = hd.sr.ObserverContext(codes.DCM.Device, hd.sr.DeviceObserverIdentifyingAttributes(hd.UID()))
    content = hd.sr.MeasurementReport(
        hd.sr.ObservationContext(observer_device_context=observer), code("cxr", "Chest X-ray"), [group]
    )
    return hd.sr.Comprehensive3DSR([image], content[0], hd.UID(), 9001, hd.UID(), 1, manufacturer="plain")


def send_oru(image, verdict, port):
    message = Message("ORU_R01", version="2.5.1")
    message.msh.msh_9, message.msh.msh_10, message.msh.msh_11 = "ORU^R01^ORU_R01", os.urandom(8).hex(), "P"
    procedure = "30745-4^Chest X-ray^LN"
    segments = [
        ("PID", {3: image.PatientID, 5: str(image.PatientName)}),
        ("PV1", {2: "U"}),
        (
            "OBR",
            {
                4: procedure,
                18: image.AccessionNumber,
                22: f"{datetime.now():%Y%m%d%H%M%S}",
                24: "RAD",
                25: "R",
                44: procedure,
            },
        ),
        ("TQ1", {9: "A^ASAP^HL70485"}),
        *(
            ("OBX", {2: "ST", 3: "code^Name^99CXRD", 5: str(value), 11: "R"})
            for value in (image.StudyInstanceUID, "text", verdict.outcome, verdict.score, verdict.label)
        ),
    ]
    for name, fields in segments:
        segment = message.add_segment(name)
        for number, value in fields.items():
            setattr(segment, f"{name}_{number}", value)
    with socket.create_connection(("127.0.0.1", port)) as connection:
        connection.sendall(message.to_mllp().encode())
        connection.recv(4096)


def serve(port, pacs, ris, folder):
    model, work = analyser("keras"), queue.Queue()

    def on_store(event):
        with (path := folder / event.request.AffectedSOPInstanceUID).open("wb") as file:
            file.write(event.encoded_dataset())
            file.flush()
            os.fsync(file.fileno())
        work.put(path)
        return 0

    listener, sender = AE("CXRAI"), AE("CXRAI")
    listener.add_supported_context(pydicom.uid.ComputedRadiographyImageStorage, ALL_TRANSFER_SYNTAXES)
    sender.add_requested_context(pydicom.uid.Comprehensive3DSRStorage)
    listener.start_server(("127.0.0.1", port), block=False, evt_handlers=[(evt.EVT_C_STORE, on_store)])
    while True:
        image = pydicom.dcmread(work.get())
        verdict = judge(model, image)
        send_oru(image, verdict, ris)
        association = sender.associate("127.0.0.1", pacs, ae_title="PACS")
        association.send_c_store(structured_report(image, verdict))
        association.release()


if __name__ == "__main__":
    serve(*map(int, sys.argv[1:4]), Path(sys.argv[4]))
