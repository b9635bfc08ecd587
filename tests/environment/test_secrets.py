import pytest

from orchestrator.environment.secrets import MASK, Redactor, held_back


@pytest.mark.parametrize(
    "name", ["HF_TOKEN", "AWS_SECRET_ACCESS_KEY", "WANDB_API_KEY", "PGPASSWORD", "MYSQL_PWD", "CI_JOB_JWT", "db_pass"]
)
def test_credentials_are_held_back_unless_they_are_passed_on(name):
    assert held_back({name: "x"}) == [name]
    assert held_back({name: "x"}, passed=[f"{name[:2]}*"]) == []


@pytest.mark.parametrize(
    "name",
    ["PWD", "TOKENIZERS_PARALLELISM", "SSH_AUTH_SOCK", "KEYBOARD", "HF_TOKEN_PATH", "PMI_SHARED_SECRET", "SLURM_JWT"],
)
def test_ordinary_variables_and_those_of_launchers_stay(name):
    assert held_back({name: "x"}) == []


def test_a_credential_is_known_by_its_value_too():
    assert held_back({"PROXY": "http://me:hunter22@proxy:8080", "HOME_PAGE": "http://example.org:80/"}) == ["PROXY"]


def test_credentials_are_masked_in_text_and_in_command_lines():
    redactor = Redactor({"API_TOKEN": "plant3d-value"})

    assert redactor.text("sent plant3d-value with password=abc") == f"sent {MASK} with password={MASK}"
    assert redactor.words(["train", "--api-key", "abc", "--steps", "5"]) == ["train", "--api-key", MASK, "--steps", "5"]
