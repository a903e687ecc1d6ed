"""Gathers the settings: flags win over `GPUWHY_*` variables, which win over the TOML file."""

import argparse
import os
import tomllib
from pathlib import Path
from typing import Any

from pydantic import ValidationError
from pydantic.fields import FieldInfo
from pydantic_settings import BaseSettings, EnvSettingsSource, InitSettingsSource, SettingsConfigDict

from gpuwhy import Refusal
from gpuwhy_schemas.settings import Settings


def add_config_argument(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--config", type=Path, metavar="FILE", help="the settings file")


def add_signatures_argument(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--signatures", type=Path, action="append", metavar="TOML", help="signatures of your own")


def add_data_arguments(parser: argparse.ArgumentParser) -> None:
    add_config_argument(parser)
    parser.add_argument("--data-dir", type=Path, metavar="DIR", help="the folder that holds the recording")


def _from_file(named: Path | str | None) -> dict[str, Any]:
    home = Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config")
    usual = (path for path in (home / "gpuwhy.toml", Path("/etc/gpuwhy.toml")) if os.access(path, os.R_OK))
    if not (path := named or next(usual, None)):
        return {}
    try:
        return tomllib.loads(Path(path).read_text(encoding="utf-8-sig"))
    except (OSError, ValueError) as problem:
        raise Refusal(f"cannot read the settings in {path}: {problem}") from problem


class _Variables(EnvSettingsSource):
    def decode_complex_value(self, field_name: str, field: FieldInfo, value: str) -> list[str]:
        """A list has commas between its items, where the library expects JSON."""
        return [item.strip() for item in value.split(",")]


def settings_with(**values: object) -> Settings:
    """The user's settings, for a program that has no flags."""
    return load_settings(argparse.Namespace(**values))


def load_settings(arguments: argparse.Namespace) -> Settings:
    """A flag sets the setting of the same name, unless it is None."""
    in_file = _from_file(getattr(arguments, "config", None) or os.environ.get("GPUWHY_CONFIG"))
    flags = {name: flag for name, flag in vars(arguments).items() if name in Settings.model_fields and flag is not None}

    # Only this subclass reads the environment, so that a plain `Settings` cannot send a demo to the user's pager.
    class UserSettings(BaseSettings, Settings):
        model_config = SettingsConfigDict(env_prefix="GPUWHY_", env_ignore_empty=True)

        @classmethod
        def settings_customise_sources(cls, *_: Any, **__: Any) -> tuple[Any, ...]:
            return InitSettingsSource(cls, flags), _Variables(cls), InitSettingsSource(cls, in_file)

    try:
        settings = UserSettings()
    except ValidationError as invalid:
        problems = (f"{problem['loc'][0]}: {problem['msg']}" for problem in invalid.errors())
        raise Refusal(f"bad settings ({'; '.join(problems)}). docs/settings.md lists them all.") from invalid
    if "data_dir" in settings.model_fields_set:
        settings.data_dir = settings.data_dir.expanduser().resolve()
    if settings.advice:
        from gpuwhy_correlator.advice.book import Book  # `run` would start every job later.

        try:
            Book(settings.advice)
        except ValueError as mistake:
            raise Refusal(str(mistake)) from mistake
    return settings
