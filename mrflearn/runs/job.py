"""What every step works from."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, TypeVar

from mrflearn.models import model_class
from mrflearn.models.base import Model
from mrflearn.runs.folder import Folder
from mrflearn.spec.loading import Request
from mrflearn.spec.sections import Spec
from mrflearn.team import Team

Result = TypeVar("Result")


@dataclass(frozen=True)
class Job:
    """`force` allows replacing another experiment's results, and `resume` going on from earlier work."""

    request: Request
    spec: Spec
    folder: Folder
    team: Team = field(default_factory=Team)
    force: bool = False
    resume: bool = False

    def new_model(self) -> Model[Any, Any]:
        return model_class(self.spec.model.kind)(self.spec.model)


def by_first_rank(team: Team, action: Callable[[], Result]) -> Result:
    """Rank 0 acts while the others wait, and all get its result."""
    results: list[Any] = team.gather(None if team.rank else action())
    return results[0]
