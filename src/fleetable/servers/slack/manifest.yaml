display_information:
  name: fleetable
  description: A coworker that changes code, researches questions and runs experiments.
features:
  bot_user:
    display_name: fleetable
oauth_config:
  scopes:
    bot: [app_mentions:read, channels:history, channels:read, chat:write, files:write]
settings:
  event_subscriptions:
    bot_events: [app_mention, message.channels]
  interactivity:
    is_enabled: true
  socket_mode_enabled: true
  token_rotation_enabled: false
