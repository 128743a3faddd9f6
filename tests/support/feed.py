"""HL7 messages as a RIS would send them."""

import itertools

_control_ids = itertools.count(1)


def segment(name, **fields):
    """`segment("PID", f3="X")` has X in PID-3."""
    numbered = {int(key[1:]): value for key, value in fields.items()}
    return "|".join([name, *(numbered.get(number, "") for number in range(1, max(numbered) + 1))])


def message(kind, *segments, version="2.5.1", charset=""):
    header = f"MSH|^~\\&|RIS|NORTH|CXR|NORTH|20270104093000||{kind}|M{next(_control_ids)}|P|{version}||||||{charset}"
    return "".join(f"{line}\r" for line in (header.rstrip("|"), *segments))


def pid(patient_id, name="Example^Erika"):
    return segment("PID", f1="1", f3=patient_id, f5=name)


def order(patient_id, accession, control="NW", priority="R", patient_class="E", name="Example^Erika", **obr):
    obr = {"f2": f"P-{accession}", "f3": f"F-{accession}", "f4": "XRCH^Chest 2 views^L", "f24": "CR"} | obr
    return message(
        "ORM^O01",
        pid(patient_id, name),
        segment("PV1", f2=patient_class, f3="ED^3^1", f19="V77"),
        segment("ORC", f1=control, f7=f"^^^^^{priority}"),
        segment("OBR", f1="1", f18=accession, **obr),
    )


def final_report(patient_id, accession, text, status="F"):
    return message(
        "ORU^R01",
        pid(patient_id),
        segment("OBR", f1="1", f18=accession, f22="20260104101500+0100", f25=status),
        segment("OBX", f1="1", f2="TX", f3="18748-4", f5=text, f11=status),
    )


def merge(old_id, new_id, name="Example^Erika", event="A40"):
    return message(f"ADT^{event}", pid(new_id, name), segment("MRG", f1=old_id))
