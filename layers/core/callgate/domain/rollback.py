"""Going back to an earlier configuration, without going back to who could get in then."""

from callgate.domain.jsontext import JsonObject

_WAYS_IN = ("keys", "slackUserId", "callbackSecret")


def restored(earlier: JsonObject, present: JsonObject) -> tuple[JsonObject, list[str]]:
    """Both are as stored. It also gives the names of what has been removed since, and is not brought back."""
    known, principals = present.get("principals", {}), earlier.get("principals", {})
    result = earlier | {
        "principals": {
            name: {key: each for key, each in principal.items() if key not in _WAYS_IN}
            | {key: each for key, each in known[name].items() if key in _WAYS_IN}
            for name, principal in principals.items()
            if name in known
        }
    }
    left_out = [f"the principal {name}" for name in principals if name not in known]
    for section, ways_in in (("slack", ["signingSecret"]), ("oidc", ["issuer", "audience"])):
        if earlier.get(section) and present.get(section):
            result[section] = earlier[section] | {key: present[section][key] for key in ways_in}
        elif earlier.get(section):
            del result[section]
            left_out.append(section)
    return result, left_out
