"""The device and the checkpoint of a job of the prefix cache's bench."""

from pathlib import Path

import torch

from draftgate.evidence.job import Job
from draftgate.ncm.checkpoint import load_model
from draftgate.ncm.model import NextConceptModel
from draftgate.prefix_cache.records import OnDevice, Trained
from draftgate.targets.room import available_device

CHECKPOINT = "model.safetensors"


def open_device(job: Job, dtype: str) -> torch.device:
    """Also records the device, the precision and the data rights."""
    device = available_device(job.settings(OnDevice).device)
    job.engine = {"engine": "ncm", "device": str(device), "dtype": dtype}
    job.data_rights = "boards from draftgate's own seeded generator; " + (
        "the checkpoint is the user's, and its terms and training data are not known"
        if job.has_input("ncm")
        else "no outside data"
    )
    return device


def checkpoint_path(job: Job) -> Path:
    if job.has_input("ncm"):
        return Path(job.input("ncm"))
    return job.upstream(Trained.JOB).folder / CHECKPOINT


def open_model(job: Job) -> NextConceptModel:
    return load_model(checkpoint_path(job), open_device(job, "float32"))
