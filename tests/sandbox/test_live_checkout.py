"""An outside agent's processes run while the host reads and updates its checkout."""

import shutil

import pytest

from fleetable.core.folder import Folder
from fleetable.core.items import Row
from fleetable.sandbox.checkout import Checkout
from fleetable.sandbox.git import Repository
from fleetable.sandbox.settings import SandboxSettings
from tests.support.forges import commit, git
from tests.support.studies import need


@pytest.mark.parametrize("when", ["update-index", "read-tree"])
async def test_a_link_that_appears_while_git_works_leads_it_nowhere(tmp_path, monkeypatch, when):
    need("bwrap")
    (host := tmp_path / "host").mkdir()
    (host / "file").write_text("the host's")
    source = commit(tmp_path / "source", {"sub/file": "first"})
    repository = Repository(tmp_path / "private.git")
    await repository.create()
    heads = [await repository.fetch(source, "main")]
    checkout = Checkout(SandboxSettings(), Folder(tmp_path), tmp_path / "home", Row(), repository, lambda: heads[-1])
    checkout.is_live = True
    await checkout.shell("echo mine > sub/file")
    heads.append(await repository.fetch(commit(source, {"sub/file": "second", "new": "landed"}), "main"))
    run, folders = repository.run, set()

    async def swap_first(*arguments, **options):
        folders.add(options.get("cwd"))
        if arguments[0] == when:
            shutil.rmtree(checkout.path / "sub")
            (checkout.path / "sub").symlink_to(host)
        return await run(*arguments, **options)

    monkeypatch.setattr(repository, "run", swap_first)
    work = await checkout.commit("Mine", "worker")
    await checkout.update(None)
    assert (await checkout.shell("cat new")).text == "landed"
    await checkout.close(keep=False)
    assert git(repository.path, "show", f"{work.commit}:sub/file") == "mine"
    assert [(file.name, file.read_text()) for file in host.iterdir()] == [("file", "the host's")]
    assert checkout.path not in folders
