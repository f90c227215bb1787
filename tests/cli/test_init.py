import json

from confluent_kafka.admin import NewTopic


def test_init_is_repeatable_but_refuses_to_pretend(shell):
    asked = ["init", shell.pool, "--partitions", "2", "--format", "JSON"]
    assert f"Created {shell.pool}.turns" in shell.run(*asked).stdout
    again = json.loads(shell.run(*asked, "--json").stdout)
    assert (again["created"], again["drift"], again["settings"]["format"]) == ([], [], "json")
    other = shell.run("init", shell.pool, "--partitions", "3", status=1)
    assert "has 2 partitions, not 3" in other.stderr


def test_unsafe_drift_fails(shell, admin):
    journal = NewTopic(f"{shell.pool}.journal", 1, config={"retention.ms": "1000"})
    admin.create_topics([journal])[journal.topic].result()
    done = shell.run("init", shell.pool, "--partitions", "1", status=1)
    assert "retention.ms=1000" in done.stderr
    assert "endanger" in done.stderr.splitlines()[-1]


def test_print_creates_nothing(shell, admin):
    printed = shell.run("init", shell.pool, "--print", "--partitions", "5").stdout
    assert "5 partitions" in printed
    assert f"{shell.pool}.writer." in printed
    assert not [name for name in admin.list_topics(timeout=30).topics if shell.pool in name]
