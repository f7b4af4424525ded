"""A funnel can be an arm's fleet, and then each trial is one campaign."""

import json
from collections.abc import Iterator
from typing import Annotated, Any, ClassVar

from pydantic import BeforeValidator, Field, ValidationError, field_validator

from fleetable.agent.settings import AgentSettings
from fleetable.apps.funnel.campaign import Campaign
from fleetable.apps.funnel.preflight import check_plan
from fleetable.apps.funnel.recorder import TrialRecorder
from fleetable.apps.funnel.results.figures import figures
from fleetable.apps.funnel.settings import FILE, CandidateSource, FunnelPlan, FunnelStage, Names, Verify
from fleetable.core.errors import InputError, suggest
from fleetable.core.folder import Folder
from fleetable.core.settings import first_problem, listed
from fleetable.core.yamlfile import read_yaml
from fleetable.fleets.fleet import Fleet
from fleetable.fleets.team import Team

_FIGURES = ("shortlist", "verified", "precision", "verifier_usd", "cost_per_verified", "tokens_per_verified")


class Funnel(Fleet):
    """The funnel's stages are written here, or else in `file`. The model, tools, sandbox and limits are always the arm's."""

    needs_model: ClassVar = False
    keeps_files: ClassVar = True
    depends_on_terms: ClassVar = True  # a stage may have a budget in money, and its agents are named by their settings

    file: str = FILE
    """The funnel is read from this file, unless `stages` is set here."""
    uses: Annotated[list[str], BeforeValidator(listed)] = Field(default=[], alias="files")
    """This repeats the files that `file` names, since an arm's identity is fixed before any file is read."""
    candidates: CandidateSource | None = None
    """The candidates come from here, in place of the file's source. Its `path` and `with` may be templates over the item."""
    stages: list[FunnelStage] = []
    """The candidates pass these stages, in place of the file's."""
    verify: Verify | None = None
    """This checks the shortlist, in place of the file's verifier. People can't verify a trial."""
    planted: str | list[str] | None = None
    """These known positives stand in place of the file's, as a table or a list of ids."""
    skip: Names = []
    """The stages of these names are left out."""
    change: dict[str, dict[str, Any]] = {}
    """This gives new values for some keys of a stage, under the stage's name."""

    @field_validator("change")
    @classmethod
    def _no_headers(cls, change: dict[str, Any]) -> dict[str, Any]:
        """Headers may hold a key, and `change` is stored as it is written."""
        if '"headers":' in json.dumps(change):
            raise ValueError("can't set a model's `headers`. Set them in the funnel's file.")
        return change

    def files(self) -> Iterator[str]:
        yield from super().files()
        yield from self.uses
        if not self.stages:
            yield self.file
        if isinstance(self.planted, str):
            yield self.planted

    def plan(self, folder: Folder) -> FunnelPlan:
        return folder.once(("funnel", id(self)), lambda: (self, self._read(folder)))[1]

    def _read(self, folder: Folder) -> FunnelPlan:
        file = None if self.stages else read_yaml(folder.path(self.file))
        data = {key: value for key, value in (file.data if file else {}).items() if key in FunnelPlan.model_fields}
        data |= {key: value for key, value in self if key in FunnelPlan.model_fields and value}
        try:
            stages = FunnelPlan.model_validate(data).stages
        except ValidationError as error:
            raise (file.error(*first_problem(error)) if file else _refusal(error)) from None
        names = [stage.name for stage in stages]
        if unknown := next((name for name in (*self.skip, *self.change) if name not in names), None):
            raise InputError(f"`fleet`: the funnel has no stage `{unknown}`. {suggest(unknown, names)}")
        data["stages"] = [
            _keys(stage) | self.change.get(stage.name, {}) for stage in stages if stage.name not in self.skip
        ]
        try:
            return FunnelPlan.model_validate(data)
        except ValidationError as error:
            raise _refusal(error) from None

    def prepare(self, folder: Folder, settings: AgentSettings) -> None:
        plan = self.plan(folder)
        if missing := sorted(set(plan.files()) - set(self.files())):
            raise InputError(
                f"`fleet.files` should list all that the funnel reads, so that the lock covers it. Add: {', '.join(missing)}."
            )
        for stage in plan.stages:
            if any(tool not in settings.tools for tool in stage.tools or ()):
                raise InputError(f"The stage `{stage.name}` has a tool that the study doesn't. Add it to `tools`.")
        check_plan(plan, folder, settings)

    async def run(self, team: Team) -> str:
        recorder = TrialRecorder(team)
        plan = self.plan(recorder.folder)
        result = await Campaign(plan, recorder).run()
        found = figures(result, {})
        for name in _FIGURES if plan.verify.is_scripted else ["shortlist"]:
            team.account(name, found[name])
        for name, recall in found["recall"].items():
            if recall:
                team.account(f"recall_{name}", recall["value"])
        team.account("survivors/stage", [(n, stage["out"]) for n, stage in enumerate(found["stages"])])
        team.account("set_aside", sum(stage["set_aside"] for stage in found["stages"]))
        shortlist = [entry for entry in result.entries if not entry.rejected_by]
        verified = [entry.id for entry in shortlist if entry.verdict and entry.verdict.verified]
        return json.dumps({"shortlist": [entry.id for entry in shortlist], "verified": verified}, ensure_ascii=False)


def _keys(stage: FunnelStage) -> dict[str, Any]:
    return {
        FunnelStage.model_fields[name].alias or name: value for name, value in stage if name in stage.model_fields_set
    }


def _refusal(error: ValidationError) -> InputError:
    return InputError(f"`fleet`: {first_problem(error)[1]}")
