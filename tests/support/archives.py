"""Real archives on loopback, and the [archive] sections that reach them."""

import contextlib
import io

from cxr_daemon.demo.receivers import free_port
from tests.support.images import saved
from tests.support.needs import program, run
from tests.support.servers import orthanc, orthanc_plugin, running


def section(port, **more):
    return {"kind": "dicom", "host": "127.0.0.1", "port": port, "ae_title": "PACS", "pause_s": 0} | more


@contextlib.contextmanager
def orthanc_archive(folder, listener_port=1, **settings):
    """`sections` of the server holds an [archive] section for each way to retrieve."""
    move_port = free_port()
    known = {"cxr": ["CXRAI", "127.0.0.1", listener_port], "move": ["CXRAI_MOVE", "127.0.0.1", move_port]}
    plugins = [orthanc_plugin("DicomWeb")]
    with orthanc(folder, DicomModalities=known, Plugins=plugins, SyncStorageArea=False, **settings) as server:
        server.sections = {
            "get": section(server.port),
            "move": section(server.port, move_port=move_port),
            "dicomweb": {"kind": "dicomweb", "url": str(server.http.base_url.join("/dicom-web")), "pause_s": 0},
        }
        yield server


def upload(server, *datasets):
    for dataset in datasets:
        server.http.post("/instances", content=saved(dataset, io.BytesIO()).getvalue()).raise_for_status()


@contextlib.contextmanager
def dcmtk_archive(folder, datasets, destinations, *options):
    """Yields the port of DCMTK's archive, which has few optional keys. `destinations` maps AE titles to ports."""
    (folder / "db").mkdir(parents=True)
    hosts = "".join(f"host{port} = ({title}, 127.0.0.1, {port})\n" for title, port in destinations.items())
    titles = f"PACS {folder / 'db'} RW (200, 1024mb) ANY\n"
    (folder / "dcmqrscp.cfg").write_text(f"HostTable BEGIN\n{hosts}HostTable END\nAETable BEGIN\n{titles}AETable END\n")
    files = [saved(dataset, folder / "db" / f"{number}.dcm") for number, dataset in enumerate(datasets)]
    run("dcmqridx", folder / "db", *files)
    with running([program("dcmqrscp"), "-c", folder / "dcmqrscp.cfg", *options, port := free_port()], port):
        yield port
