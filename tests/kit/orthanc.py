"""An Orthanc server of the tests' own, as a planning system or an archive."""

import json
import os
import subprocess
from io import BytesIO

import httpx
import pydicom

from tests.kit.objects import encoded
from tests.kit.programs import eventually, free_port, is_listening, program


class Orthanc:
    ae_title = "ORTHANC"

    def __init__(self, folder, **options):
        folder.mkdir(parents=True, exist_ok=True)
        self.folder, self.port, self.http_port = folder, free_port(), free_port()
        self.options = {
            "StorageDirectory": str(folder / "storage"),
            "IndexDirectory": str(folder / "storage"),
            "DicomAet": self.ae_title,
            "DicomPort": self.port,
            "HttpPort": self.http_port,
            "RemoteAccessAllowed": False,
        } | options
        self.api = httpx.Client(base_url=f"http://127.0.0.1:{self.http_port}", trust_env=False)
        self.process = None

    def know_node(self, port):
        self.options["DicomModalities"] = {"node": ["INTERFRACTION", "127.0.0.1", port]}

    def settings(self, name="aria", extra=""):
        return f'[peers.{name}]\nae_title = "{self.ae_title}"\nhost = "127.0.0.1"\nport = {self.port}\n{extra}\n'

    def __enter__(self):
        (self.folder / "orthanc.json").write_text(json.dumps(self.options))
        self.process = subprocess.Popen(
            [program("Orthanc"), self.folder / "orthanc.json"],
            stderr=subprocess.DEVNULL,
            env=os.environ | {"TCP_NODELAY": "1"},
        )
        eventually(lambda: is_listening(self.http_port) and is_listening(self.port))
        return self

    def __exit__(self, *_):
        self.process.kill()
        self.process.wait()

    def upload(self, *objects):
        for dataset in objects:
            self.api.post("/instances", content=encoded(dataset)).raise_for_status()

    def count(self):
        return len(self.api.get("/instances").json())

    def objects(self):
        names = self.api.get("/instances").json()
        return [pydicom.dcmread(BytesIO(self.api.get(f"/instances/{name}/file").content)) for name in names]
