"""No output holds a secret of the user's command, and the rest of it stays readable."""

import json
import shlex
import subprocess

import pytest

from shardproof._core.redaction import Secrets
from shardproof._processes.process import tail
from support import assert_refused, make_case
from written import command

VALUE = "zq7-invented-41xw"


def files_with(value, folder):
    return [x.name for x in folder.rglob("*") if x.is_file() and value in x.read_text()]


@pytest.mark.parametrize(
    ("line", "variable"),
    [
        ("env HF_TOKEN=% python t.py", "HF_TOKEN"),
        ("/usr/bin/env -i -u HOME anything=% python t.py", "anything"),
        ("env 'NOTE=%' python t.py", "NOTE"),
        ("mpirun -np 2 -x colour=% python t.py", "colour"),
        ("mpiexec -genv COLOUR % python t.py", "COLOUR"),
        ("srun --export=ALL,colour=% python t.py", "colour"),
        ("docker run --env=colour=% image", "colour"),
        ("bash -c 'colour=% python t.py {dir} {steps}'", "colour"),
        ("""bash -lc 'cd x && export colour="%"; python t.py $HOME'""", "colour"),
        ("""sh -c "sh -c 'python t.py --hub_token %'" """, "HUB_TOKEN"),
        ("ssh host 'COLOUR=% python t.py {dir}'", "COLOUR"),
        ("python t.py --hub_token % --steps 3", "HUB_TOKEN"),
        ("python t.py --api-key=%", "API_KEY"),
        ("python t.py --dbPassword %", "DBPASSWORD"),
        ("python t.py --aws-access-key-id %", "AWS_ACCESS_KEY_ID"),
        ("python t.py lr=0.1 +wandb.api_key=%", "WANDB_API_KEY"),
        ("python t.py --store redis://:%@host:6379/0", "URL_PASSWORD"),
        ("python t.py --data=https://%@host/set.git", "URL_PASSWORD"),
        ("python t.py 'https://host/set?rows=3&token=%&x=1'", "TOKEN"),
        ("""python t.py --config '{"lr": 1, "api_key": "%"}'""", "API_KEY"),
        ("python t.py --header 'Authorization: Bearer %'", "AUTHORIZATION"),
        ("shardproof replay case.json --launcher 'mpirun -x COLOUR=%'", "COLOUR"),
    ],
)
def test_a_hidden_value_comes_back_from_its_variable(line, variable):
    words = shlex.split(line.replace("%", VALUE))
    secrets = Secrets(words)
    assert VALUE not in secrets.command + "".join(secrets.words)
    assert secrets.hidden_in(f"got '{VALUE}'.") == f"got '${{{variable}}}'."
    script = f"printf '%s\\n' {secrets.command}"
    printed = subprocess.check_output(["/bin/sh", "-c", script], env={variable: VALUE}, text=True)
    assert printed.splitlines() == words


@pytest.mark.parametrize(
    "line",
    [
        "python t.py --tokenizer_name gpt2 --max_tokens 512 --key_dtype int64 --key 3",
        "python t.py --pad_token '<|endoftext|>' --eos_token_id 50256 --token_mixer attention",
        "python t.py --label_key input_ids --token_file tokens.txt --keyword something",
        "python t.py --use_auth_token --out {dir} --use_auth_token True --token {steps}",
        "python t.py lr=0.1 trainer.max_steps={steps} 'title=a long run' ''",
        "env STEPS={steps} python t.py https://host:8080/set@v2 ssh://git@host/code",
        "bash -c 'HF_TOKEN=$HF_TOKEN A=$(cat a) python t.py lr=1 --token \"$HF_TOKEN\"'",
    ],
)
def test_an_innocent_command_is_shown_as_it_is(line):
    words = shlex.split(line)
    assert Secrets(words).command == shlex.join(words)


def test_ordinary_values_are_hidden_in_the_command_but_not_in_logs(tmp_path, monkeypatch):
    monkeypatch.setenv("HF_HUB_DISABLE_IMPLICIT_TOKEN", "1")
    monkeypatch.setenv("TOKENIZERS_PARALLELISM", "false")
    values = {"RANK": 1, "BACKEND": "gloo", "GPUS": "0,1,2,3,4", "PYTHONPATH": tmp_path}
    secrets = Secrets(["env", *(f"{name}={value}" for name, value in values.items()), "train"])
    assert secrets.words == ["env", *(f"{name}=${{{name}}}" for name in values), "train"]
    log = f"step 1 of 10 with gloo on 0,1,2,3,4: false, in {tmp_path}/t.py"
    assert secrets.hidden_in(log) == log


def test_an_inherited_secret_is_hidden_in_any_place_and_spelling(monkeypatch):
    key = f'-----BEGIN-----\n{VALUE}"\n-----END-----'
    monkeypatch.setenv("SIGNING_KEY", key)
    monkeypatch.setenv("DATABASE_URL", "postgres://me:pa%24sword@host/db")
    monkeypatch.setenv("HF_TOKEN", "hf_invented")
    secrets = Secrets(["train", "hf_invented", "--hub_token", "hf_invented"])
    assert secrets.words == ["train", "${HF_TOKEN}", "--hub_token", "${HF_TOKEN}"]
    assert secrets.hidden_in(json.dumps(key)) == '"${SIGNING_KEY}"'
    assert VALUE not in secrets.hidden_in(key.replace("\n", "\n[rank 0] "))
    assert secrets.hidden_in("wrong: pa$sword") == "wrong: ${URL_PASSWORD}"


@pytest.mark.parametrize("before", [f"{VALUE} ", "https://me:zq7-invented-41xw-too@host "])
def test_no_cut_in_a_log_leaves_a_part_of_a_value(tmp_path, before):
    secrets, log = Secrets(["train", "--token", VALUE]), tmp_path / "log"
    for filling in range(5940, 6000):
        log.write_text(f"{'é' * 9000}{before}{'.' * filling}{VALUE[:12]}")
        shown = tail(log, secrets)
        assert [x for x in ("zq7", "xw", "too", "vented") if x in shown] == []
        assert len(shown) < 6100


@pytest.mark.processes
@pytest.mark.parametrize(
    ("script", "status"),
    [
        ("{echo}; false", 2),
        ("{echo}; test ! -e $0/a.json && echo '{{\"w\": '$1'.5}}' >$0/a.json", 1),
    ],
)
def test_check_resume_writes_no_secret(tmp_path, monkeypatch, script, status):
    monkeypatch.setenv("GITHUB_STEP_SUMMARY", str(tmp_path / "step.md"))
    monkeypatch.setenv("WANDB_API_KEY", f"c-{VALUE}")
    script = script.format(echo='echo "seen: $COLOUR $3 $WANDB_API_KEY"')
    words = ["env", f"COLOUR=a-{VALUE}", "sh", "-c", script, "{dir}", "{steps}"]
    flags = ["--steps", 4, "--out", tmp_path / "out", f"--resume-with=--api-key d-{VALUE}"]
    actual, said = command("check-resume", *flags, "--", *words, "--hub_token", f"b-{VALUE}")
    assert (actual, "seen: ${COLOUR} ${HUB_TOKEN} ${WANDB_API_KEY}" in said) == (status, True), said
    assert (VALUE in said, files_with(VALUE, tmp_path)) == (False, [])


@pytest.mark.parametrize(
    ("words", "variables"),
    [
        (["--", f"HF_TOKEN={VALUE}", "train", "{dir}", "{steps}"], {}),
        (["--", f"env COLOUR={VALUE} train {{dir}} {{steps}}"], {}),
        (["train", "{dir}", "{steps}", "--hub_token", VALUE], {}),
        (["--", "train", "{dir}", "{steps}", "--hub_token", VALUE], {"OMPI_COMM_WORLD_RANK": "0"}),
    ],
)
def test_a_mistaken_command_is_not_quoted_with_its_secret(toy, words, variables):
    result = toy.run("check-resume", "--steps", 4, *words, **variables)
    assert (result.status, VALUE in repr(result), files_with(VALUE, toy.folder)) == (2, False, [])


@pytest.mark.processes
def test_the_launchers_variables_reach_no_replay_command_and_no_log(toy):
    # The toy's error holds this text, as if it had printed its variable.
    value, case = "[31m<broke>", make_case(ranks=[1, 1])
    result = toy.replay(case, "--launcher", f"mpirun -x COLOUR={value}", TOY_FAULT="raises")
    (finding,) = result.findings()
    assert """--launcher 'mpirun -x COLOUR='"${COLOUR:?}\"""" in finding["replay"]
    assert "${COLOUR}" in finding["differences"][0]["log"]
    assert value not in repr(result) + json.dumps(finding)
    result = toy.replay(case, "--launcher", f"mpirun -x COLOUR={VALUE} 'unclosed")
    assert_refused(result, "is not a command")
    assert files_with(VALUE, toy.folder) == []
