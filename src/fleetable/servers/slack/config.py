"""coworker.yaml holds the settings of every channel, and under `channels` those that one channel has of its own."""

import re
from pathlib import Path
from typing import Any

from fleetable.apps.coworker.settings import CoworkerSettings
from fleetable.core.errors import InputError
from fleetable.core.folder import Folder
from fleetable.core.yamlfile import YamlFile, read_yaml
from fleetable.study.spec.arms import validate

CHANNEL = re.compile(r"[CGD][A-Z0-9]{1,30}")


class Config:
    def __init__(self, path: Path) -> None:
        path = path / "coworker.yaml" if path.is_dir() else path
        if not path.is_file():
            raise InputError("there is no such file. It needs at least `model:`; see docs/coworker.md.", path)
        self._file = read_yaml(path)
        self.root = path.parent.absolute()
        self._shared = {key: value for key, value in self._file.data.items() if key != "channels"}
        self._default = self._validate(self._shared, self._file)
        channels = self._file.data.get("channels") or {}
        if not isinstance(channels, dict):
            raise self._file.error(("channels",), "`channels` should be a section, with a key for each channel's ID.")
        self._channels = {id: self._read_channel(id, own or {}) for id, own in channels.items()}

    @property
    def state(self) -> Path:
        return self.root / ".fleetable"

    @property
    def serves_private(self) -> bool:
        return any(settings.private for settings in (self._default, *self._channels.values()))

    def check(self) -> None:
        for settings in (self._default, *self._channels.values()):
            settings.check(Folder(self.root))

    def of(self, channel: str) -> CoworkerSettings:
        return self._channels.get(channel, self._default)

    def folder(self, channel: str) -> Folder:
        """Each channel has its own journal, so that nothing of one reaches another."""
        return Folder(self.root, self.state / channel / ".fleetable")

    def channels_seen(self) -> list[str]:
        return sorted(path.name for path in self.state.glob("*") if CHANNEL.fullmatch(path.name))

    def _read_channel(self, id: str, own: Any) -> CoworkerSettings:
        if not CHANNEL.fullmatch(id) or not isinstance(own, dict):
            problem = f"`channels`: `{id}` should be a channel's ID, such as C0123ABCD, with its settings below it."
            raise self._file.error(("channels", id), f"{problem} A name won't do, since anyone can take one.")
        data = self._shared | own
        if isinstance(own.get("limits"), dict):
            data["limits"] = (self._shared.get("limits") or {}) | own["limits"]
        lines = {place[2:]: line for place, line in self._file.lines.items() if place[:2] == ("channels", id)}
        return self._validate(data, YamlFile(self._file.path, data, self._file.lines | lines))

    def _validate(self, data: dict[str, Any], file: YamlFile) -> CoworkerSettings:
        with Folder(self.root).as_current():
            return validate(CoworkerSettings, data, file)


def app_manifest(url: str | None, *, private: bool) -> dict[str, Any]:
    """Build a manifest with only the scopes that are needed. With a public `url`, it is for the Events API."""
    manifest = read_yaml(Path(__file__).with_name("manifest.yaml")).data
    settings = manifest["settings"]
    if private:
        manifest["oauth_config"]["scopes"]["bot"] += ["groups:history", "groups:read"]
        settings["event_subscriptions"]["bot_events"] += ["message.groups"]
    if url:
        settings["socket_mode_enabled"] = False
        settings["event_subscriptions"]["request_url"] = settings["interactivity"]["request_url"] = url
    return manifest
