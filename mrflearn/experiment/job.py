"""What every step works from."""

from dataclasses import dataclass, field, replace
from pathlib import Path

from mrflearn.experiment.folder import Folder
from mrflearn.experiment.manifest import Manifest
from mrflearn.experiment.spec.loading import Request
from mrflearn.experiment.spec.sections import Spec
from mrflearn.runtime.ranks import Communicator


@dataclass(frozen=True)
class Job:
    """`force` allows replacing another experiment's results, and `resume` going on from earlier work."""

    request: Request
    spec: Spec
    folder: Folder
    comm: Communicator = field(default_factory=Communicator)
    force: bool = False
    resume: bool = False
    inherited: bool = False

    def preceded_by(self, *overrides: str, data: Path | None = None) -> "Job":
        """This job, as if these `--set` and `--data` had come before its own."""
        own = self.request
        request = Request(own.path, (*overrides, *own.overrides), own.data or data)
        return replace(self, request=request, spec=request.load())

    def following(self, *steps: str) -> "Job":
        """With the `--set` and `--data` of the folder's earlier steps, where they had this spec file."""
        job, manifest = self, Manifest.read(self.folder)
        for step in reversed(steps):
            earlier = getattr(manifest, step).get("request")
            if earlier and earlier["spec"] == str(self.request.path) and (earlier["set"] or earlier["data"]):
                job = job.preceded_by(*earlier["set"], data=earlier["data"] and Path(earlier["data"]))
        return job
