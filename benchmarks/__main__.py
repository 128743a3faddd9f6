import argparse
import json
from pathlib import Path

from benchmarks import archive, feed, growth, interfaces, load, patches, pipelines, resources, scale
from benchmarks.rig import Rig

PARTS = {
    part.__name__: part
    for part in (
        pipelines.compare,
        patches.patches,
        patches.look_ahead,
        load.beside_live,
        load.pilot,
        resources.steadiness,
        resources.memory,
        scale.million,
        scale.coordination,
        interfaces.commands,
        interfaces.encodings,
        interfaces.destinations,
        interfaces.documents,
        archive.retrieval,
        feed.inbound_hl7,
        growth.tenfold,
    )
}

parser = argparse.ArgumentParser(
    description="Needs Debian's dcmtk, orthanc with its two plugins and postgresql, and 12 GB of disk."
)
parser.add_argument("parts", nargs="*", help=f"some of: {', '.join(PARTS)} (default: all)")
parser.add_argument("--chart", type=Path, help="draw `compare` into this PNG file")
arguments = parser.parse_args()
if unknown := set(arguments.parts) - set(PARTS):
    parser.error(f"there is no part {min(unknown)}")

for name in arguments.parts or PARTS:
    with Rig() as rig:
        results = PARTS[name](rig)
    print(
        name,
        json.dumps(json.loads(json.dumps(results), parse_float=lambda text: float(f"{float(text):.3g}")), indent=2),
        flush=True,
    )
    if name == "compare" and arguments.chart:
        pipelines.chart(results, arguments.chart)
