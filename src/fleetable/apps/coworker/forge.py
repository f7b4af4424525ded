"""A forge keeps pull requests, and is reached through GitHub's REST API. Gitea and Forgejo differ in a few names, and in how to merge."""

import re
from typing import Any, NamedTuple

import aiohttp

from fleetable.apps.coworker.forge_api import ForgeApi
from fleetable.apps.coworker.forge_checks import ForgeChecks
from fleetable.apps.coworker.jobs import State
from fleetable.apps.coworker.settings import Repo
from fleetable.core.errors import shorten
from fleetable.core.network import open_session

MAX_BODY = 60_000
_OURS = "<!-- fleetable "
_STATES = {"REQUEST_CHANGES": "CHANGES_REQUESTED", "COMMENT": "COMMENTED"}


class PullRequest(NamedTuple):
    number: int
    url: str
    state: State
    head: str
    base: str
    mergeable: bool | None


class Comment(NamedTuple):
    id: str
    who: str
    text: str


class Review(NamedTuple):
    id: int
    who: str
    state: str
    commit: str
    text: str


def connect() -> aiohttp.ClientSession:
    return open_session(seconds=60)


class Forge:
    def __init__(self, repo: Repo, http: aiohttp.ClientSession) -> None:
        self._repo = repo
        self._api = ForgeApi(repo, http)
        self._is_gitea = repo.forge.endswith("/api/v1")
        self.checks = ForgeChecks(self._api, has_check_runs=not self._is_gitea)

    async def open_pull(self, branch: str, base: str, title: str, body: str) -> PullRequest:
        """Open a pull request, or find the one that was opened just before a crash."""
        for found in await self._api.list("pulls", state="open", head=f"{self._repo.slug.partition('/')[0]}:{branch}"):
            if found["head"]["ref"] == branch and found["head"]["repo"]["id"] == found["base"]["repo"]["id"]:
                return _pull(found)
        return _pull(
            await self._api.send("POST", "pulls", {"head": branch, "base": base, "title": title, "body": body})
        )

    async def pull(self, number: int) -> PullRequest:
        return _pull(await self._api.get(f"pulls/{number}"))

    async def comment(self, number: int, key: str, text: str) -> None:
        """Post a comment, once for each key. The mark also tells our comments from people's, who may share the token's account."""
        mark = f"{_OURS}{key} -->"
        if not any(mark in (found["body"] or "") for found in await self._api.list(f"issues/{number}/comments")):
            await self._api.send("POST", f"issues/{number}/comments", {"body": f"{mark}\n{text}"})

    async def comments(self, number: int) -> list[Comment]:
        return [
            Comment(f"comment-{found['id']}", _login(found), found["body"])
            for found in await self._api.list(f"issues/{number}/comments")
            if found["body"] and not found["body"].startswith(_OURS)
        ]

    async def reviews(self, number: int) -> list[Review]:
        return [
            Review(
                found["id"],
                _login(found),
                "DISMISSED" if found.get("dismissed") else _STATES.get(found["state"]) or found["state"],
                found["commit_id"],
                found["body"] or "",
            )
            for found in await self._api.list(f"pulls/{number}/reviews")
            if found["state"] not in ("PENDING", "REQUEST_REVIEW")
        ]

    async def notes(self, number: int, review: Review) -> list[Comment]:
        """List a review's comments on lines. Gitea adds the replies to them, whoever wrote those and however much later."""
        return [
            Comment(
                f"note-{found['id']}",
                _login(found),
                f"In {found['path']}, at:\n{_diff_context(found)}\n{found['body']}",
            )
            for found in await self._api.list(f"pulls/{number}/reviews/{review.id}/comments")
        ]

    async def members(self) -> set[str]:
        """List those who can be assigned work. Both kinds of forge tell any token that, and not who else may push."""
        return {found["login"] for found in await self._api.list("assignees")}

    async def merge(self, pull: PullRequest) -> None:
        """The forge refuses if the branch has moved past the commit that was judged."""
        path, method = f"pulls/{pull.number}/merge", self._repo.merge_method
        if self._is_gitea:
            await self._api.send("POST", path, {"Do": method, "head_commit_id": pull.head})
        else:
            await self._api.send("PUT", path, {"merge_method": method, "sha": pull.head})


def as_prose(text: str) -> str:
    """Defuse a model's text, so that it mentions nobody, and hides or loads nothing."""
    return re.sub(r"@(?=\w)|<(?=[!/\w])|!(?=\[)", "\\g<0>\N{ZERO WIDTH SPACE}", shorten(text, MAX_BODY // 2))


def as_commit_message(text: str) -> str:
    """A forge shows a commit's message as plain text, so only its mentions need defusing."""
    return re.sub(r"(?<!\w)@(?=\w)", "@\N{ZERO WIDTH SPACE}", shorten(text, MAX_BODY // 2))


def _pull(found: dict[str, Any]) -> PullRequest:
    state = "merged" if found.get("merged") else found["state"]
    return PullRequest(
        found["number"], found["html_url"], state, found["head"]["sha"], found["base"]["ref"], found.get("mergeable")
    )


def _diff_context(note: dict[str, Any]) -> str:
    return "\n".join((note["diff_hunk"] or "").splitlines()[-4:])


def _login(found: dict[str, Any]) -> str:
    return (found["user"] or {}).get("login", "")
