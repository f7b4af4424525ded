export CODEX_HOME="$FLEETABLE_FILES/codex"
mkdir -p "$CODEX_HOME"
cp "$FLEETABLE_SYSTEM" "$CODEX_HOME/AGENTS.md"
cat >"$CODEX_HOME/config.toml" <<END
model_provider = "fleetable"
web_search = "disabled"
check_for_update_on_startup = false
analytics.enabled = false
[model_providers.fleetable]
name = "fleetable"
base_url = "$OPENAI_BASE_URL"
env_key = "FLEETABLE_TOKEN"
wire_api = "responses"
END
[[ -z $FLEETABLE_MCP ]] || cat >>"$CODEX_HOME/config.toml" <<END
[mcp_servers.peers]
url = "$FLEETABLE_MCP"
bearer_token_env_var = "FLEETABLE_TOKEN"
tool_timeout_sec = 3600
END
images=()
for file in "$FLEETABLE_FILES"/images/*; do
  [[ ! -e $file ]] || images+=("--image=$file")
done
# It already runs in a sandbox, and its own can't start inside that.
exec codex exec "${images[@]}" --model "$FLEETABLE_MODEL" --skip-git-repo-check --dangerously-bypass-approvals-and-sandbox -
