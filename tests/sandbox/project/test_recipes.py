"""What is chosen from a project's files. Nothing here is installed."""

import pytest

from fleetable.sandbox.project import devcontainer
from fleetable.sandbox.project.changes import subject_and_body
from fleetable.sandbox.project.host_tools import registry_access
from fleetable.sandbox.project.recipes import find_recipes
from fleetable.sandbox.settings import SandboxSettings

GROUPS = '[dependency-groups]\ndev = ["ruff", {include-group = "base"}]\nbase = ["six>=1", {include-group = "dev"}]\n'


def project(root, files):
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)
    return root


@pytest.mark.parametrize(
    ("files", "chosen"),
    [
        ({"pyproject.toml": "\ufeff[project.optional-dependencies]\ntests = []\ndocs = []"}, "--quiet -e '.[tests]'"),
        ({"pyproject.toml": GROUPS}, "--quiet ruff 'six>=1'"),
        ({"pyproject.toml": GROUPS, "uv.lock": ""}, "uv sync --quiet --no-cache --group dev"),
        ({"poetry.lock": ""}, "install --quiet poetry"),
        ({"setup.py": "", "tests/test_a.py": ""}, "-e '.[test,tests,testing,dev]' pytest"),
        (
            {"requirements.txt": "", "requirements-docs.txt": "", "requirements/dev.txt": ""},
            "dev.txt -r requirements.txt\n",
        ),
        ({"package.json": "{}"}, "npm install --no-audit --no-fund --no-package-lock"),
        ({"package.json": '{"packageManager": "pnpm@9.1.0+sha1"}', "pnpm-lock.yaml": ""}, "pnpm@9.1.0\n"),
        ({"package.json": "not JSON", "yarn.lock": ""}, "\nyarn install"),
        ({"go.mod": ""}, "go mod download\ngo test -mod=mod -exec=true"),
        ({"go.mod": "", "vendor/modules.txt": ""}, "\ngo test -exec=true"),
        ({"Cargo.toml": ""}, "cargo fetch"),
    ],
)
def test_a_projects_files_choose_its_set_up(tmp_path, files, chosen):
    (recipe,) = find_recipes(project(tmp_path, files))
    assert chosen in "\n".join([recipe.installer, *recipe.commands, ""])


@pytest.mark.parametrize("text", ["[tool.ruff]", "not = = TOML"])
def test_a_file_that_names_no_dependency_calls_for_no_set_up(tmp_path, text):
    assert find_recipes(project(tmp_path, {"pyproject.toml": text})) == []


def test_a_dev_container_is_json_with_comments(tmp_path):
    text = b"""{ // a comment
      "image": "node:22", /* another */ "onCreateCommand": ["echo", "a b", "http://x, }"],
      "postCreateCommand": {"deps": "npm ci",},
    }"""
    assert devcontainer.read_devcontainer(text, tmp_path, tmp_path) == (
        "node:22",
        "echo 'a b' 'http://x, }'\n(npm ci\n)",
    )


@pytest.mark.parametrize(
    "text",
    [
        "[",
        '{"image": "a", "features": {"b": {}}}',
        '{"image": "/home"}',
        '{"build": {"context": "../..", "dockerfile": "../../Dockerfile"}}',
    ],
)
async def test_a_dev_container_that_cannot_be_used_is_passed_over(tmp_path, text):
    root = project(tmp_path, {".devcontainer/devcontainer.json": text})
    assert await devcontainer.find_devcontainer(root, SandboxSettings()) is None


def test_set_up_gets_the_users_registry_but_no_password(monkeypatch):
    monkeypatch.setenv("PIP_INDEX_URL", "https://index.example/simple")
    monkeypatch.setenv("NPM_CONFIG_REGISTRY", "https://ana:s3cret@index.example")
    env, _ = registry_access()
    assert (env["PIP_INDEX_URL"], "NPM_CONFIG_REGISTRY" in env) == ("https://index.example/simple", False)


@pytest.mark.parametrize(
    ("text", "subject"),
    [
        ("Add percent()\n\nIt was missing.", "Add percent()"),
        ("All tests pass.\n\n**Add percent()**\n\nIt was missing.", "Add percent()"),
        ("All tests pass.\n\nI added percent().", "the request"),
        ("Done!\n\nHere is what changed:\n\nIt was missing.", "the request"),
        ("Allow a list of tests\n\nIt was missing.", "Allow a list of tests"),
        ("Test the parser\n\nIt was missing.", "Test the parser"),
    ],
)
def test_a_subject_names_the_change(text, subject):
    assert subject_and_body(text, "the\nrequest")[0] == subject
