"""Completion, in the real shells."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

CASES = {
    "gpukiln pl": ["plan"],
    "gpukiln plan --p": ["--package", "--platform", "--python"],
    "gpukiln plan --nccl s": ["shared", "static"],
    "gpukiln plan --json --format w": ["wheel"],
    "gpukiln test --gpu r": ["required"],
    "gpukiln init --e": ["--example"],
    "gpukiln completion z": ["zsh"],
    "gpukiln ci h": ["health"],
    "gpukiln audit --nccl n": ["none"],
    "gpukiln build --cuda 13.0": ["13.0"],
    "gpukiln pick demo --python 3.12": ["3.12"],
    "gpukiln pick demo --python some": ["some-file"],
    "gpukiln plan -f some": ["some-file"],
    "gpukiln audit some": ["some-file"],
}

# This calls the function that the script registered, as bash does at a Tab.
BASH_DRIVER = r"""
source "$1"
COMP_LINE=$2 COMP_POINT=${#2} COMP_WORDBREAKS=$' \t\n"\'><=;|&(:'
[[ $(complete -p gpukiln) =~ -F\ ([^ ]+) ]] && "${BASH_REMATCH[1]}" gpukiln
echo "${COMPREPLY[@]}"
"""

# zsh completes only in its line editor, so this types into one and prints each word that is offered.
ZSH_DRIVER = r"""
zmodload zsh/zpty
zpty inner "$1" -f -i
zpty -w inner "autoload -U compinit; compinit -u -D; source ${(q)2}; bindkey '^I' complete-word"
zpty -w inner 'compadd() { local -a found; [[ " $* " == *" -"[OAD]" "* ]] && { builtin compadd "$@"; return };' \
  'builtin compadd -O found "$@"; (( $#found )) && print -l "" OFF""ER:$^found }; comppostfuncs=(finish)'
zpty -w inner 'finish() { print -l "" FINI""SHED }'
zpty -w -n inner "$3"$'\t'
zpty -r inner seen '*FINISHED*'
zpty -d inner
print -r -- $seen
"""


@pytest.fixture(scope="module")
def script(tmp_path_factory):
    folder = tmp_path_factory.mktemp("completion")

    def script(shell):
        if not (file := folder / shell).exists():
            file.write_bytes(subprocess.check_output([sys.executable, "-m", "gpukiln", "completion", shell]))
        return file

    return script


@pytest.fixture(scope="module")
def shells(conda_tool):
    return conda_tool("zsh", "fish") / "bin"


@pytest.fixture(autouse=True)
def surroundings(tmp_path, monkeypatch):
    """gpukiln is on PATH, for the scripts call it, and the folder holds one file."""
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
    (tmp_path / "some-file").touch()
    monkeypatch.chdir(tmp_path)


def output(*command):
    return subprocess.check_output(command, text=True, timeout=60)


def in_bash(file, line):
    return output("bash", "-c", BASH_DRIVER, "driver", file, line).split()


@pytest.mark.parametrize("line", CASES)
def test_bash(script, line):
    assert sorted(in_bash(script("bash"), line)) == CASES[line]


def test_bash_completes_after_an_equals_sign_and_offers_files_for_a_path(script):
    assert in_bash(script("bash"), "gpukiln plan --nccl=st") == ["static"]
    assert in_bash(script("bash"), "gpukiln plan --nccl=") == ["shared", "static"]
    assert in_bash(script("bash"), "gpukiln plan -f ") == ["some-file"]


def test_the_json_holds_the_script(script):
    document = json.loads(output("gpukiln", "completion", "fish", "--json"))
    assert document["shell"] == "fish"
    assert document["script"] + "\n" == script("fish").read_text()


def test_other_commands_do_not_import_argcomplete():
    code = "import sys; from gpukiln.cli import main; main(['init', '--kit']); print(*sys.modules)"
    assert "argcomplete" not in output(sys.executable, "-c", code).split()


@pytest.mark.parametrize("line", CASES)
def test_fish(script, shells, line):
    offers = output(shells / "fish", "--no-config", "-c", "source $argv[1]; complete -C $argv[2]", script("fish"), line)
    words = sorted(offer.partition("\t")[0] for offer in offers.splitlines())
    assert [word for word in words if word.startswith(line.split()[-1])] == CASES[line]  # fish adds fuzzy matches


@pytest.mark.parametrize("line", CASES)
def test_zsh(script, shells, line):
    seen = output(shells / "zsh", "-f", "-c", ZSH_DRIVER, "driver", shells / "zsh", script("zsh"), line)
    assert sorted({text[6:] for text in seen.splitlines() if text.startswith("OFFER:")}) == CASES[line]
