"""These settings say what one channel or one task may work on. The rest of their keys are those of an arm."""

import os
import re
from pathlib import Path
from typing import Annotated, Any, Literal, Self
from urllib.parse import urlsplit

from pydantic import BeforeValidator, Field, field_validator, model_validator

from fleetable.access.policy import load_policy
from fleetable.access.settings import Elevation
from fleetable.agent.settings import AgentSettings, Limits
from fleetable.agent.tools.builtin import NEED_A_CORPUS, coding_tools
from fleetable.agent.tools.source import ToolSource
from fleetable.core.errors import InputError
from fleetable.core.folder import Folder
from fleetable.core.secrets import without_credentials
from fleetable.core.setting_names import setting_name
from fleetable.core.settings import Settings, VariableName, at_key, listed
from fleetable.runtime.prices import check_prices
from fleetable.sandbox.project.briefing import COMMAND_SECONDS
from fleetable.study.spec.design import find_study

POLICIES = Path(__file__).parent / "policies"
FOR_CODE = ("bash", "read_file", "write_file", "edit_file")
DAY = 86_400

Texts = Annotated[list[str], BeforeValidator(listed)]


def is_address(repository: str) -> bool:
    """Whether git takes this for a URL or `host:path`, and not for a local path."""
    return ":" in repository.partition("/")[0]


class Repo(Settings):
    url: str
    """This is anything that git can fetch and push, a local path included."""
    name: str = Field(default="", pattern=r"^(\w[\w.-]*)?$")
    """The workspace has the repository under this name. By default it is the last part of `url`."""
    base: str = Field(default="", pattern=r"^(\w[\w./+-]*)?$")
    """Work starts from this branch. By default it is the repository's HEAD."""
    api: str = ""
    """The forge's REST API is at this address, such as `https://forge.example/api/v1`. github.com needs none. With no
    forge, the coworker only pushes a branch."""
    token_env: VariableName = ""
    """The token is read from this variable. By default it is `GITHUB_TOKEN` for github.com, and `FLEETABLE_FORGE_TOKEN`
    with `api`."""
    checks: Texts = []
    """These commands must pass in the sandbox before a push."""
    required: Texts = []
    """These checks of the forge must have passed before a merge."""
    protected: Texts = [".github/workflows/", ".gitea/workflows/", ".forgejo/workflows/"]
    """No change may touch these paths: a forge would run them, with its secrets, as soon as they were pushed."""
    merge_method: Literal["squash", "merge", "rebase"] = "squash"
    """A pull request is merged in this way."""

    @model_validator(mode="before")
    @classmethod
    def _from_url(cls, data: Any) -> Any:
        return {"url": data} if isinstance(data, str) else data

    @field_validator("url", "api")
    @classmethod
    def _no_credentials(cls, url: str) -> str:
        if url.startswith("http"):
            if "@" in urlsplit(url).netloc:
                raise ValueError(
                    f"must not hold credentials. Name the token's variable with {setting_name('token_env')}."
                )
            return without_credentials(url).rstrip("/")
        return url

    @model_validator(mode="after")
    def _is_whole(self) -> Self:
        if self.api and not (self.api.startswith("http") and "/" in self.slug and not self.is_local):
            raise at_key(
                "api", "should be a URL, as in https://forge.example/api/v1, with a `url` that ends in OWNER/NAME."
            )
        return self

    @property
    def is_local(self) -> bool:
        return not is_address(self.url)

    @property
    def slug(self) -> str:
        return "/".join(re.split("[/:]", self.url.rstrip("/").removesuffix(".git"))[-2:])

    @property
    def label(self) -> str:
        return self.name or re.sub(r"[^\w.-]", "-", self.slug.rpartition("/")[2]).strip(".-") or "repo"

    @property
    def forge(self) -> str:
        """This is the REST API's address, and is empty for a plain remote."""
        on_github = re.match(r"(https://|(ssh://)?git@)github\.com[/:]", self.url)
        return self.api or ("https://api.github.com" if on_github else "")

    def token(self) -> str:
        if self.token_env:
            variable = self.token_env
        elif self.api:
            variable = "FLEETABLE_FORGE_TOKEN"
        elif self.forge:
            variable = "GITHUB_TOKEN"
        else:
            return ""
        token = os.environ.get(variable, "").strip()
        if not token:
            also = " and open pull requests" if self.forge else ""
            raise InputError(f"Set {variable} to a token that can push to {self.slug}{also}.")
        return token


class Author(Settings):
    name: str = Field(default="fleetable", pattern=r"^[^<>\n]+$")
    """The coworker's commits carry this name."""
    email: str = Field(default="fleetable@fleetable.invalid", pattern=r"^[^<>\s]+$")
    """The coworker's commits carry this address."""


class CoworkerLimits(Limits):
    turns: int = Field(default=100, ge=1)
    """The agent may make this many model calls in one round."""
    concurrency: int = Field(default=16, ge=1)
    """At most this many threads are at work at once, those that wait for a right included."""


class CoworkerSettings(AgentSettings):
    repos: Annotated[list[Repo], BeforeValidator(listed)] = []
    """The coworker may change these repositories. Each gets its own pull request."""
    studies: Texts = []
    """The coworker may add and run arms in the studies in these folders."""
    approvers: Texts = []
    """The Slack members with these IDs may answer its requests. With none, it never asks."""
    private: bool = False
    """With `true`, it also serves private channels, and those that are shared with other organisations."""
    allow_large: bool = False
    """With `true`, it pushes even a commit of more than 200 files or 20,000 lines."""
    author: Author = Author()
    """Its commits are made as this author."""
    poll_seconds: float = Field(default=60, gt=0)
    """It looks at a pull request once in this many seconds, and gives checks as long to start."""
    policy: str = str(POLICIES / "default.cedar")
    """This Cedar file or preset decides which calls are allowed. By default it may use the sandbox, read-only tools and
    its own."""
    limits: CoworkerLimits = CoworkerLimits()  # pyright: ignore[reportIncompatibleVariableOverride]
    """These bound its work. In Slack, `usd` and `tokens` hold for each channel and calendar month in UTC, and for
    `task` they hold for the whole task."""

    @model_validator(mode="after")
    def _is_whole(self) -> Self:
        if self.model is None:
            raise at_key("model", "is required. Add it, as in `model: anthropic/claude-sonnet-5-5`.")
        if self.workspace:
            raise at_key("workspace", "is made of the repositories. Name them with `repos`.")
        if len({repo.label for repo in self.repos}) < len(self.repos):
            raise at_key("repos", "two have the same name. Give one a `name`.")
        if len({Path(study).name for study in self.studies}) < len(self.studies):
            raise at_key("studies", "two folders have the same name. Rename one.")
        if wrong := [user for user in self.approvers if not re.fullmatch(r"[UW][A-Z0-9]+", user)]:
            raise at_key("approvers", f"takes member IDs, such as U0123ABCD, not `{wrong[0]}`. Anyone can take a name.")
        return self

    def with_implied_tools(self) -> "CoworkerSettings":
        """Add the tools that repositories and a corpus need, and the elevation that approvers need."""
        names: list[str] = []
        if self.repos:
            names += FOR_CODE
        if self.corpus:
            names += NEED_A_CORPUS
        implied = [ToolSource.choose(name) for name in names]
        tools = [*implied, *(source for source in self.tools if source not in implied)]
        elevation = self.elevation or (Elevation(seconds=DAY) if self.approvers else None)
        return self.model_copy(update={"tools": tools, "elevation": elevation})

    def with_project_defaults(self) -> "CoworkerSettings":
        """From prompt version 2 on, work on a repository has more tools, and more time for one command."""
        more = [source for source in map(ToolSource.choose, coding_tools()) if source not in self.tools]
        sandbox = self.sandbox
        if "seconds" not in sandbox.model_fields_set:
            sandbox = sandbox.model_copy(update={"seconds": COMMAND_SECONDS})
        return self.model_copy(update={"tools": [*self.tools, *more], "sandbox": sandbox})

    def check(self, folder: Folder) -> None:
        """Find the faults that need no model and no network."""
        load_policy(self.policy, folder)
        self.system_text(folder)
        if self.corpus:
            folder.path(self.corpus)
        for source in self.tools:
            source.check(folder, self)
        for study in self.studies:
            find_study(folder.path(study))
        for repo in self.repos:
            repo.token()
            if repo.is_local:
                folder.path(repo.url)
        if self.model:
            check_prices(self.limits, [self.model])
