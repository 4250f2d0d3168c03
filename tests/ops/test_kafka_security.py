import json
from contextlib import closing

import pytest
import toy_world
import trustme
from commands import eventually, labels, run
from secure_gateway import SecureGateway

from sptnet.formats.errors import UserError
from sptnet.pipeline.kafka.cluster import Cluster

PASSWORD = "correct horse"


@pytest.fixture
def secured(mock, tmp_path, monkeypatch):
    """The options that get through the gateway, with its address."""
    authority = trustme.CA()
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    authority.issue_cert("client").private_key_and_cert_chain_pem.write_to_path(tmp_path / "me.pem")
    monkeypatch.setenv("SPTNET_KAFKA_USERNAME", "user")
    monkeypatch.setenv("SPTNET_KAFKA_PASSWORD", PASSWORD)
    with closing(SecureGateway(mock.broker, authority, "user", PASSWORD)) as gateway:
        files = {"ssl_cafile": str(tmp_path / "ca.pem"), "ssl_certfile": str(tmp_path / "me.pem")}
        yield {"address": gateway.address, **files}


def test_a_stream_runs_over_tls_and_sasl_and_shows_no_secret(model, mock, secured, start, tmp_path):
    address = secured.pop("address")
    options = json.dumps(json.loads(mock.environment["SPTNET_KAFKA_OPTIONS"]) | secured)
    environment = mock.environment | {"SPTNET_KAFKA": address, "SPTNET_KAFKA_OPTIONS": options}
    stream = start("stream", model.path, "--state", tmp_path / "state", environment=environment)
    toy_world.write_pictures(tmp_path / "images", [0] * 5)
    sent = run("send", tmp_path / "images", environment=environment)
    stream.says("Discovering")
    eventually(lambda: len(labels(tmp_path / "state")) == 5)
    assert PASSWORD not in sent.stderr + stream.log + stream.get("/metrics")[1]


def test_each_failure_to_connect_names_its_cause(cluster, mock, secured, tmp_path, monkeypatch):
    def failure(**options):
        with pytest.raises(UserError) as raised:
            cluster(**options, bootstrap_timeout_ms=1).ensure_topics("images")
        assert "horse" not in str(raised.value)
        return str(raised.value)

    trustme.CA().cert_pem.write_to_path(tmp_path / "other.pem")
    assert "certificate verify failed" in failure(
        **secured | {"ssl_cafile": f"{tmp_path}/other.pem"}
    )
    assert "ssl_certfile" in failure(address=secured["address"], ssl_cafile=secured["ssl_cafile"])
    assert "does not offer SCRAM-SHA-512" in failure(**secured, sasl_mechanism="scram-sha-512")
    plain = {"address": secured["address"], "security_protocol": "SASL_PLAINTEXT"}
    assert "whether it wants TLS" in failure(**plain)
    monkeypatch.setenv("SPTNET_KAFKA_PASSWORD", "wrong horse")
    assert "refuses the SASL user name or password" in failure(**secured)
    mock.broker.go_down()
    assert "nothing listens there" in failure()


@pytest.mark.parametrize(
    ("options", "secrets", "cause"),
    [
        ("{'a': 1}", "", "JSON object"),
        ('{"acks": 1}', "", "sptnet's to set"),
        ('{"sasl_plain_password": "horse"}', "", "SPTNET_KAFKA_PASSWORD"),
        ('{"ssl.ca.location": "ca.pem"}', "", "no option"),
        ('{"ssl_check_hostname": "false"}', "", "true or false"),
        ('{"ssl_cafile": "missing.pem"}', "", "missing.pem: No such file"),
        ('{"security_protocol": "TLS"}', "", "is one of"),
        ('{"security_protocol": "SSL"}', "USERNAME PASSWORD", "would ignore"),
        ("{}", "PASSWORD", "needs SPTNET_KAFKA_USERNAME"),
    ],
)
def test_settings_that_would_not_protect_are_refused(options, secrets, cause, monkeypatch):
    for name in secrets.split():
        monkeypatch.setenv(f"SPTNET_KAFKA_{name}", "horse")
    with pytest.raises(UserError, match=cause) as raised:
        Cluster.configure("127.0.0.1:9092", "sptnet", options)
    assert "horse" not in str(raised.value)
