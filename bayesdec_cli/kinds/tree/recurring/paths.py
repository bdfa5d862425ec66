"""A recurring tree as a process for `measures` and `subject_to`."""

from collections.abc import Sequence
from functools import cached_property
from typing import TYPE_CHECKING

from bayesdec_cli.core.arrays import Array, Values
from bayesdec_cli.kinds.tree.paths import TreePaths
from bayesdec_cli.kinds.tree.recurring.every_option import EveryOption
from bayesdec_cli.kinds.tree.recurring.forward import Forward
from bayesdec_cli.kinds.tree.recurring.model import RecurringModel
from bayesdec_cli.policy.choice import Chooser, Policy
from bayesdec_cli.policy.model import SEED
from bayesdec_cli.policy.paths import ROOM, Walk

if TYPE_CHECKING:
    from bayesdec_cli.policy.continuous.discretise import Mesh


class RecurringPaths(TreePaths):
    @cached_property
    def _model(self) -> RecurringModel:
        return RecurringModel(self.problem, self.given)

    def meshes(self, solved: "Mesh | None", policy: Policy | None) -> Sequence["Mesh | None"]:
        return [None]

    def run(
        self, walk: Walk, fixed: Values | None, mesh: "Mesh | None", chooser: Chooser | None
    ) -> Array | None:
        """With less room, continuous nodes get fewer points, which tells the error of those."""
        if chooser is None:
            folded = self._model.fold_back(fixed or {}, Chooser())
            EveryOption(folded, walk, SEED).run()
            return folded.bound.start.log_evidence if self.given else None
        coarser = ROOM // walk.room if self.problem.continuous and not chooser.follows else 1
        folded = self._model.fold_back(fixed or {}, chooser, coarser)
        Forward(folded, walk, SEED).run()
        walk.exact &= not self.problem.continuous
        return folded.bound.start.log_evidence if self.given else None
