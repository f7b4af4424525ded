"""A bare repository of our own, for files that an agent wrote.

Git runs here on the host, so it gets no hook, filter or setting from anywhere else, and never opens an agent's `.git`.
An agent's folder is only ever a work tree, with its index kept outside.
"""

import asyncio
import os
import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from fleetable.core.errors import InputError, Stopped, shorten
from fleetable.core.threads import call
from fleetable.sandbox.errors import SandboxError
from fleetable.sandbox.files import remove

SECONDS = 300
AT_ONCE = 8
_SETTINGS = {
    "core.hooksPath": os.devnull,
    "core.fsmonitor": "false",
    "core.quotePath": "false",
    "core.checkStat": "minimal",  # a sandbox takes files over, which changes their owner and ctime
    "core.trustctime": "false",
    "gc.auto": "0",  # the journal names commits that no branch holds yet
    "maintenance.auto": "false",
    "safe.directory": "*",
}
_NO_CONVERSIONS = "* -text -filter -ident -working-tree-encoding !merge !diff\n"


class GitError(SandboxError):
    """git failed, or took too long."""


class Merged(NamedTuple):
    tree: str
    """The merged tree, which holds conflict markers if there are conflicts."""
    conflicts: list[str]


async def git(
    *arguments: str | Path, stdin: bytes = b"", env: dict[str, str] | None = None, cwd: Path | None = None, ok: int = 0
) -> str:
    """Run git with none of the user's or the system's settings. Exit statuses up to `ok` are no failure."""
    if not (program := shutil.which("git")):
        raise InputError("This needs git 2.38 or later. Install it.")
    settings = [part for name, value in _SETTINGS.items() for part in ("-c", f"{name}={value}")]
    plain = {"PATH": os.environ.get("PATH", os.defpath), "GIT_CONFIG_GLOBAL": os.devnull, "GIT_CONFIG_NOSYSTEM": "1"}
    plain |= {"GIT_TERMINAL_PROMPT": "0", "GIT_LITERAL_PATHSPECS": "1", "LC_ALL": "C"}
    pipe = asyncio.subprocess.PIPE
    process = await asyncio.create_subprocess_exec(
        program, *settings, *arguments, stdin=pipe, stdout=pipe, stderr=pipe, env=plain | (env or {}), cwd=cwd
    )
    try:
        output, errors = await asyncio.wait_for(process.communicate(stdin), SECONDS)
    except TimeoutError:
        raise GitError(f"`git {arguments[0]}` took more than {SECONDS} s") from None
    finally:
        if process.returncode is None:
            process.kill()
    if b"No space left on device" in errors:
        raise Stopped("The disk is full. Free some space, and the same command goes on.")
    if not 0 <= (process.returncode or 0) <= ok:
        raise GitError(f"`git {arguments[0]}` failed: {shorten(errors.decode(errors='replace').strip(), 1000)}")
    return os.fsdecode(output).removesuffix("\n")


class Repository:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.preparing = asyncio.Semaphore(AT_ONCE)
        """This limits how many checkouts of the repository are made at once."""
        self._running = asyncio.Semaphore(AT_ONCE)

    async def run(
        self,
        *arguments: str | Path,
        stdin: bytes = b"",
        env: dict[str, str] | None = None,
        cwd: Path | None = None,
        ok: int = 0,
    ) -> str:
        async with self._running:
            return await git(*arguments, stdin=stdin, env={"GIT_DIR": str(self.path)} | (env or {}), cwd=cwd, ok=ok)

    async def create(self) -> None:
        """Create the repository. It is safe to call this on one that exists."""
        (self.path / "info").mkdir(parents=True, exist_ok=True)
        await git("init", "--quiet", "--bare", "--template=", "--initial-branch=main", self.path)
        (self.path / "info" / "attributes").write_text(_NO_CONVERSIONS)

    async def fetch(self, source: str | Path, revision: str, env: dict[str, str] | None = None) -> str:
        """Copy a commit and its history in, and give its id. The source is only read.

        If `revision` names a reference to keep it under, the tags in that history come too. Many projects take their
        version from them.
        """
        tags = self.path / "refs/tags"
        for lock in (self.path / "packed-refs.lock", self.path / "packed-refs.new", *tags.rglob("*.lock")):
            lock.unlink(missing_ok=True)  # Only a crash leaves one.
        await self.run("fetch", "--quiet", "--update-shallow", "--", source, revision, env=env)
        if any(tags.glob("*")):
            await self.run("pack-refs")  # It puts the tags alone in one file, which `show_history` copies.
        return await self.run("rev-parse", "FETCH_HEAD^{commit}")

    async def check_out(self, tree: str, folder: Path, index: Path) -> None:
        """Make the files that `index` tracks those of a commit or tree. Other files stay."""
        folder.mkdir(parents=True, exist_ok=True)
        await self._on_files(folder, index, "read-tree", "--reset", "-u", tree)

    async def tree_of(self, folder: Path, index: Path, exclude: Sequence[str] = ()) -> str:
        """Store a folder's files, apart from nested repositories and new files that are ignored or match `exclude`."""
        options = ["--modified", "--others", "--exclude-standard", *(f"--exclude={pattern}" for pattern in exclude)]
        listed = await self._on_files(folder, index, "ls-files", "-z", *options)
        # Not `git add`, which runs git inside a submodule, and so with that one's settings.
        if paths := [path for path in listed.split("\0") if path and not path.endswith("/")]:
            update = ("update-index", "--add", "--remove", "--replace", "-z", "--stdin")
            await self._on_files(folder, index, *update, stdin=b"".join(os.fsencode(path) + b"\0" for path in paths))
        return await self._on_files(folder, index, "write-tree")

    async def untracked(self, folder: Path, index: Path, exclude: Sequence[str]) -> list[str]:
        """The files and folders that `index` lacks, even ignored ones, unless they match `exclude`."""
        options = ["--others", "--directory", *(f"--exclude={pattern}" for pattern in exclude)]
        listed = await self._on_files(folder, index, "ls-files", "-z", *options)
        return [printable(path) for path in listed.split("\0") if path]

    async def commit(self, tree: str, parents: Sequence[str], message: str, author: str, email: str = "") -> str:
        who = {"NAME": author, "EMAIL": email or f"{author}@fleetable.invalid"}
        env = {f"GIT_{role}_{key}": value for role in ("AUTHOR", "COMMITTER") for key, value in who.items()}
        if date := await self._date_after(parents):
            env |= {"GIT_AUTHOR_DATE": date, "GIT_COMMITTER_DATE": date}
        text = message.replace("\0", "").strip().encode(errors="replace") + b"\n"
        return await self.run(
            "commit-tree", tree, *(f for parent in parents for f in ("-p", parent)), stdin=text, env=env
        )

    async def _date_after(self, parents: Sequence[str]) -> str:
        """The date of a commit with these parents, as git takes it. With none, git reads the clock."""
        return ""

    async def merge(self, ours: str, theirs: str) -> Merged:
        found = await self.run("merge-tree", "--write-tree", "--name-only", "--no-messages", "-z", ours, theirs, ok=1)
        tree, *conflicts = found.rstrip("\0").split("\0")
        if not tree:  # git exits with 1 for an error too
            raise GitError(f"git can't merge {theirs}")
        return Merged(tree, [printable(path) for path in conflicts])

    async def changed(self, before: str, after: str, *options: str) -> list[str]:
        """The paths that differ between two commits or trees."""
        found = await self.run("diff-tree", "-r", "-z", "--name-only", "--no-renames", *options, before, after)
        return [printable(path) for path in found.split("\0") if path]

    async def diff(self, before: str, after: str) -> str:
        return printable(await self.run("diff-tree", "-r", "-p", "--no-ext-diff", "--no-textconv", before, after))

    async def file(self, commit: str, path: str) -> str:
        """The text of a file in a commit or tree, through any link within it. It is empty if there is no such file."""
        found = await self.run("cat-file", "--batch", "--follow-symlinks", stdin=os.fsencode(f"{commit}:{path}\n"))
        header, _, text = found.partition("\n")
        return printable(text) if " blob " in header else ""

    async def files_in(self, commit: str) -> list[str]:
        return printable(await self.run("ls-tree", "-r", "-z", "--name-only", commit)).split("\0")

    async def show_history(
        self, folder: Path, head: str, objects: str, index: Path | None = None, exclude: Sequence[str] = ()
    ) -> None:
        """Give a folder a new `.git` at this commit, for an agent to look with. `objects` is ours, as it will see them.

        `index` is one that holds just that commit, if there is one at hand. `git status` leaves out `exclude`.
        """
        own = folder / ".git"

        def lay_out() -> None:
            remove(own)
            for part in ("refs", "info", "objects/info"):
                (own / part).mkdir(parents=True)
            (own / "objects/info/alternates").write_text(f"{objects}\n")
            (own / "info/exclude").write_bytes(os.fsencode("".join(f"{pattern}\n" for pattern in exclude)))
            (own / "HEAD").write_text(f"{head}\n")
            for source in (index, self.path / "shallow", self.path / "packed-refs"):
                if source and source.exists():
                    shutil.copyfile(source, own / source.name)

        await call(lay_out)
        if index is None:
            await self.run("read-tree", head, env={"GIT_INDEX_FILE": str(own / "index")})

    async def _on_files(self, folder: Path, index: Path, *arguments: str, stdin: bytes = b"") -> str:
        index.with_name(f"{index.name}.lock").unlink(missing_ok=True)  # an index has one user, so a crash left this
        env = {"GIT_WORK_TREE": str(folder), "GIT_INDEX_FILE": str(index)}
        return await self.run(*arguments, stdin=stdin, env=env, cwd=folder)


def printable(text: str) -> str:
    """Replace the bytes in git's output that are not UTF-8."""
    return os.fsencode(text).decode(errors="replace")
