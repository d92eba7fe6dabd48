"""Cells wait for the one that runs a command first, but only while its result may serve them."""

import fcntl
import os
from types import SimpleNamespace

from gpukiln.guest.compiler import running, slots, turns


def is_held(path):
    with open(path) as file:  # noqa: PTH123
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return True
    return False


def test_once_the_first_lets_the_others_go_only_the_very_same_call_waits(tmp_path, monkeypatch):
    monkeypatch.setattr(turns, "SLOTS", str(tmp_path))
    call = SimpleNamespace(key="command", macros=[], folders=["include"], steady=str, is_nvcc=False)

    def held():
        return sum(map(is_held, tmp_path.iterdir()))

    with turns.Turn(call):
        assert held() == 2  # it fails, so the next is the first again
    with turns.Turn(call) as turn:
        assert held() == 2
        turn.let_others_go()
        assert held() == 1
    with turns.Turn(call):
        assert held() == 1


def test_a_compiler_takes_further_slots_only_while_no_other_waits(tmp_path, monkeypatch):
    monkeypatch.setattr(slots, "SLOTS", str(tmp_path))
    other = slots.hold(f"{tmp_path}/waiting", fcntl.LOCK_SH)
    first = slots.take(4, 7, each=1, memory=4)
    os.close(other)
    second = slots.take(4, 7, each=1, memory=4)
    assert (len(first), len(second)) == (1, 3)
    for slot in (*first, *second):
        os.close(slot)


def test_the_pythons_that_are_let_go_together_divide_the_slots(tmp_path, monkeypatch):
    monkeypatch.setattr(turns, "SLOTS", str(tmp_path))
    monkeypatch.setattr(slots, "SLOTS", str(tmp_path))
    monkeypatch.setattr(turns, "_likeness", lambda _: "kernels.cu")

    def turn_of(python):
        call = SimpleNamespace(key="command", macros=[], folders=[python], steady=str, is_nvcc=True, wanted_slots=5)
        return turns.Turn(call)

    def slots_for(turn):
        turn.stop_waiting()
        return slots.take(4, 5, each=1, memory=4)

    with turn_of("3.11") as first:
        first.let_others_go()
    with turn_of("3.12") as second, turn_of("3.13") as third:
        taken = [slots_for(second), slots_for(third)]
    assert [len(each) for each in taken] == [1, 3]
    for slot in (*taken[0], *taken[1]):
        os.close(slot)


def test_pythons_headers_are_noticed_while_the_compiler_still_runs(tmp_path, monkeypatch):
    notes = tmp_path / "trace"
    notes.write_bytes(b"bcc1\0m/opt/python/cp312-cp312/include/k.h\0r/project/k.h\0")
    events = []

    def compile_on(_seconds):
        events.append("waited")
        notes.write_bytes(notes.read_bytes() + b"r/opt/python/cp312-cp312/include/Python.h\0")

    monkeypatch.setattr(running.time, "sleep", compile_on)
    running._watch(str(notes), lambda: events.append("noticed"))
    assert events == ["waited", "noticed"]
