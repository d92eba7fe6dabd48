"""Completion, in the real shells."""

import subprocess
import sys

import pytest

CASES = {
    "gpukiln pl": ["plan"],
    "gpukiln plan --p": ["--package", "--python"],
    "gpukiln plan --nccl s": ["shared", "static"],
    "gpukiln plan --json --format w": ["wheel"],
    "gpukiln test --gpu r": ["required"],
    "gpukiln init --e": ["--example"],
    "gpukiln completion z": ["zsh"],
}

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


def output(*command):
    return subprocess.check_output(command, text=True, timeout=60)


def in_bash(file, words):
    code = 'source "$0"; COMP_WORDS=("$@"); COMP_CWORD=$(($# - 1)); _gpukiln; echo "${COMPREPLY[@]}"'
    return output("bash", "-c", code, file, *words).split()


@pytest.mark.parametrize("line", CASES)
def test_bash(script, line):
    assert in_bash(script("bash"), line.split()) == CASES[line]


def test_bash_completes_after_an_equals_sign_and_leaves_files_to_the_shell(script):
    assert in_bash(script("bash"), ["gpukiln", "plan", "--nccl", "=", "st"]) == ["static"]
    assert in_bash(script("bash"), ["gpukiln", "plan", "--nccl", "="]) == ["shared", "static"]
    assert in_bash(script("bash"), ["gpukiln", "plan", "-f", ""]) == []


@pytest.mark.parametrize("line", CASES)
def test_fish(script, shells, line):
    offers = output(shells / "fish", "--no-config", "-c", "source $argv[1]; complete -C $argv[2]", script("fish"), line)
    words = sorted(offer.partition("\t")[0] for offer in offers.splitlines())
    assert [word for word in words if word.startswith(line.split()[-1])] == CASES[line]  # fish adds fuzzy matches


@pytest.mark.parametrize("line", CASES)
def test_zsh(script, shells, line):
    seen = output(shells / "zsh", "-f", "-c", ZSH_DRIVER, "driver", shells / "zsh", script("zsh"), line)
    assert sorted({text[6:] for text in seen.splitlines() if text.startswith("OFFER:")}) == CASES[line]
