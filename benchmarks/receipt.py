"""Durable receipt by C-STORE, beside a tuned Orthanc: dcmtk sends the same scans to each in turn."""

import argparse
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from statistics import median

import numpy as np

from interfraction.db.file_store import waiting
from tests.kit.clinic import Service
from tests.kit.objects import ct_series, under_new_uids, write
from tests.kit.orthanc import Orthanc
from tests.kit.programs import eventually, run

# Orthanc syncs each file, as we do. The rest removes work that receipt does not need.
TUNED = {
    "SyncStorageArea": True,
    "StorageCompression": False,
    "StoreMD5ForAttachments": False,
    "MaximumPduLength": 131072,
    "DicomThreadsCount": 4,
    "SaveJobs": False,
    "StableAge": 3600,
}
CASES = {
    "one scan": (1, 88, 512),
    "four senders": (4, 88, 512),
    "long scan": (1, 880, 512),
    "small slices": (1, 160, 128),
}


def timed(port: int, folders: list[Path]) -> float:
    def send(folder: Path) -> None:
        run("storescu", "-R", "--max-pdu", 131072, "--max-send-pdu", 131072, "+sd", "127.0.0.1", port, folder)

    started = time.perf_counter()
    with ThreadPoolExecutor(len(folders)) as pool:
        list(pool.map(send, folders))
    return time.perf_counter() - started


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=5)
    repeats = parser.parse_args().repeats
    with tempfile.TemporaryDirectory() as scratch, Orthanc(Path(scratch) / "orthanc", **TUNED) as orthanc:
        service, sent = Service(Path(scratch) / "home"), 0
        try:
            for name, (senders, slices, side) in CASES.items():
                noise = np.random.default_rng(0).normal(0, 100, (side, side))
                scan = ct_series(lambda _, noise=noise: noise, heights=np.arange(slices), shape=(side, side))
                times: dict[int, list[float]] = {service.port: [], orthanc.port: []}
                for _ in range(repeats):
                    with tempfile.TemporaryDirectory() as folder:
                        folders = [write(under_new_uids(scan), Path(folder) / str(k)) for k in range(senders)]
                        for port, seconds in times.items():
                            run("sync")
                            seconds.append(timed(port, folders))
                            eventually(lambda: not waiting(service.home) and "receiving" not in service.states())
                    sent += senders * slices
                ours, theirs = (median(seconds) for seconds in times.values())
                print(
                    f"{name} ({senders} x {slices} slices of {side} x {side}): "
                    f"{ours:.2f} s, Orthanc {theirs:.2f} s, ratio {ours / theirs:.2f}",
                    flush=True,
                )
            kept = len(list(service.home.archive.rglob("*.dcm")))
            print(f"Sent {sent}; we hold {kept}, and Orthanc {orthanc.count()}.")
        finally:
            service.stop()


if __name__ == "__main__":
    main()
