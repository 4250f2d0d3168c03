"""The operator's kafka-python settings and secrets, checked before any connection is made."""

import json
import os
import pkgutil
import ssl
from typing import Any

from kafka import KafkaAdminClient, KafkaConsumer, KafkaProducer
from kafka.net.sasl import SASL_MECHANISMS

from sptnet.formats.errors import UserError

_USERNAME, _PASSWORD = "sasl_plain_username", "sasl_plain_password"
_SECRETS = {
    _USERNAME: "SPTNET_KAFKA_USERNAME",
    _PASSWORD: "SPTNET_KAFKA_PASSWORD",
    "ssl_password": "SPTNET_KAFKA_KEY_PASSWORD",
}
# Delivery rests on these, so they are not the operator's to change.
_FIXED = (
    "acks",
    "auto_offset_reset",
    "bootstrap_servers",
    "enable_auto_commit",
    "group_id",
    "transactional_id",
)
_KNOWN = (
    KafkaAdminClient.DEFAULT_CONFIG | KafkaProducer.DEFAULT_CONFIG | KafkaConsumer.DEFAULT_CONFIG
)
_PROTOCOLS = ("PLAINTEXT", "SSL", "SASL_PLAINTEXT", "SASL_SSL")


def client_options(text: str) -> dict[str, Any]:
    """Combine settings given as a JSON object with the secrets in the environment."""
    options = _parse(text)
    options |= {name: os.environ[var] for name, var in _SECRETS.items() if os.environ.get(var)}
    sasl = any(name.startswith("sasl_") for name in options)
    tls = any(name.startswith("ssl_") for name in options)
    # Credentials never travel in the clear, or go unused, for want of another setting.
    implied = "SASL_SSL" if sasl else "SSL" if tls else "PLAINTEXT"
    protocol = _choose(options, "security_protocol", implied, _PROTOCOLS)
    if (sasl and "SASL" not in protocol) or (tls and "SSL" not in protocol):
        raise UserError(f"security_protocol {protocol} would ignore the SASL or TLS settings.")
    if "SASL" in protocol:
        mechanism = _choose(options, "sasl_mechanism", "PLAIN", tuple(SASL_MECHANISMS))
        missing = [_SECRETS[name] for name in (_USERNAME, _PASSWORD) if name not in options]
        if missing and mechanism.startswith(("PLAIN", "SCRAM")):
            raise UserError(f"SASL {mechanism} needs {' and '.join(missing)} in the environment.")
    if "SSL" in protocol:
        options["ssl_context"] = _tls_context(options)
    return options


def _parse(text: str) -> dict[str, Any]:
    try:
        options = {**json.loads(text)}
    except (ValueError, TypeError) as error:
        raise UserError(
            'Kafka options must be a JSON object, such as {"ssl_cafile": "ca.pem"}.'
        ) from error
    for name, value in options.items():
        if name in _SECRETS:
            raise UserError(f"Set {_SECRETS[name]} in the environment, in place of {name}.")
        if name in _FIXED:
            raise UserError(f"The Kafka option {name} is sptnet's to set.")
        if name not in _KNOWN:
            raise UserError(f"kafka-python has no option {name!r}.")
        if isinstance(_KNOWN[name], int | float) and not isinstance(value, int | float):
            kind = "true or false" if isinstance(_KNOWN[name], bool) else "a number"
            raise UserError(f"The Kafka option {name} takes {kind}, without quotes.")
    if isinstance(options.get("api_version"), list):
        options["api_version"] = tuple(options["api_version"])
    try:
        if assignors := options.get("partition_assignment_strategy"):
            options["partition_assignment_strategy"] = [*map(pkgutil.resolve_name, assignors)]
    except (ImportError, AttributeError, TypeError, ValueError) as error:
        raise UserError(
            f"partition_assignment_strategy lists importable classes: {error}"
        ) from error
    return options


def _choose(options: dict[str, Any], name: str, default: str, choices: tuple[str, ...]) -> str:
    """kafka-python takes a protocol that it does not know, even "ssl", for plain text."""
    options[name] = choice = str(options.get(name, default)).upper()
    if choice not in choices:
        raise UserError(f"The Kafka option {name} is one of {', '.join(choices)}.")
    return choice


def _tls_context(options: dict[str, Any]) -> ssl.SSLContext:
    """kafka-python's own ignores ssl_ciphers, fails on ssl_crlfile and hides unreadable files."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname = options.get("ssl_check_hostname", True)
    # Without a password to try, OpenSSL would wait for one at the terminal.
    key = options.get("ssl_keyfile"), options.get("ssl_password", "")
    loaders = {
        "ssl_cafile": context.load_verify_locations,
        "ssl_crlfile": context.load_verify_locations,
        "ssl_certfile": lambda path: context.load_cert_chain(path, *key),
        "ssl_ciphers": context.set_ciphers,
    }
    for name in [name for name in loaders if name in options]:
        try:
            loaders[name](options[name])
        except (OSError, TypeError) as error:
            reason = getattr(error, "strerror", None) or error
            advice = f" Check ssl_keyfile and {_SECRETS['ssl_password']} too." * ("cert" in name)
            raise UserError(f"Cannot use {name} {options[name]}: {reason}.{advice}") from error
    if "ssl_cafile" not in options:
        context.load_default_certs()
    if "ssl_crlfile" in options:
        context.verify_flags |= ssl.VERIFY_CRL_CHECK_LEAF
    return context
