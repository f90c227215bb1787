import threading
import time

import pytest

from drainline.errors import ClusterError, InvalidInput
from drainline.kafka import Connection, oauth
from drainline.kafka.link import Link
from drainline.ports import Unavailable

LOGIN = {"security.protocol": "SASL_SSL", "sasl.mechanisms": "oauthbearer"}


def tokens(callback, **more):
    return Connection.resolve(None, {**LOGIN, "oauth_cb": callback, **more}).properties["oauth_cb"]


def test_a_callback_is_imported_from_the_current_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("sys.path", [*oauth.sys.path])
    (tmp_path / "my_login.py").write_text(
        "import time\ndef get(config): return config, time.time() + 60, 'me', {'cluster': 'a'}"
    )
    token = tokens("my_login:get", **{"sasl.oauthbearer.config": "hunter2"})()
    assert (token.value, token.principal, token.extensions) == ("hunter2", "me", {"cluster": "a"})
    assert "hunter2" not in repr(token)


def test_a_token_is_renewed_at_half_its_life_and_outlasts_a_failed_renewal(monkeypatch, caplog):
    answers = [("first", 1100), OSError("hunter2"), OSError("hunter2"), ("second", 1300)]

    def fetch(_):
        if isinstance(answer := answers.pop(0), Exception):
            raise answer
        return answer

    def at(now):
        with monkeypatch.context() as patch:
            patch.setattr(time, "time", lambda: now)
            return source().value

    source = tokens(fetch)
    assert ([at(1000), at(1049)], len(answers)) == (["first"] * 2, 3)
    assert ([at(1050), at(1050.5)], len(answers)) == (["first"] * 2, 2)
    with pytest.raises(Unavailable, match=r"raised OSError at test_oauth.py:\d+. Check"):
        at(1100)
    assert at(1102) == "second"
    assert "raised OSError" in caplog.text and "hunter2" not in caplog.text


def test_a_client_is_replaced_even_though_its_token_cannot_be_renewed(monkeypatch):
    answers = [("only", time.time() + 60)]
    link, properties = Link("localhost:9092"), {"oauth_cb": tokens(lambda _: answers.pop())}
    link.open(dict, properties)
    later = time.time() + 120
    monkeypatch.setattr(time, "time", lambda: later)
    assert link.open(dict, properties)["oauth_cb"](None).value == "only"


def test_a_callback_that_hangs_is_reported(monkeypatch):
    monkeypatch.setattr(oauth, "_PATIENCE", 0.05)
    released = threading.Event()
    with pytest.raises(Unavailable, match="gave no token within"):
        tokens(lambda _: released.wait())()
    released.set()


@pytest.mark.parametrize(
    ("answer", "complaint"),
    [
        ("hunter2", "no usable token"),
        (("Bearer hunter2", 1e10), "no usable token"),
        ((b"hunter2", 1e10), "no usable token"),
        (("hunter2", 3600), "seconds since 1970"),
        (("hunter2", 2e12), "seconds since 1970"),
        (("hunter2", 1e10, "me", {"not_letters": "hunter2"}), "extension"),
    ],
)
def test_a_bad_answer_is_explained_and_not_shown(answer, complaint):
    with pytest.raises(ClusterError, match=complaint) as raised:
        tokens(lambda _: answer)()
    assert "hunter2" not in str(raised.value)


@pytest.mark.parametrize(
    ("properties", "complaint"),
    [
        (LOGIN, "no source of tokens"),
        ({"security.protocol": "SASL_SSL"}, "Add sasl.mechanism"),
        ({"oauth_cb": "time:time"}, "would not be used"),
        ({**LOGIN, "oauth_cb": "hunter2:get"}, "importing it raised ModuleNotFoundError"),
        ({**LOGIN, "oauth_cb": "time"}, "no plain function"),
        ({**LOGIN, "oauth_cb": "asyncio:sleep"}, "no plain function"),
    ],
)
def test_a_login_that_cannot_work_is_refused(properties, complaint):
    with pytest.raises(InvalidInput, match=complaint) as raised:
        Connection.resolve(None, properties)
    assert "hunter2" not in str(raised.value)
