"""Finding the patterns of a configuration that match no tool. A gate with a mistyped pattern stands open."""

import difflib
import re
from collections.abc import Collection, Iterator, Mapping

from callgate.domain.config import Config
from callgate.domain.globs import matches_any
from callgate.domain.openapi_tools import names_of
from callgate_cli.config_syntax import Place

KnownTools = Mapping[str, Collection[str]]  # by server, for those that have listed theirs


def unmatched(config: Config, listed: KnownTools) -> Iterator[tuple[Place, str]]:
    known = {name: tools for name, tools in listed.items() if name in config.mcp_servers}
    known |= {name: [tool.name for tool in each.tools] for name, each in config.lambda_servers.items()}
    known |= {name: names_of(each.spec) for name, each in config.openapi_servers.items() if isinstance(each.spec, dict)}
    ids = [f"{server}.{tool}" for server, tools in known.items() for tool in tools]
    names, unknown = [*ids, *config.capability_aliases.values()], [f"{each}." for each in config.servers.keys() - known]
    for place, pattern in _patterns(config):
        start = re.split(r"[*?]", pattern)[0]
        could_match = any(start.startswith(each) or (each.startswith(start) and start != pattern) for each in unknown)
        if not could_match and not matches_any([pattern], names) and (names or unknown):
            hint = "".join(f"; did you mean {each}?" for each in difflib.get_close_matches(pattern, names, n=1))
            yield place, f"{pattern} matches no tool{hint}"


def _patterns(config: Config) -> Iterator[tuple[Place, str]]:
    policy = config.policy
    lists: dict[Place, tuple[str, ...]] = {
        ("policy", "allow"): policy.allow,
        ("policy", "deny"): policy.deny,
        ("policy", "requireApproval"): policy.require_approval,
        ("idempotentTools",): config.idempotent_tools,
        ("mcp", "taskTools"): config.mcp.task_tools,
        ("mcp", "requireTasks"): config.mcp.require_tasks,
        **{("policy", "rules", at, "match"): each.match for at, each in enumerate(policy.rules)},
        **{("policy", "rateLimits", at, "match"): each.match for at, each in enumerate(policy.rate_limits)},
    }
    yield from (((*place, at), each) for place, patterns in lists.items() for at, each in enumerate(patterns))
    yield from ((("dedupeOn", each), each) for each in config.dedupe_on)
    yield from ((("capabilityAliases", each), each) for each in config.capability_aliases)
