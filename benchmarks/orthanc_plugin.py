"""The plain pipeline inside Orthanc's Python plugin, on arrival, with ONNX Runtime in place of Keras."""

import io
import json
import queue
import threading

import orthanc
import pydicom

from benchmarks import plain

model, work = plain.analyser("onnx"), queue.Queue()
ris = json.loads(orthanc.GetConfiguration())["RisPort"]


def on_change(change, _level, resource):
    if change == orthanc.ChangeType.NEW_INSTANCE:
        work.put(resource)


def analyse():
    while True:
        image = pydicom.dcmread(io.BytesIO(orthanc.GetDicomForInstance(work.get())))
        if image.Modality != "SR":
            verdict, report = plain.judge(model, image), io.BytesIO()
            plain.send_oru(image, verdict, ris)
            plain.structured_report(image, verdict).save_as(report)
            stored = json.loads(orthanc.RestApiPost("/instances", report.getvalue()))
            orthanc.RestApiPost("/modalities/pacs/store", stored["ID"])


orthanc.RegisterOnChangeCallback(on_change)
threading.Thread(target=analyse, daemon=True).start()
