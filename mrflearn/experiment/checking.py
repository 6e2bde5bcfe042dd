"""Finding out what would make a run fail, before it has cost any time."""

import tempfile
from dataclasses import replace
from pathlib import Path
from typing import Any

from mrflearn.experiment import data
from mrflearn.experiment.fit import candidates
from mrflearn.experiment.folder import Folder
from mrflearn.experiment.job import Job
from mrflearn.experiment.planning import Plan
from mrflearn.experiment.sizing import peak_bytes
from mrflearn.runtime import memory
from mrflearn.runtime.errors import InputError
from mrflearn.tasks import task_of


def check(job: Job) -> list[dict[str, Any]]:
    """Read every sample and set up training, without running it. Returns a row for each set of samples."""
    with tempfile.TemporaryDirectory() as scratch:
        job = replace(job, folder=Folder(Path(scratch)))
        data.generate(job)
        found = {
            split: (data.find(job, split, True, required=False), "") for split in ("train", "validation")
        }
        found["test"] = data.find_test(job)
        train, spec = found["train"][0], job.spec
        if not train and not found["test"][0]:
            raise InputError(f"{job.request.path}: names no samples. Give data.train, data.test or both.")
        plan = Plan.of(task_of(spec.model), train, spec.train, spec.infer, job.comm) if train else None
        rows = []
        for split, (samples, lack) in found.items():
            row = {
                "data": split,
                "samples": len(samples),
                "truth": f"no, so it is not scored: {lack}" if lack else "yes",
            }
            if plan and split == "train":
                crops = plan.choose_crops()
                row["memory"] = memory.format_bytes(peak_bytes(plan.require_memory(crops)))
                plan.trainer(crops, candidates(plan, found["validation"][0])[0])
            elif plan and samples:
                row["memory"] = memory.format_bytes(peak_bytes(plan.check_held_out(samples)))
            else:  # Only a fitted model knows what suits it, and its sizes.
                for _ in samples:
                    pass
            rows += [row] if samples else []
    return rows
