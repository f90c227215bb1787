"""Where the cluster is, and the user's own librdkafka properties."""

import codecs
import os
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

from confluent_kafka import KafkaException, Producer

from drainline.errors import InvalidInput
from drainline.kafka.oauth import Tokens, load_callback
from drainline.kafka.registry import RegistryAddress
from drainline.kafka.settings import RESERVED

DEFAULT_BOOTSTRAP = "127.0.0.1:9092"

_ADDRESS = re.compile(r"(\w+://)?([\w.-]+|\[[\w:.%]+\])(:(?P<port>[0-9]{1,5}))?")
_PROPERTY = re.compile(r"[a-z]+([._][a-z0-9]+)+|acks|debug|retries|logger|partitioner")
_END = "drainline.end.of.check"


@dataclass(frozen=True)
class Connection:
    bootstrap: str
    properties: Mapping[str, Any] = field(default_factory=dict, repr=False)
    """Without the bootstrap address. They may hold secrets. All are text but `oauth_cb`."""
    registry: RegistryAddress | None = None

    named: bool = field(default=True, compare=False, repr=False)
    """False if nothing gave an address, so that it is the default."""

    @classmethod
    def resolve(
        cls,
        bootstrap: str | None = None,
        kafka_config: Mapping[str, Any] | str | Path | None = None,
        schema_registry: str | None = None,
    ) -> Self:
        """Check the arguments, and fill in what is missing from the environment.

        The address is the first of `bootstrap`, DRAINLINE_BOOTSTRAP, the configuration's
        `bootstrap.servers` and 127.0.0.1:9092. An empty `schema_registry` means none, whatever
        DRAINLINE_SCHEMA_REGISTRY says. Nothing is contacted.
        """
        if kafka_config is None or kafka_config == "":
            kafka_config = os.environ.get("DRAINLINE_KAFKA_CONFIG", "").strip() or {}
        properties: dict[str, Any] = {}
        for place, name, value in _entries(kafka_config):
            if name == "oauth_cb":
                properties[name] = load_callback(place, value)
            elif name in ("sasl.mechanism", "sasl.mechanisms"):
                properties["sasl.mechanism"] = value.strip().upper()
            elif _usable(place, name, value):
                properties["bootstrap.servers" if name == "metadata.broker.list" else name] = value
        _check_login(properties)
        if callback := properties.get("oauth_cb"):
            properties["oauth_cb"] = Tokens(callback, properties.get("sasl.oauthbearer.config"))
        choices = (
            bootstrap,
            os.environ.get("DRAINLINE_BOOTSTRAP"),
            properties.pop("bootstrap.servers", None),
        )
        if not isinstance(bootstrap, str | None):
            raise InvalidInput(
                "The bootstrap address must be text, such as 'host:9092,host2:9092'."
            )
        chosen = next((text for text in choices if text and text.strip()), None)
        if schema_registry is None:
            schema_registry = os.environ.get("DRAINLINE_SCHEMA_REGISTRY", "").strip()
        registry = None if schema_registry == "" else RegistryAddress.parse(schema_registry)
        return cls(_addresses(chosen or DEFAULT_BOOTSTRAP), properties, registry, bool(chosen))


def _check_login(properties: Mapping[str, Any]) -> None:
    """librdkafka would assume Kerberos, ignore a callback, or wait for a token for ever."""
    sasl = properties.get("security.protocol", "").lower().startswith("sasl")
    if sasl and "sasl.mechanism" not in properties:
        raise InvalidInput(
            "The Kafka configuration asks for SASL, but does not say how to log in. Add "
            "sasl.mechanism, such as SCRAM-SHA-512 or OAUTHBEARER."
        )
    oauth = sasl and properties["sasl.mechanism"] == "OAUTHBEARER"
    if "oauth_cb" in properties and not oauth:
        raise InvalidInput(
            "The Kafka configuration has oauth_cb, which would not be used. Add "
            "security.protocol=SASL_SSL and sasl.mechanism=OAUTHBEARER."
        )
    built_in = (
        properties.get("sasl.oauthbearer.method", "").lower() == "oidc"
        or "enable.sasl.oauthbearer.unsecure.jwt" in properties
    )
    if oauth and "oauth_cb" not in properties and not built_in:
        raise InvalidInput(
            "The Kafka configuration asks for OAUTHBEARER, but has no source of tokens. Add "
            "oauth_cb=MODULE:FUNCTION."
        )


def _addresses(text: str) -> str:
    addresses = text.replace(",", " ").split()
    for address in addresses or [text]:
        match = _ADDRESS.fullmatch(address)
        if match is None or not 0 < int(match["port"] or 9092) < 65536:
            shown = address.rpartition("@")[2]  # What comes before it would be a password.
            raise InvalidInput(
                f"{shown!r:.100} is not a broker's address. Give HOST:PORT, or several with commas "
                "between them. Credentials belong in the Kafka configuration."
            )
    return ",".join(addresses)


def _entries(source: Mapping[str, Any] | str | Path) -> Iterator[tuple[str, str, Any]]:
    """Each property's place (for errors), name and value."""
    if isinstance(source, Mapping):
        for number, (name, value) in enumerate(source.items(), 1):
            place = f"Entry {number} of kafka_config"
            if isinstance(name, str) and name.strip().lower() == "oauth_cb":
                yield place, "oauth_cb", value
                continue
            if not isinstance(name, str) or not isinstance(value, str | int | float | Path):
                raise InvalidInput(f"{place} needs a name and a value that is text or a number.")
            text = str(value).lower() if isinstance(value, bool) else str(value)
            yield place, name.strip().lower(), text
        return
    if not isinstance(source, str | Path):
        raise InvalidInput("kafka_config must be a mapping of properties, or the path of a file.")
    for number, raw in enumerate(re.split(r"\r\n|\r|\n", _read(source)), 1):
        line = raw.strip()
        if line and not line.startswith(("#", "!")):
            place = f"Line {number} of {source}"
            name, equals, value = line.partition("=")
            if not equals or not name:
                raise InvalidInput(f"{place} is not NAME=VALUE. Correct it, or start it with #.")
            yield place, name.strip().lower(), value.strip()


def _read(path: str | Path) -> str:
    # Properties given in place of a path may hold a password.
    what = "The Kafka configuration" + ("" if "=" in str(path) else f" {path}")
    try:
        data = Path(os.path.expanduser(path)).read_bytes()
        wide = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
        return data.decode("utf-16" if wide else "utf-8-sig")
    except UnicodeDecodeError:
        raise InvalidInput(f"{what} is not text. Save it as UTF-8.") from None
    except (OSError, ValueError) as error:
        raise InvalidInput(
            f"{what} cannot be read: {getattr(error, 'strerror', error)}. "
            "Give the path of a file of librdkafka properties."
        ) from None


def _usable(place: str, name: str, value: str) -> bool:
    """False for a property that only repeats what Drainline sets. No error shows a value."""
    # librdkafka also accepts a topic's properties under this prefix.
    agreeing = RESERVED.get(name, RESERVED.get(name.removeprefix("topic.")))
    if agreeing is not None:
        if value.lower() in agreeing:
            return False
        raise InvalidInput(
            f"{place} sets {name}, which Drainline sets itself to keep its guarantees. Remove it."
        )
    refusal = _refusal(name, value)
    if refusal is None:
        return True
    if refusal.startswith("Java"):
        raise InvalidInput(
            f"{place} sets {name}, which only Java clients have. Use librdkafka's properties, "
            "such as sasl.username, sasl.password and ssl.ca.location."
        )
    if refusal.startswith("No such"):
        # A line that does not look like a property may be the rest of a secret.
        shown = f"{name:.80}" if _PROPERTY.fullmatch(name) else "a property"
        raise InvalidInput(
            f"{place} sets {shown}, which librdkafka does not have. Correct or remove it."
        )
    raise InvalidInput(
        f"{place} gives {name} a value that librdkafka refuses. See its CONFIGURATION.md."
    )


def _refusal(name: str, value: str) -> str | None:
    """Properties are applied in order, so an unknown last one stops short of making a client."""
    if not name.isascii() or not name.isprintable():
        return "No such property"
    if "\0" in value:
        return "Invalid value"
    try:
        Producer({name: value, _END: ""})
    except KafkaException as error:
        text: str = error.args[0].str()
        return None if _END in text and name != _END else text
    except (TypeError, ValueError):
        pass
    return "Invalid value"
