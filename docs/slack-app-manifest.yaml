# At https://api.slack.com/apps choose "Create New App", then "From a manifest". Put your API's address in request_url.
display_information:
  name: Callgate
  description: Asks for approval of AI agents' tool calls
features:
  bot_user:
    display_name: Callgate
oauth_config:
  scopes:
    bot: ["chat:write"]
settings:
  interactivity:
    is_enabled: true
    request_url: https://callgate.example/v1/callbacks/slack
