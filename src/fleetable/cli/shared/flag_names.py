"""These tables say which flag gives which setting, so that a message can name what the user typed."""

from fleetable.core.setting_names import Flag


def flags_for(*options: str, section: str = "") -> dict[str, Flag]:
    """Map options to the flags of the same names, such as `base_url` to --base-url."""
    prefix = f"{section}." if section else ""
    return {prefix + option: Flag("--" + option.replace("_", "-")) for option in options}


MODEL_FLAGS = {
    "model.name": Flag("--model"),
    "model.price": Flag("--price", example="3,15"),
    **flags_for("base_url", "api_key_env", "tool_mode", "max_tokens", section="model"),
}
CAP_FLAGS = flags_for("usd", "tokens", section="limits")
LIMIT_FLAGS = CAP_FLAGS | flags_for("trial_tokens", "turns", section="limits")
