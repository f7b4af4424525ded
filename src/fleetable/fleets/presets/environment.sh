# What every outside agent gets. The token is good for this trial's gateway alone.
FLEETABLE_TOKEN=$(cat "$FLEETABLE_FILES/token")
FLEETABLE_MODEL=$(cat "$FLEETABLE_FILES/model")
export FLEETABLE_TOKEN FLEETABLE_MODEL
export FLEETABLE_TASK="$FLEETABLE_FILES/task" FLEETABLE_SYSTEM="$FLEETABLE_FILES/system"
export OPENAI_BASE_URL="$FLEETABLE_URL/v1" OPENAI_API_KEY="$FLEETABLE_TOKEN"
export ANTHROPIC_BASE_URL="$FLEETABLE_URL" ANTHROPIC_API_KEY="$FLEETABLE_TOKEN"
# This SDK would send its traces, with the token, to OpenAI.
export OPENAI_AGENTS_DISABLE_TRACING=1
if [[ -e $FLEETABLE_FILES/peers ]]; then export FLEETABLE_MCP="$FLEETABLE_URL/mcp"; fi
exec <"$FLEETABLE_TASK"
