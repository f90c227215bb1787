"""Faust's client is not librdkafka, so the connection's properties need translating."""

import ssl
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from faust.auth import Credentials, SASLCredentials, SSLCredentials

from drainline.errors import InvalidInput

_MECHANISMS = ("PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512")
_UNSUPPORTED = ("ssl.keystore.location", "ssl.certificate.pem", "ssl.key.pem", "ssl.crl.location")


def credentials(properties: Mapping[str, object]) -> Credentials | None:
    given = {name: str(value) for name, value in properties.items()}
    protocol = given.get("security.protocol", "plaintext").lower()
    context = _tls(given) if protocol.endswith("ssl") else None
    if not protocol.startswith("sasl"):
        return None if context is None else SSLCredentials(context)
    mechanism = given.get("sasl.mechanism", given.get("sasl.mechanisms", "GSSAPI")).upper()
    if mechanism not in _MECHANISMS:
        raise InvalidInput(
            f"The ledger cannot log in with {mechanism}. Set sasl.mechanism to one of "
            f"{', '.join(_MECHANISMS)}, or use a TLS client certificate."
        )
    return SASLCredentials(
        username=given.get("sasl.username"),
        password=given.get("sasl.password"),
        mechanism=mechanism,
        ssl_context=context,
    )


def _tls(given: Mapping[str, str]) -> ssl.SSLContext:
    for name in _UNSUPPORTED:
        if name in given:
            raise InvalidInput(
                f"The ledger cannot use {name}. It takes PEM files, as ssl.ca.location, "
                "ssl.certificate.location and ssl.key.location."
            )
    try:
        context = ssl.create_default_context(**_authorities(given))
        if certificate := given.get("ssl.certificate.location"):
            # Without a password, OpenSSL would ask for one on the terminal.
            password = given.get("ssl.key.password", "")
            context.load_cert_chain(certificate, given.get("ssl.key.location"), password)
    except OSError as error:
        raise InvalidInput(
            f"The ledger cannot load its TLS files: {error}. Check ssl.ca.location, "
            "ssl.certificate.location, ssl.key.location and ssl.key.password."
        ) from None
    verify = given.get("enable.ssl.certificate.verification", "true").lower()
    if given.get("ssl.endpoint.identification.algorithm", "https").lower() == "none":
        context.check_hostname = False
    if verify in ("false", "f", "0"):
        context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    return context


def _authorities(given: Mapping[str, str]) -> dict[str, Any]:
    location = given.get("ssl.ca.location", "probe")
    if "ssl.ca.pem" in given or location == "probe":
        return {"cadata": given.get("ssl.ca.pem")}
    return {"capath" if Path(location).is_dir() else "cafile": location}
