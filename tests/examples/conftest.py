from tests.system.conftest import deploy as deploy
