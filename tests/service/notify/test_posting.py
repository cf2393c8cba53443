import base64
import ssl
import subprocess
from contextlib import closing

import pytest
import trustme

from gpuroom_service.notify.channels.posting import post_json
from gpuroom_service.notify.notification import DeliveryError
from support.http import Receiver
from support.programs import free_port, need


@pytest.mark.parametrize("variable", ["SSL_CERT_FILE", "SSL_CERT_DIR"])
def test_a_private_ca_is_trusted_only_if_it_is_in_the_systems_store(tmp_path, monkeypatch, variable):
    authority, tls = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("127.0.0.1").configure_cert(tls)
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    subprocess.run([need("openssl"), "rehash", tmp_path], check=True)
    with closing(Receiver(tls)) as receiver:
        with pytest.raises(DeliveryError, match="certificate"):
            post_json(receiver.url, {"try": 1}, 8)
        monkeypatch.setenv(variable, str(tmp_path if variable == "SSL_CERT_DIR" else tmp_path / "ca.pem"))
        post_json(receiver.url, {"try": 2}, 8)
    assert receiver.bodies == [{"try": 2}]


def test_only_the_urls_own_login_is_sent_and_loopback_skips_the_proxy(webhook, tmp_path, monkeypatch):
    (tmp_path / "netrc").write_text("default login admin password other")
    monkeypatch.setenv("NETRC", str(tmp_path / "netrc"))
    monkeypatch.setenv("http_proxy", f"http://127.0.0.1:{free_port()}")
    monkeypatch.setenv("no_proxy", "")

    post_json(webhook.url, {}, 8)
    post_json(webhook.url.replace("//", "//hook:p%40%E2%82%AC@"), {}, 8)

    assert webhook.logins == [None, f"Basic {base64.b64encode('hook:p@€'.encode()).decode()}"]


def test_a_redirect_is_a_failure_and_no_error_names_the_url(webhook):
    webhook.status = 307
    with pytest.raises(DeliveryError, match=r"^the receiver answered HTTP 307$"):
        post_json(webhook.url, {}, 8)
    assert webhook.arrivals == 1
    with pytest.raises(DeliveryError, match=r"^no answer \(Connection refused\)$"):
        post_json(f"http://127.0.0.1:{free_port()}/secret", {}, 8)
