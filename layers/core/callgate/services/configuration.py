"""Applying a configuration."""

from callgate.domain.config import AppliedConfig, Config
from callgate.domain.jsontext import JsonObject, encode
from callgate.domain.record import EventStatus, EventType
from callgate.services import catalog
from callgate.services.backend import Backend
from callgate.store.tools import CONFIG_ID


def apply(backend: Backend, config: Config, operator: str) -> int:
    """Put a configuration in force as a whole, and return its version. Keys are hashed and credentials encrypted."""
    stored = _as_stored(backend, config)
    document = backend.blobs.store_document("config", encode(stored))
    now, configs = backend.now(), backend.tools.configs

    def replace(applied: AppliedConfig) -> AppliedConfig:
        number = applied.number + 1
        return applied.changed(now, number=number, document=document).with_event(
            EventType.CONFIG_MUTATION,
            EventStatus.SUCCESS,
            operator_id=operator,
            config_version=number,
            details={"document": document},
        )

    current = configs.get(CONFIG_ID) or AppliedConfig(id=CONFIG_ID, created_at=now, updated_at=now)
    applied = configs.change(current, replace, lambda changed: [configs.remember(changed)]) or current
    catalog.ask_to_read(backend, config.servers)
    return applied.number


def _as_stored(backend: Backend, config: Config) -> JsonObject:
    # Every function reads the configuration, and only the executor needs a description, which may be megabytes.
    apis = {
        name: api.model_copy(update={"spec": backend.blobs.store_document("config", encode(api.spec))})
        for name, api in config.openapi_servers.items()
    }
    principals = {name: each.hashed() for name, each in config.principals.items()}
    stored = config.model_copy(update={"principals": principals, **({"openapi_servers": apis} if apis else {})})
    return stored.model_dump(mode="json", by_alias=True, exclude_unset=True, context=backend.vault.seal)
