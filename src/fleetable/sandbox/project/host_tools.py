"""What a set-up borrows from this machine: a language's toolchain, and the way to the package registries."""

import os
import shutil
from pathlib import Path

from fleetable.sandbox import process

_PRINT_ROOT = {
    "Python": ["python3", "-c", "import sys; print(sys.base_prefix)"],
    "Node": ["node", "-p", "path.dirname(path.dirname(process.execPath))"],
    "Go": ["go", "env", "GOROOT"],
    "Rust": ["rustc", "--print", "sysroot"],
}
_SECONDS = 60
_CERTIFICATES = ("SSL_CERT_FILE", "PIP_CERT", "REQUESTS_CA_BUNDLE", "NODE_EXTRA_CA_CERTS", "CARGO_HTTP_CAINFO")
_ADDRESSES = (
    *("PIP_INDEX_URL", "PIP_EXTRA_INDEX_URL", "UV_DEFAULT_INDEX", "NPM_CONFIG_REGISTRY", "GOPROXY"),
    *("HTTP_PROXY", "HTTPS_PROXY", "NO_PROXY"),
)


async def toolchain(language: str) -> Path | None:
    """The folder of the user's own toolchain for a language, if a sandbox that has only /usr would miss it."""
    argv = _PRINT_ROOT[language]
    if not shutil.which(argv[0]):
        return None
    # It runs outside the project, whose files could otherwise choose the program.
    finished = await process.run(process.Command(argv, cwd=Path("/")), _SECONDS)
    root = Path(finished.text.strip().rpartition("\n")[2])
    if finished.status or not root.is_absolute() or not (root / "bin").is_dir():
        return None
    holds_private_files = (Path.home() / ".local").is_relative_to(root)
    return None if holds_private_files or root.is_relative_to("/usr") else root


def registry_access() -> tuple[dict[str, str], dict[str, str]]:
    """Return the user's variables for registries and proxies, and mounts for the certificates that they name.

    An address that holds credentials is left out, because a dependency's install script could read it.
    """
    env = {name: value for name, value in os.environ.items() if name.upper() in _ADDRESSES and "@" not in value}
    mounts = {}
    for name in _CERTIFICATES:
        if os.path.isfile(path := os.environ.get(name, "")):
            env[name] = f"/fleetable-certificates/{name}.pem"
            mounts[env[name]] = os.path.abspath(path)
    return env, mounts
