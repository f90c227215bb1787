"""The parts of the ledger that need no broker."""

import asyncio
import ssl

import pytest
from faust.transport.drivers.aiokafka import credentials_to_aiokafka_auth

from drainline.errors import InvalidInput
from drainline.ledger import driver, outlet
from drainline.ledger.directory import claim_directory
from drainline.ledger.security import credentials
from drainline.ports import Unavailable
from tests.ledger.rig import until


async def test_an_outlet_retries_with_the_newest_value_and_skips_the_rest(monkeypatch):
    monkeypatch.setattr(outlet, "_RETRY", 0)
    value, attempts = [b"1"], []

    async def write(data):
        attempts.append(data)
        if len(attempts) == 1:
            value[0] = b"2"
            raise Unavailable("no leader")

    out = outlet.Outlet(outlet.Cadence(shortest=3600, share=1), lambda: value[0], write)
    task = asyncio.create_task(out.run())
    out.touch()
    await until(lambda: len(attempts) == 2)
    for value[0] in (b"3", b"4"):
        out.touch()
        await asyncio.sleep(0)
    task.cancel()
    await out.flush()
    assert attempts == [b"1", b"2", b"4"]


async def test_a_rebalance_that_outlives_its_app_takes_no_lock_from_the_next(tmp_path):
    old, new = (
        driver.App("ledger", env={}, store="rocksdb://", datadir=str(tmp_path)).Table("partitions")
        for _ in range(2)
    )
    with driver.own_databases(old):
        assert driver.read_table(old, 0, b"key") is None
    with pytest.raises(RuntimeError, match="has stopped"):
        driver.read_table(old, 1, b"key")
    with driver.own_databases(new):
        assert [driver.read_table(new, partition, b"key") for partition in (0, 1)] == [None, None]


def test_a_recreated_pool_gets_a_directory_of_its_own(tmp_path):
    with claim_directory(tmp_path, "old") as old, claim_directory(tmp_path, "new") as new:
        assert old != new and old.parent == new.parent == tmp_path
    with claim_directory(tmp_path, "old") as again:
        assert again == old


def test_a_temporary_directory_is_removed():
    with claim_directory(None, "id") as directory:
        assert directory.is_dir()
    assert not directory.parent.exists()


def test_a_file_is_no_data_directory(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(InvalidInput, match="cannot keep its data"):
        claim_directory(tmp_path / "file", "id").__enter__()


def test_scram_over_tls_reaches_the_client():
    properties = {
        "security.protocol": "SASL_SSL",
        "sasl.mechanisms": "scram-sha-512",
        "sasl.username": "ledger",
        "sasl.password": "secret",
    }
    auth = dict(credentials_to_aiokafka_auth(credentials(properties)))
    context = auth.pop("ssl_context")
    assert (context.check_hostname, context.verify_mode) == (True, ssl.CERT_REQUIRED)
    assert auth == {
        "security_protocol": "SASL_SSL",
        "sasl_mechanism": "SCRAM-SHA-512",
        "sasl_plain_username": "ledger",
        "sasl_plain_password": "secret",
    }


def test_an_authority_that_librdkafka_accepts_is_not_refused_as_sloppy(monkeypatch):
    def as_in_python_3_13(*args, create=ssl.create_default_context, **options):
        context = create(*args, **options)
        context.verify_flags |= ssl.VERIFY_X509_STRICT
        return context

    monkeypatch.setattr(ssl, "create_default_context", as_in_python_3_13)
    context = credentials({"security.protocol": "ssl"}).context
    assert not context.verify_flags & ssl.VERIFY_X509_STRICT
    assert context.verify_mode == ssl.CERT_REQUIRED


def test_skipping_the_host_name_still_checks_the_certificate():
    properties = {"security.protocol": "ssl", "ssl.endpoint.identification.algorithm": "none"}
    context = credentials(properties).context
    assert (context.check_hostname, context.verify_mode) == (False, ssl.CERT_REQUIRED)


@pytest.mark.parametrize(
    ("properties", "message"),
    [
        ({"security.protocol": "sasl_plaintext"}, "cannot log in with GSSAPI"),
        ({"security.protocol": "ssl", "ssl.keystore.location": "a.p12"}, "takes PEM files"),
        ({"security.protocol": "ssl", "ssl.ca.location": "missing.pem"}, "cannot load its TLS"),
    ],
)
def test_what_faust_cannot_use_is_refused(properties, message):
    with pytest.raises(InvalidInput, match=message):
        credentials(properties)
